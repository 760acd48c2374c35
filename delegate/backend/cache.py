"""Compiled code on disk, shared by all processes of a user."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_HEADER = b"multidelegate cache 1\n"
_SUFFIX = ".entry"
_LIMIT_BYTES = 512 << 20


class DiskCache:
    """Bytes by key. The key must name everything that affects them.

    An entry is a header with the format's version, a SHA-256 of key and content, and the content. One that is
    damaged or of another version is a miss. Where nothing can be written, every lookup is a miss.
    """

    def __init__(self, limit_bytes: int = _LIMIT_BYTES) -> None:
        self.folder = Path(os.environ.get("DELEGATE_CACHE_DIR") or platformdirs.user_cache_dir("multidelegate"))
        self._limit_bytes = limit_bytes
        self._room = -1  # bytes that can be added before the folder is measured again

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            if not self._is_private():
                return None
            entry = path.read_bytes()
        except OSError:
            return None
        content = entry[len(_HEADER) + hashlib.sha256().digest_size :]
        if entry != _entry(key, content):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # eviction goes by last use
        return content

    def put(self, key: str, content: bytes) -> None:
        with contextlib.suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._is_private():
                return
            with tempfile.NamedTemporaryFile(dir=self.folder, suffix=_SUFFIX, delete=False) as file:
                self._room -= file.write(_entry(key, content))
            os.replace(file.name, self._path(key))
            if self._room < 0:
                self._evict(self._limit_bytes * 7 // 8)
                self._room = self._limit_bytes // 8

    def clear(self) -> None:
        self._evict(0)

    def _path(self, key: str) -> Path:
        return self.folder / (hashlib.sha256(key.encode()).hexdigest()[:40] + _SUFFIX)

    def _is_private(self) -> bool:
        """Entries are executed, so a folder that another user can write is not used."""
        status = self.folder.stat()
        return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)

    def _evict(self, keep_bytes: int) -> None:
        entries = []
        for path in self.folder.glob("*" + _SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # another process may be evicting too
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            keep_bytes -= size
            if keep_bytes <= 0:
                path.unlink(missing_ok=True)


def _entry(key: str, content: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + content).digest() + content
