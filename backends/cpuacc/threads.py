"""Numba's thread pool: one parallel region for a whole run."""

from __future__ import annotations

import functools
from typing import Any

import numba

from .jit import call_kernel, compile_function


def _region(_arguments: Any, worker: int, worker_arguments: int, count: int) -> int:
    """Call the kernel `worker` on `count` threads, each with its number."""
    before = numba.get_num_threads()
    numba.set_num_threads(count)
    for number in numba.prange(count):
        call_kernel(worker, worker_arguments, number, count)
    numba.set_num_threads(before)
    return 0


@functools.cache
def region_function() -> Any:
    numba.get_num_threads()  # starts the pool, whose symbols cached code needs
    return compile_function(_region, parallel=True)


def pool_size() -> int:
    return int(numba.config.NUMBA_NUM_THREADS)


def is_reentrant() -> bool:
    """The workqueue layer aborts the process if two threads enter it."""
    return bool(numba.threading_layer() != "workqueue")
