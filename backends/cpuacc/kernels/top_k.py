"""TopK for short rows, without a branch. A pass over a row finds the next result, or else the rank of one key."""

from __future__ import annotations

import numpy as np

from delegate.lowering import TopK
from delegate.sizes import example, is_open

from ..codegen.vector import INT32, INT64, SCALAR, Code, Pointer, Value, maximum, select
from ..target import Target
from .loop_nest import Work
from .reduce import fold

NO_KEY = np.iinfo(INT64).min
_PASS_CYCLES, _RANK_CYCLES = 40, 4  # beyond the loads. A pass waits for the one before it, and a rank does not.
_SORT_CYCLES, _SORT_CYCLES_PER_PLACE = 2500, 40


def suits_passes(top: TopK, target: Target) -> bool:
    """Whether this kernel is faster than sorting. It needs room for an index beside each key."""
    length, k = example(top.input.shape[-1]), top.output.shape[-1]
    if is_open(k) or top.input.dtype.itemsize > 4:
        return False
    return _cycles_per_row(length, k, target) < _SORT_CYCLES + length / 2 + _SORT_CYCLES_PER_PLACE * k


def _cycles_per_row(length: int, k: int, target: Target) -> float:
    return min(_cycles_of_both_ways(length, k, target))


def _cycles_of_both_ways(length: int, k: int, target: Target) -> tuple[float, float]:
    loads = 2 * length / target.lanes
    return k * (loads + _PASS_CYCLES), length * (loads + _RANK_CYCLES)


def write_top_k(code: Code, top: TopK) -> Work:
    """Write the kernel. Each int64 key is a value times 2³¹, less its index, so no two are equal.

    The rows are dense, and each ends in `target.lanes` times NO_KEY.
    """
    length, count, lanes = top.input.shape[-1], top.output.shape[-1], code.target.lanes
    n, k = code.parameter(length - lanes), code.parameter(count)
    keys, indices = code.address(top.input), code.address(top.output)
    by_passes, by_ranks = _cycles_of_both_ways(example(length), count, code.target)
    with code.loop(code.begin, code.end) as row:
        write_row = _by_passes if by_passes <= by_ranks else _by_ranks
        write_row(keys.moved(code.parameter(length) * row.index), n, indices.moved(k * row.index), k)
    rows = top.input.size // length
    return Work(rows, example(rows) * min(by_passes, by_ranks))


def _by_passes(keys: Pointer, n: Value, indices: Pointer, k: Value) -> None:
    code, lanes = n.code, n.code.target.lanes
    none = code.constant(NO_KEY, INT64, lanes)
    with code.loop(0, k, carry=[code.constant(np.iinfo(INT64).max, INT64)]) as place:
        with code.loop(0, n, lanes, carry=[none]) as part:
            some = keys.moved(part.index).load(lanes)
            part.carried = [maximum(select(some < place.carried[0], some, none), part.carried[0])]
        place.carried = [fold(part.carried, maximum)]
        indices.moved(place.index).store((0 - place.carried[0]).cast(INT32) & 2**31 - 1)


def _by_ranks(keys: Pointer, n: Value, indices: Pointer, k: Value) -> None:
    """A key's place among the results is the number of greater keys."""
    code, lanes, nowhere = n.code, n.code.target.lanes, n.code.local(INT32)
    with code.loop(0, n) as each:
        key = keys.moved(each.index).load(1)
        with code.loop(0, n, lanes, carry=[code.as_index(0)]) as part:
            greater = (keys.moved(part.index).load(lanes) > key).padded(64).bitcast(INT64, SCALAR)
            part.carried = [part.carried[0] + greater.intrinsic("ctpop")]
        (rank,) = part.carried
        indices.moved(rank).otherwise(rank < k, nowhere).store(code.as_index(each.index).cast(INT32))
