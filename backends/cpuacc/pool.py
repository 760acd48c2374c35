"""Whether Numba's threads may be used. A run that finds no vacancy does all its work on the calling thread."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

from .codegen.vector import INT64
from .kernels.packing import aligned_constant

_FORKED_WITHOUT_EXEC = 0x40


class Pool:
    def __init__(self) -> None:
        self.vacancies = aligned_constant((1,), INT64)
        self._state = "unopened"
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)
        if _was_forked():  # before this module was imported
            self._after_fork()

    def open(self, wanted: int) -> tuple[int, int]:
        """The address of the region function, and how many workers there can be."""
        if self._state == "lost":
            return 0, 1
        from . import threads

        region = threads.region_function().address
        if self._state == "unopened":
            self._state, self.vacancies.array()[0] = "open", 2**30 if threads.is_reentrant() else 1
        return region, min(wanted, threads.pool_size())

    def _after_fork(self) -> None:
        """Threads do not survive a fork, and GNU OpenMP kills a child that calls on them."""
        if getattr(sys.modules.get("numba.np.ufunc.parallel"), "_is_initialized", False) or _has_gnu_openmp():
            self._state, self.vacancies.array()[0] = "lost", -(2**30)


def _was_forked() -> bool:
    """Linux marks a process that has not called exec since its fork."""
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _has_gnu_openmp() -> bool:
    """Another library, such as PyTorch, may have started the threads that Numba would share."""
    try:
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


POOL = Pool()
