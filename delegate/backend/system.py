"""What we ask of Linux from Python: mapped memory, files in memory, symbols and forks. `native/system.c` has C's."""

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
    """`nbytes` of zeros, or of a file from any `offset` on. `numpy.asarray` shows them, and keeps them mapped.

    Unlike Python's `mmap`, it holds no file descriptor, of which a model would need hundreds.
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
    """Free the memory of the mapping around `address`, if it is a shared, read-only mapping of a file.

    Nothing is lost: a page that is read again comes back from the file.
    """
    maps = Path("/proc/self/maps")
    for mapping in _SHARED_MAPPING.finditer(maps.read_bytes() if maps.exists() else b""):
        start, end = (int(edge, 16) for edge in mapping.groups())
        if start <= address < end:
            _libc().madvise(start, end - start, mmap.MADV_DONTNEED)


def file_in_memory(name: str, content: bytes) -> str:
    """The path of a new file that only this process has.

    It is never closed, since the dynamic loader would take a later file with the same path for this one.
    """
    descriptor = os.memfd_create(name)
    os.write(descriptor, content)
    return f"/proc/self/fd/{descriptor}"


def symbol_address(name: str, library: str | None = None) -> int:
    """Of a function in a library and its dependencies, or by default in the process. It is 0 if there is none."""
    return ctypes.cast(getattr(ctypes.CDLL(library), name, 0), c_void_p).value or 0


def load_library(path: Path) -> None:
    """Unlike `ctypes.CDLL`, it lets other threads run meanwhile. A failure is left to whoever needs the library."""
    _libc().dlopen(os.fsencode(path), os.RTLD_NOW)


def on_fork(**hooks: Callable[[], object]) -> None:
    """As `os.register_at_fork`, but a module may call it as it is imported on a system that has no fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
