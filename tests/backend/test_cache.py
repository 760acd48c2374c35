import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import run_python

from delegate.backend import Blob, DiskCache
from delegate.backend.blobs import find_blob
from delegate.backend.cache import CacheFolder


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "cache"))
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


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize(("owner", "outcome"), [(0, "b'code' b'weights' []"), (12345, "belongs to user 12345")])
def test_a_folder_that_root_filled_serves_other_users(monkeypatch, owner, outcome):
    source = """
import os, warnings
from delegate.backend import Blob, DiskCache
os.seteuid(65534)
with warnings.catch_warnings(record=True) as caught:
    print(DiskCache().get("key"), Blob.of(b"weights").data.tobytes(), [str(each.message) for each in caught])
"""
    with tempfile.TemporaryDirectory() as parent:  # pytest's own is closed to others
        os.chmod(parent, 0o755)
        monkeypatch.setenv("DELEGATE_CACHE_DIR", f"{parent}/cache")
        DiskCache().put("key", b"code"), Blob.of(b"weights")
        os.chown(f"{parent}/cache", owner, -1)
        assert outcome in run_python(source)


def test_the_default_folder_is_closed_to_others(monkeypatch, tmp_path):
    monkeypatch.delenv("DELEGATE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    DiskCache().put("key", b"code")
    assert (tmp_path / "multidelegate").stat().st_mode & 0o777 == 0o700


def test_nowhere_to_write_is_one_warning(folder):
    first, second = f"{folder} 1", f"{folder} 2"  # keys of its own, as such entries stay for the rest of the process
    folder.write_text("a file in the folder's place")
    assert DiskCache().get(first) is None
    with pytest.warns(UserWarning, match="the cache .*cache cannot be written .*DELEGATE_CACHE_DIR") as caught:
        DiskCache().put(first, b"code"), DiskCache().put(second, b"more"), (blob := Blob.of(b"unwritable"))
    assert len(caught) == 1
    assert (DiskCache().get(first), blob.data.tobytes()) == (b"code", b"unwritable")


def test_a_write_that_fails_half_way_leaves_no_file(folder):
    full_disk = "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); signal.signal(signal.SIGXFSZ, signal.SIG_IGN)"
    writes = "DiskCache().put('key', bytes(50_000)); print(Blob.of(bytes(50_000)).data.size)"
    imports = "import resource, signal; from delegate.backend import Blob, DiskCache"
    assert run_python(f"{imports}; {full_disk}; {writes}") == "50000\n"
    assert list(folder.iterdir()) == []


def test_a_blob_exists_once_and_is_mapped_from_its_file(folder):
    content = np.arange(5000, dtype=np.int32)
    blob = Blob.of(content)
    assert Blob.of(content.tobytes()) is blob
    assert not blob.data.flags.writeable
    (path,) = folder.iterdir()
    assert str(path) in Path("/proc/self/maps").read_text()
    DiskCache().clear()
    assert blob.data.tobytes() == content.tobytes()
    del blob
    assert str(path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old.replace(b"g", b"G")])
@pytest.mark.parametrize("in_use", [False, True])
def test_a_damaged_blob_is_not_found_and_is_written_again(folder, damage, in_use):
    held = [Blob.of(b"weights")]
    name = (held[0] if in_use else held.pop()).name
    (path,) = folder.iterdir()
    assert find_blob(name, CacheFolder()).data.tobytes() == b"weights"
    path.write_bytes(damage(b"weights"))
    os.utime(path, (0, 0))  # the file system's clock need not have ticked
    assert find_blob(name, CacheFolder()) is None
    assert Blob.of(b"weights").data.tobytes() == path.read_bytes() == b"weights"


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
