"""Mapped memory. Unlike Python's `mmap`, it holds no file descriptor, of which a model would need hundreds."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import Any


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype, libc.mmap.argtypes = c_long, (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
    libc.munmap.argtypes = c_void_p, c_size_t
    return libc


class Pages:
    """`nbytes` of zeros, or of a file from any `offset` on. `numpy.asarray` shows them, and keeps them mapped."""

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


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
