"""TopK for a small k and short rows. Each result takes one pass over its row, without a branch."""

from __future__ import annotations

import numpy as np

from delegate.lowering import TopK
from delegate.sizes import example, is_open

from ..codegen.vector import INT32, INT64, Code, maximum, select
from ..target import Target
from .loop_nest import Work
from .reduce import fold

NO_KEY = np.iinfo(INT64).min
_PASS_CYCLES = 25  # beyond its loads
_SORT_CYCLES, _SORT_CYCLES_PER_PLACE = 2500, 40


def suits_passes(top: TopK, target: Target) -> bool:
    """Whether this kernel is faster than sorting. It needs room for an index beside each key."""
    length, k = example(top.input.shape[-1]), top.output.shape[-1]
    if is_open(k) or top.input.dtype.itemsize > 4:
        return False
    return _cycles_per_row(length, k, target) < _SORT_CYCLES + length / 2 + _SORT_CYCLES_PER_PLACE * k


def _cycles_per_row(length: int, k: int, target: Target) -> float:
    return k * (2 * length / target.lanes + _PASS_CYCLES)


def write_top_k(code: Code, top: TopK) -> Work:
    """Write the kernel. Each int64 key is a value times 2³¹, less its index, so no two are equal.

    The rows are dense, and each ends in `target.lanes` times NO_KEY.
    """
    length, count, lanes = top.input.shape[-1], top.output.shape[-1], code.target.lanes
    n, k, none = code.parameter(length - lanes), code.parameter(count), code.constant(NO_KEY, INT64, lanes)
    keys, indices = code.address(top.input), code.address(top.output)
    with code.loop(code.begin, code.end) as row:
        own = keys.moved(code.parameter(length) * row.index)
        with code.loop(0, k, carry=[code.constant(np.iinfo(INT64).max, INT64)]) as place:
            with code.loop(0, n, lanes, carry=[none]) as part:
                some = own.moved(part.index).load(lanes)
                part.carried = [maximum(select(some < place.carried[0], some, none), part.carried[0])]
            place.carried = [fold(part.carried, maximum)]
            indices.moved(k * row.index + place.index).store((0 - place.carried[0]).cast(INT32) & 2**31 - 1)
    rows = top.input.size // length
    return Work(rows, example(rows) * _cycles_per_row(example(length), count, code.target))
