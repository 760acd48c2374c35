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
BLOB_SUFFIX = ".blob1"  # a blob has no header, so its name has the version
_LIMIT_BYTES = 2 << 30

# By file name, for cached networks: the entries that came from one or could not be written, and those that were used.
_in_memory: dict[str, bytes] = {}
_used: dict[str, Path] = {}
_unwritable: set[Path] = set()


class CacheFolder:
    """The files of the cache. Those that were used least recently go first."""

    def __init__(self, limit_bytes: int = _LIMIT_BYTES) -> None:
        self.path, self._limit_bytes = Path(os.environ.get("DELEGATE_CACHE_DIR") or _default_folder()), limit_bytes
        self._is_trusted = False

    def file(self, name: str) -> str:
        return f"{self.path}/{name}"

    def find(self, name: str) -> str | None:
        """The path of a file that is there, and now counts as just used."""
        if self._distrust():
            return None
        try:
            os.utime(self.file(name))
        except FileNotFoundError:
            return None
        except OSError:  # a folder that is read-only can still be used
            pass
        return self.file(name)

    def write(self, name: str, content: bytes | memoryview) -> bool:
        """`name` starts with a hash. The first failure in a folder is a warning."""
        try:
            # Root's is trusted by everyone, so that a container's image can be filled as root and run as another user.
            is_for_all = os.geteuid() == 0 and bool(os.environ.get("DELEGATE_CACHE_DIR"))
            self.path.mkdir(mode=0o755 if is_for_all else 0o700, parents=True, exist_ok=True)
            if reason := self._distrust():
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
        # Listing the folder is slow, so it is done at random, with the name's hash as the random number: about once
        # for each 64th of the limit that is written.
        if int(name[:16], 16) % (self._limit_bytes // 64 + 1) < len(content):
            self.evict(self._limit_bytes * 7 // 8)
        return True

    def is_writable(self) -> bool:
        return not self._distrust() and os.access(self.path, os.W_OK, effective_ids=True)

    def files(self) -> list[tuple[float, int, Path]]:
        """The time of last use, the size and the path of each."""
        files = []
        for path in self.path.glob("*"):
            if path.suffix in (_ENTRY_SUFFIX, BLOB_SUFFIX, _DRAFT_SUFFIX):  # a killed process leaves its draft
                with contextlib.suppress(FileNotFoundError):  # another process may be evicting too
                    status = path.stat()
                    files.append((status.st_mtime, status.st_size, path))
        return files

    def evict(self, keep_bytes: int) -> None:
        for _, size, path in sorted(self.files(), reverse=True):
            keep_bytes -= size
            if keep_bytes <= 0:
                path.unlink(missing_ok=True)

    def _distrust(self) -> str:
        """Why the folder is not used, if so. Entries are executed, so only this user and root may write them."""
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
    """Bytes by key. The key must name everything that affects them.

    An entry is a header with the format's version, a SHA-256 of key and content, and the content. One that is
    damaged or of another version is a miss. Where nothing can be written, entries last only as long as the process.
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
        """Offer what `used_entries` gave, perhaps on another machine, to every cache of this process."""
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
    """Unlike `DiskCache.get`, it does not add the entry to those that every cached network gets."""
    name = entry_name(key)
    content = _content(key, _in_memory.get(name, b""))
    if content is None and (path := folder.find(name)):
        with contextlib.suppress(OSError):
            content = _content(key, Path(path).read_bytes())
    return content


def write_entry(key: str, content: bytes, folder: CacheFolder) -> None:
    name, entry = entry_name(key), entry_bytes(key, content)
    if not folder.write(name, entry) or name in _in_memory:
        _in_memory[name] = entry


def entry_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:40] + _ENTRY_SUFFIX


def entry_bytes(key: str, content: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + content).digest() + content


def write_whole(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    """Readers see the old file or the new one. A failure leaves the old one, and nothing else."""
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
