"""The Linux-specific Python code: mapped memory, in-memory files, symbols and forks. See also `native/system.c`."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import re
from collections.abc import Callable
from ctypes import c_int, c_long, c_size_t, c_void_p
from pathlib import Path
from typing import Any

_SHARED_MAPPING = re.compile(rb"^(\w+)-(\w+) r--s ", re.MULTILINE)


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype, libc.mmap.argtypes = c_long, (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
    libc.munmap.argtypes = c_void_p, c_size_t
    libc.madvise.argtypes = c_void_p, c_size_t, c_int
    return libc


class Pages:
    """A mapping of `nbytes`: zeros, or a file from any `offset` on. `numpy.asarray` views it and keeps it alive.

    Unlike Python's `mmap`, it holds no file descriptor open. A model can have hundreds of mappings.
    """

    def __init__(self, nbytes: int, protection: int, descriptor: int = -1, offset: int = 0) -> None:
        self._unmap, self._length = _libc().munmap, 0
        before = offset % mmap.ALLOCATIONGRANULARITY
        flags = mmap.MAP_PRIVATE | (mmap.MAP_ANONYMOUS if descriptor < 0 else 0)
        self._start = _checked(_libc().mmap(None, before + nbytes, protection, flags, descriptor, offset - before))
        self._length = before + nbytes
        self.address, self.nbytes = self._start + before, nbytes

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "typestr": "|u1", "shape": (self.nbytes,), "data": (self.address, True)}

    def __del__(self) -> None:
        if self._length:
            self._unmap(self._start, self._length)


def release_file_pages(address: int) -> None:
    """If `address` lies in a shared, read-only mapping of a file, drop that mapping's pages from this process.

    Nothing is lost: a page that is read again comes back from the file.
    """
    maps = Path("/proc/self/maps")
    for mapping in _SHARED_MAPPING.finditer(maps.read_bytes() if maps.exists() else b""):
        start, end = (int(edge, 16) for edge in mapping.groups())
        if start <= address < end:
            _libc().madvise(start, end - start, mmap.MADV_DONTNEED)


def file_in_memory(name: str, content: bytes) -> str:
    """Create an in-memory file that is private to this process, and return its path.

    The file is never closed: a later file could get the same path, and the dynamic loader would confuse the two.
    """
    descriptor = os.memfd_create(name)
    os.write(descriptor, content)
    return f"/proc/self/fd/{descriptor}"


def symbol_address(name: str, library: str | None = None) -> int:
    """The address of a function in `library` or its dependencies, by default in the whole process; 0 if not found."""
    return ctypes.cast(getattr(ctypes.CDLL(library), name, 0), c_void_p).value or 0


def load_library(path: Path) -> None:
    """Preload a shared library without holding the GIL, unlike `ctypes.CDLL`. Errors surface when it is used."""
    _libc().dlopen(os.fsencode(path), os.RTLD_NOW)


def on_fork(**hooks: Callable[[], object]) -> None:
    """Like `os.register_at_fork`, but does nothing on a system without fork, so that our modules still import."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
