"""Collects the cache entries and blobs that a process uses, for `save-cached-network`."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...backend import Blob, DiskCache
from ...backend.cache import entry_bytes, entry_name

if TYPE_CHECKING:
    from ...backend.machine_code.cpu import CpuTarget


class Archive:
    def __init__(self, path: str) -> None:
        self._path, self._lock = path, threading.Lock()
        self._entries: dict[str, bytes] = {}
        self._blobs: dict[Blob, None] = {}
        self._libraries: dict[CpuTarget | None, bytes] = {}

    @staticmethod
    def at(path: str) -> Archive:
        """The shared Archive for this path. It collects all the models that the process saves there."""
        return _archive_at(os.path.abspath(path))

    def add_entry(self, key: str, content: bytes) -> None:
        with self._lock:
            self._entries[entry_name(key)] = entry_bytes(key, content)

    def add_blobs(self, blobs: Iterable[Blob]) -> None:
        with self._lock:
            self._blobs.update(dict.fromkeys(blobs))

    def add_target(self, target: CpuTarget | None, for_library: bytes = b"") -> None:
        """`for_library` tells the C library which entries serve which nodes of a TFLite model on that target."""
        with self._lock:
            self._libraries[target] = for_library or self._libraries.get(target, b"")

    def write(self) -> None:
        from ...backend.cached_network import save_cached_network

        with self._lock:
            save_cached_network(self._path, {**DiskCache.used_entries(), **self._entries}, self._blobs, self._libraries)


_archive_at = functools.cache(Archive)
