"""Numba's thread pool: one parallel region for a whole run."""

from __future__ import annotations

import functools
import multiprocessing
from typing import Any

import numba
from numba import types

from delegate.backend.shield import LOCK

from .jit import call_kernel, compile_function

# Numba's own wrappers of these two hold an address, and would keep the region out of its cache.
_get_thread_count = types.ExternalFunction("get_num_threads", types.intp())
_set_thread_count = types.ExternalFunction("set_num_threads", types.void(types.intp))


def _region(_arguments: Any, worker: int, worker_arguments: int, count: int) -> int:
    """Call the kernel `worker` on `count` threads, each with its number."""
    before = _get_thread_count()
    _set_thread_count(count)
    for number in numba.prange(count):
        call_kernel(worker, worker_arguments, number, count)
    _set_thread_count(before)
    return 0


@functools.cache
def region_function() -> Any:
    with LOCK:
        start_method = multiprocessing.get_start_method(allow_none=True)
        numba.get_num_threads()  # starts the pool, whose symbols cached code needs
        multiprocessing.set_start_method(start_method, force=True)  # Numba fixes it, so the program could not
    return compile_function(_region)


def pool_size() -> int:
    return int(numba.config.NUMBA_NUM_THREADS)


def is_reentrant() -> bool:
    """The workqueue layer aborts the process if two threads enter it."""
    return bool(numba.threading_layer() != "workqueue")
