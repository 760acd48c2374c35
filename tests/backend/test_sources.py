"""The hash of our own code, which keeps an upgrade from finding stale entries."""

import sys
import zipfile

from delegate.backend.sources import source_hash


def test_a_zipped_package_is_told_from_its_next_release(tmp_path, monkeypatch):
    hashes = set()
    for release in "12":
        with zipfile.ZipFile(tmp_path / f"{release}.zip", "w") as archive:
            archive.writestr("zipped/__init__.py", f"RELEASE = {release}")
        monkeypatch.syspath_prepend(archive.filename)
        hashes.add(source_hash.__wrapped__(__import__("zipped").__name__))
        del sys.modules["zipped"]
    assert len(hashes) == 2
