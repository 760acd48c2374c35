import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from delegate.backend import DiskCache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("delegate.backend.cache._in_memory", {})
    return tmp_path / "cache"


def test_entries_are_found_by_key_until_cleared(folder):
    assert DiskCache().get("key") is None
    DiskCache().put("key", b"code")
    (folder / "someone else's").touch()
    assert (DiskCache().get("key"), DiskCache().get("other")) == (b"code", None)
    DiskCache().clear()
    assert [path.name for path in folder.iterdir()] == ["someone else's"]


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[:-1], lambda entry: entry + b"!", lambda entry: entry.replace(b"1", b"2")],
    ids=["empty", "truncated", "extended", "another version"],
)
def test_a_damaged_entry_is_a_miss(folder, damage):
    DiskCache().put("key", b"code")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert DiskCache().get("key") is None


def test_a_folder_that_others_can_write_is_not_used(folder):
    DiskCache().put("key", b"code")
    folder.chmod(0o777)
    assert DiskCache().get("key") is None


def test_nowhere_to_write_is_no_error(folder):
    folder.write_text("a file in the folder's place")
    assert DiskCache().get("key") is None
    DiskCache().put("key", b"code")
    assert DiskCache().get("key") == b"code"


def test_the_least_recently_used_entries_go_first(folder):
    for key in "abc":
        DiskCache().put(key, bytes(1000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    cache = DiskCache(limit_bytes=3000)
    cache.get("b")
    cache.put("d", bytes(1000))
    assert [key for key in "abcd" if cache.get(key)] == ["b", "d"]


def test_writers_at_once_leave_a_whole_entry():
    contents = [bytes([index]) * 100_000 for index in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: DiskCache().put("key", content), contents))
    assert DiskCache().get("key") in contents
