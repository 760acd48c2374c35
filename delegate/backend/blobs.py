"""Large constant data, such as packed weights, of which all workloads and processes share one copy in memory."""

from __future__ import annotations

import mmap
import os
import weakref
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from .cache import BLOB_SUFFIX, CacheFolder
from .memory import aligned_bytes
from .system import Pages

if TYPE_CHECKING:
    from ..graph import Array


class Location(NamedTuple):
    """Where a blob's bytes are on disk."""

    path: str
    offset: int = 0
    nbytes: int | None = None
    """None for the whole file."""


class Blob:
    """Read-only bytes, mapped from a cache file that is named after their hash. Create one with `Blob.of`.

    `data` is a uint8 array that starts on a cache line. It stays valid when the file is evicted.
    """

    def __init__(self, name: str, data: Array) -> None:
        self.name, self.data = name, data
        self._file: tuple[str, os.stat_result] | None = None

    @classmethod
    def of(cls, content: bytes | Array) -> Blob:
        """Find or create the blob with these bytes. An array must be C-contiguous, and may be freed afterwards."""
        data = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content.reshape(-1).view(np.uint8)
        name, folder = _name_of(data), CacheFolder()
        blob, path = find_blob(name, folder), folder.file(name + BLOB_SUFFIX)
        if blob is not None and (not data.size or os.path.exists(path) or name in in_cached_networks):
            return blob
        if data.size and folder.write(name + BLOB_SUFFIX, data.data):
            blob = blob or _mapped(name, Location(path))
        if blob is None:
            copy = aligned_bytes(data.size)
            copy[...] = data
            copy.flags.writeable = False
            blob = _in_use[name] = cls(name, copy)
        return blob

    def _is_intact(self) -> bool:
        """Whether the mapped bytes are unchanged. We never write into an existing file, but another program may."""
        if self._file is None:
            return True
        path, then = self._file
        try:
            now = os.stat(path)
        except OSError:
            return True
        if now.st_ino != then.st_ino:
            return True
        return now.st_size == then.st_size and (now.st_mtime_ns == then.st_mtime_ns or _name_of(self.data) == self.name)


_in_use: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()
in_cached_networks: dict[str, Location] = {}


def find_blob(name: str, folder: CacheFolder) -> Blob | None:
    """Look for a blob in memory, then in cached networks, then in the cache. None if there is no undamaged copy."""
    if (blob := _in_use.get(name)) and blob._is_intact():
        return blob
    if name in in_cached_networks and (blob := _mapped(name, in_cached_networks[name])):
        return blob
    path = folder.find(name + BLOB_SUFFIX)
    return _mapped(name, Location(path)) if path else None


def _mapped(name: str, location: Location) -> Blob | None:
    try:
        with open(location.path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            nbytes = status.st_size if location.nbytes is None else location.nbytes
            if status.st_size < location.offset + nbytes:  # reading a mapping past the file's end raises SIGBUS
                return None
            blob = Blob(name, np.asarray(Pages(nbytes, mmap.PROT_READ, file.fileno(), location.offset)))
    except OSError:
        return None
    if _name_of(blob.data) != name:
        return None
    blob._file, _in_use[name] = (location.path, status), blob
    return blob


def _name_of(data: Array) -> str:
    return xxhash.xxh3_128_hexdigest(data.data)
