"""Compiled code on disk, shared by all processes of a user."""

from __future__ import annotations

import contextlib
import hashlib
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

_HEADER = b"multidelegate cache 1\n"
_ENTRY_SUFFIX, _DRAFT_SUFFIX = ".entry", ".draft"
BLOB_SUFFIX = ".blob1"  # a blob file has no header, so the suffix carries the format's version
_LIMIT_BYTES = 2 << 30

# Two tables for cached networks, both by file name. `_in_memory` has the entries that were loaded from a cached network
# or could not be written to disk. `_used` has the folder of each entry that this process has read or written.
_in_memory: dict[str, bytes] = {}
_used: dict[str, Path] = {}
_unwritable: set[Path] = set()


class CacheFolder:
    """The folder of cache files. When it grows past its limit, the least recently used files are evicted."""

    def __init__(self, limit_bytes: int = _LIMIT_BYTES) -> None:
        self.path, self._limit_bytes = Path(os.environ.get("DELEGATE_CACHE_DIR") or _default_folder()), limit_bytes
        self._is_trusted = False

    def file(self, name: str) -> str:
        """The path of a file in this folder, whether or not it exists."""
        return f"{self.path}/{name}"

    def find(self, name: str) -> str | None:
        """The path of a file, or None if it is missing or untrusted. Marks the file as recently used."""
        if self._reason_to_distrust():
            return None
        try:
            os.utime(self.file(name))
        except FileNotFoundError:
            return None
        except OSError:  # a folder that is read-only can still be used
            pass
        return self.file(name)

    def write(self, name: str, content: bytes | memoryview) -> bool:
        """Write a file, whose `name` must start with a hash. Returns False on failure, and warns once per folder."""
        try:
            # Every user trusts a folder that root owns. Make it readable, so that a container image's cache can be
            # filled as root and used by another user.
            is_for_all = os.geteuid() == 0 and bool(os.environ.get("DELEGATE_CACHE_DIR"))
            self.path.mkdir(mode=0o755 if is_for_all else 0o700, parents=True, exist_ok=True)
            if reason := self._reason_to_distrust():
                raise PermissionError(0, reason)
            write_whole(self.path / name, [content])
        except OSError as error:
            if self.path not in _unwritable:
                _unwritable.add(self.path)
                warnings.warn(
                    f"the cache {self.path} cannot be written ({error.strerror}), so each process will compile again "
                    "what it cannot read there; set DELEGATE_CACHE_DIR to a folder of your own",
                    stacklevel=2,
                )
            return False
        # Listing the folder is slow, so evict only about once per 64th of the limit written. The hash in the name
        # serves as the random number.
        if int(name[:16], 16) % (self._limit_bytes // 64 + 1) < len(content):
            self.evict(self._limit_bytes * 7 // 8)
        return True

    def is_writable(self) -> bool:
        """Whether the folder is trusted and this user may write to it."""
        return not self._reason_to_distrust() and os.access(self.path, os.W_OK, effective_ids=True)

    def files(self) -> list[tuple[float, int, Path]]:
        """Each file's time of last use, size and path."""
        files = []
        for path in self.path.glob("*"):
            if path.suffix in (_ENTRY_SUFFIX, BLOB_SUFFIX, _DRAFT_SUFFIX):  # a killed process leaves a draft behind
                with contextlib.suppress(FileNotFoundError):  # another process may be evicting too
                    status = path.stat()
                    files.append((status.st_mtime, status.st_size, path))
        return files

    def evict(self, keep_bytes: int) -> None:
        """Delete the least recently used files until less than `keep_bytes` remains."""
        for _, size, path in sorted(self.files(), reverse=True):
            keep_bytes -= size
            if keep_bytes <= 0:
                path.unlink(missing_ok=True)

    def _reason_to_distrust(self) -> str:
        """Why the folder is unsafe, or "". Entries hold code that we run, so only this user and root may write them."""
        if self._is_trusted:
            return ""
        try:
            status = self.path.stat()
        except OSError as error:
            return str(error.strerror)
        if status.st_uid not in (0, os.geteuid()):
            return f"it belongs to user {status.st_uid}, and only your own or root's is trusted"
        if status.st_mode & 0o022:
            return "other users can write there"
        self._is_trusted = True
        return ""


class DiskCache:
    """A persistent map from text keys to bytes. A key must include everything that affects its content.

    An entry consists of a header with the format's version, a SHA-256 of key and content, and the content. A damaged
    entry, or one of another version, is a cache miss. If the folder is not writable, entries are kept in memory.
    """

    def __init__(self, limit_bytes: int = _LIMIT_BYTES) -> None:
        self._files = CacheFolder(limit_bytes)
        self.folder = self._files.path

    def get(self, key: str) -> bytes | None:
        """What was stored under the key; None if that is missing or damaged."""
        content = read_entry(key, self._files)
        if content is not None:
            _used[entry_name(key)] = self.folder
        return content

    def put(self, key: str, content: bytes) -> None:
        """Store the content under the key, for this process and later ones."""
        _used[entry_name(key)] = self.folder
        write_entry(key, content, self._files)

    @staticmethod
    def preload(entries: Mapping[str, bytes]) -> None:
        """Make entries from `used_entries`, possibly of another machine, available to all caches in this process."""
        _in_memory.update(entries)

    @staticmethod
    def used_entries() -> dict[str, bytes]:
        """The entries that this process has read or written, by their file names."""
        entries = {}
        for name, folder in list(_used.items()):
            with contextlib.suppress(OSError):  # it was evicted
                entries[name] = _in_memory.get(name) or (folder / name).read_bytes()
        return entries

    def size(self) -> int:
        """The bytes on disk."""
        return sum(size for _, size, _ in self._files.files())

    def clear(self) -> None:
        """Delete every entry."""
        self._files.evict(0)


def read_entry(key: str, folder: CacheFolder) -> bytes | None:
    """Like `DiskCache.get`, but without recording the entry for `used_entries`."""
    content = entry_in_memory(key)
    if content is None and (path := folder.find(entry_name(key))):
        with contextlib.suppress(OSError):
            content = _content(key, Path(path).read_bytes())
    return content


def entry_in_memory(key: str) -> bytes | None:
    return _content(key, _in_memory.get(entry_name(key), b""))


def write_entry(key: str, content: bytes, folder: CacheFolder) -> None:
    """Like `DiskCache.put`, but without recording the entry for `used_entries`."""
    name, entry = entry_name(key), entry_bytes(key, content)
    if not folder.write(name, entry) or name in _in_memory:
        _in_memory[name] = entry


def entry_name(key: str) -> str:
    """The name of the file that holds the entry for `key`."""
    return hashlib.sha256(key.encode()).hexdigest()[:40] + _ENTRY_SUFFIX


def entry_bytes(key: str, content: bytes) -> bytes:
    """The bytes of an entry's file: header, checksum and content."""
    return _HEADER + hashlib.sha256(key.encode() + content).digest() + content


def write_whole(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    """Write a file atomically: readers see the old or the new content, and a failure leaves no partial file."""
    draft = path.parent / f"{path.name}.{os.urandom(8).hex()}{_DRAFT_SUFFIX}"
    try:
        with open(draft, "xb") as file:
            file.writelines(parts)
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def _content(key: str, entry: bytes) -> bytes | None:
    content = entry[len(_HEADER) + hashlib.sha256().digest_size :]
    return content if entry == entry_bytes(key, content) else None


def _default_folder() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("multidelegate")
