"""Places buffers in one arena, so that buffers whose lifetimes do not overlap share memory."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

if TYPE_CHECKING:
    from ..graph import Array

ALIGNMENT = 64
Key = TypeVar("Key")


@dataclass(frozen=True)
class Lifetime:
    """`nbytes` are in use from step `first` to step `last`, both included."""

    nbytes: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan(Generic[Key]):
    """The offset of each buffer in the arena, and the arena's size."""

    offsets: dict[Key, int]
    nbytes: int


def plan_memory(lifetimes: Mapping[Key, Lifetime], alignment: int = ALIGNMENT) -> MemoryPlan[Key]:
    """Allocate by first fit, step by step. That reuses low addresses, which are likely to be in the CPU's cache."""
    born: dict[int, list[Key]] = defaultdict(list)
    dead: dict[int, list[Key]] = defaultdict(list)
    sizes = {key: -(-max(life.nbytes, 1) // alignment) * alignment for key, life in lifetimes.items()}
    for key, life in lifetimes.items():
        born[life.first].append(key)
        dead[life.last].append(key)
    gaps = [(0, sum(sizes.values()) + 1)]
    offsets: dict[Key, int] = {}
    for step in sorted({*born, *dead}):
        for key in sorted(born[step], key=lambda key: -sizes[key]):
            offsets[key] = _take(gaps, sizes[key])
        for key in dead[step]:
            _release(gaps, offsets[key], offsets[key] + sizes[key])
    return MemoryPlan(offsets, max((offsets[key] + sizes[key] for key in offsets), default=0))


def _take(gaps: list[tuple[int, int]], size: int) -> int:
    index = next(index for index, (start, end) in enumerate(gaps) if end - start >= size)
    start, end = gaps[index]
    gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
    return start


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    index = bisect.bisect(gaps, (start, end))
    if index < len(gaps) and gaps[index][0] == end:
        end = gaps.pop(index)[1]
    if index and gaps[index - 1][1] == start:
        index -= 1
        start = gaps.pop(index)[0]
    gaps.insert(index, (start, end))


def aligned_bytes(nbytes: int) -> Array:
    """Zeroed host memory that starts on a cache line."""
    block = np.zeros(nbytes + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + nbytes]
