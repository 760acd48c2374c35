"""Compiled code on disk, shared by all processes of a user."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import platformdirs

_HEADER = b"multidelegate cache 1\n"
_SUFFIX = ".entry"
_LIMIT_BYTES = 512 << 20

# By file name, for bundles: the entries that came from one or could not be written, and those used by this process.
_in_memory: dict[str, bytes] = {}
_used: dict[str, Path] = {}


class DiskCache:
    """Bytes by key. The key must name everything that affects them.

    An entry is a header with the format's version, a SHA-256 of key and content, and the content. One that is
    damaged or of another version is a miss. Where nothing can be written, entries last only as long as the process.
    """

    def __init__(self, limit_bytes: int = _LIMIT_BYTES) -> None:
        self.folder = Path(os.environ.get("DELEGATE_CACHE_DIR") or platformdirs.user_cache_dir("multidelegate"))
        self._limit_bytes = limit_bytes

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        content = _content(key, _in_memory.get(path.name, b""))
        if content is None:
            with contextlib.suppress(OSError):
                content = _content(key, path.read_bytes()) if self._is_private() else None
                os.utime(path)  # eviction goes by last use
        if content is not None:
            _used[path.name] = path
        return content

    def put(self, key: str, content: bytes) -> None:
        path, entry = self._path(key), _entry(key, content)
        _used[path.name] = path
        try:
            self._write(path, entry)
        except OSError:
            _in_memory[path.name] = entry

    @staticmethod
    def preload(entries: Mapping[str, bytes]) -> None:
        """Offer what `used_entries` gave, perhaps on another machine, to every cache of this process."""
        _in_memory.update(entries)

    @staticmethod
    def used_entries() -> dict[str, bytes]:
        entries = {}
        for name, path in list(_used.items()):
            with contextlib.suppress(OSError):  # it was evicted
                entries[name] = _in_memory.get(name) or path.read_bytes()
        return entries

    def size(self) -> int:
        """The bytes on disk."""
        return sum(size for _, size, _ in self._files())

    def clear(self) -> None:
        self._evict(0)

    def _path(self, key: str) -> Path:
        return self.folder / (hashlib.sha256(key.encode()).hexdigest()[:40] + _SUFFIX)

    def _is_private(self) -> bool:
        """Entries are executed, so a folder that another user can write is not used."""
        status = self.folder.stat()
        return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)

    def _write(self, path: Path, entry: bytes) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._is_private():
            raise PermissionError(f"others can write to {self.folder}")
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=_SUFFIX, delete=False) as file:
            file.write(entry)
        os.replace(file.name, path)
        # Measuring a full folder is slow. With the name as a die, it happens once for each 64th of the limit written.
        if int(path.stem, 16) % (self._limit_bytes // 64 + 1) < len(entry):
            self._evict(self._limit_bytes * 7 // 8)

    def _files(self) -> list[tuple[float, int, Path]]:
        files = []
        for path in self.folder.glob("*" + _SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # another process may be evicting too
                status = path.stat()
                files.append((status.st_mtime, status.st_size, path))
        return files

    def _evict(self, keep_bytes: int) -> None:
        for _, size, path in sorted(self._files(), reverse=True):
            keep_bytes -= size
            if keep_bytes <= 0:
                path.unlink(missing_ok=True)


def _entry(key: str, content: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + content).digest() + content


def _content(key: str, entry: bytes) -> bytes | None:
    content = entry[len(_HEADER) + hashlib.sha256().digest_size :]
    return content if entry == _entry(key, content) else None
