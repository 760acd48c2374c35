"""Large constant data, such as packed weights, that exists once however many workloads and processes use it."""

from __future__ import annotations

import contextlib
import mmap
import os
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from .cache import BLOB_SUFFIX, CacheFolder
from .memory import aligned_bytes
from .pages import Pages

if TYPE_CHECKING:
    from ..graph import Array


class Location(NamedTuple):
    path: Path
    offset: int
    nbytes: int


class Blob:
    """Read-only bytes, mapped from a file of the cache that is named after their hash. Make one with `Blob.of`.

    `data` is a uint8 array that starts on a cache line. It stays valid when the file is evicted.
    """

    def __init__(self, name: str, data: Array) -> None:
        self.name, self.data = name, data

    @classmethod
    def of(cls, content: bytes | Array) -> Blob:
        """The blob with these bytes. An array must be C-contiguous, and is not needed afterwards."""
        data = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content.reshape(-1).view(np.uint8)
        name = _name_of(data)
        blob = find_blob(name)
        if blob is None and data.size and CacheFolder().write(name + BLOB_SUFFIX, data.data):
            blob = _mapped(name, Location(CacheFolder().path / (name + BLOB_SUFFIX), 0, data.size), verified=True)
        if blob is None:
            copy = aligned_bytes(data.size)
            copy[...] = data
            copy.flags.writeable = False
            blob = _in_use.setdefault(name, cls(name, copy))
        return blob


_in_use: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()
in_cached_networks: dict[str, Location] = {}


def find_blob(name: str) -> Blob | None:
    """None if it is nowhere to be had undamaged."""
    blob = _in_use.get(name)
    if blob is None and name in in_cached_networks:
        blob = _mapped(name, in_cached_networks[name])
    if blob is None and (path := CacheFolder().find(name + BLOB_SUFFIX)):
        with contextlib.suppress(OSError):  # another process has evicted it
            blob = _mapped(name, Location(path, 0, path.stat().st_size))
    return blob


def _mapped(name: str, location: Location, verified: bool = False) -> Blob | None:
    path, offset, nbytes = location
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size < offset + nbytes:  # to read past its end would kill the process
                return None
            data = np.asarray(Pages(nbytes, mmap.PROT_READ, file.fileno(), offset))
    except OSError:
        return None
    return _in_use.setdefault(name, Blob(name, data)) if verified or _name_of(data) == name else None


def _name_of(data: Array) -> str:
    return xxhash.xxh3_128_hexdigest(data.data)
