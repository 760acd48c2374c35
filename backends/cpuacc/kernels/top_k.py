"""TopK, which branches too much for vectors and so is written for Numba."""

from __future__ import annotations

import functools
from typing import Any

import numba
from numba import types

from ..jit import as_pointer, compile_function


@numba.extending.register_jitable  # type: ignore[untyped-decorator]
def _is_behind(keys: Any, a: int, b: int) -> Any:
    return keys[a] < keys[b] or (keys[a] == keys[b] and a > b)


@numba.extending.register_jitable  # type: ignore[untyped-decorator]
def _sink(heap: Any, size: int, keys: Any, parent: int) -> None:
    """Restore a heap whose top is the index that ranks last."""
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        if child + 1 < size and _is_behind(keys, heap[child + 1], heap[child]):
            child += 1
        if not _is_behind(keys, heap[child], heap[parent]):
            break
        heap[parent], heap[child] = heap[child], heap[parent]
        parent = child


def _top_k(arguments: Any, begin: int, end: int, _scratch: Any) -> int:
    """The arguments are the addresses of dense int64 keys [rows, n] and int32 indices [rows, k], then n and k."""
    n, k = arguments[2], arguments[3]
    all_keys = numba.carray(as_pointer(arguments[0]), (end, n), types.int64)
    heaps = numba.carray(as_pointer(arguments[1]), (end, k), types.int32)
    for row in range(begin, end):
        keys, heap = all_keys[row], heaps[row]
        for index in range(k):
            heap[index] = index
        for parent in range(k // 2, -1, -1):
            _sink(heap, k, keys, parent)
        for index in range(k, n):
            if keys[index] > keys[heap[0]]:
                heap[0] = index
                _sink(heap, k, keys, 0)
        for size in range(k - 1, 0, -1):
            heap[0], heap[size] = heap[size], heap[0]
            _sink(heap, size, keys, 0)
    return 0


@functools.cache
def top_k_function() -> Any:
    return compile_function(_top_k)
