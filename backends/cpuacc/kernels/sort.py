"""TopK for a large k or long rows. Vector comparisons rule out most of the keys, and the rest are radix-sorted."""

from __future__ import annotations

import numpy as np

from delegate.fields import dataclass
from delegate.lowering import TopK
from delegate.sizes import example

from ..codegen.vector import INT32, INT64, SCALAR, UINT8, Code, Index, Pointer, Value, maximum, minimum, select
from .compaction import BLOCK, for_each_found
from .loop_nest import Work

_DIGITS = 256
_GROUPS_PER_PLACE = 4  # with this many groups, about 1.15 k keys of a random row are left to sort


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sort(TopK):
    """A TopK that is computed by sorting. The keys are dense integers, and the indices dense int32."""


def write_sort(code: Code, sort: Sort) -> Work:
    """Write the kernel: a stable counting sort for each byte of the keys, from the least significant."""
    length, width = sort.input.shape[-1], sort.input.dtype.itemsize
    n, k = code.parameter(length), code.parameter(sort.output.shape[-1])
    keys, indices = code.address(sort.input), code.address(sort.output)
    places = code.scratch(INT32, _DIGITS)
    first = code.scratch(INT32, 2 * length)
    with code.loop(code.begin, code.end) as row:
        order, spare, own = first, first.moved(n), keys.moved(n * row.index)
        count = _list_candidates(own, n, k, _floor(own, n, k, first.cast(own.dtype)), order)
        for byte in range(width):
            has_sign = byte == width - 1 and sort.input.dtype.kind == "i"
            _sort_by_digit(_Digits(own.cast(UINT8).moved(byte), width, has_sign), count, order, spare, places)
            order, spare = spare, order
        with code.loop(0, k) as result:
            indices.moved(k * row.index + result.index).store(order.moved(result.index).load())
    rows = sort.input.size // length
    return Work(rows, example(sort.input.size) / 2 + width * (8 * example(sort.output.size) + _DIGITS * example(rows)))


def _floor(keys: Pointer, n: Value, k: Value, maxima: Pointer) -> Value:
    """A threshold that at least k keys reach: the kth largest of the maxima of some groups, found bit by bit."""
    code, dtype, whole = n.code, keys.dtype, n & -BLOCK
    least, floor = code.constant(np.iinfo(dtype).min, dtype, SCALAR), code.local(dtype)
    groups = minimum(k * _GROUPS_PER_PLACE + (BLOCK - 1) & -BLOCK, whole)
    floor.store(least)
    with code.when(k < groups):
        with code.loop(0, groups, BLOCK) as group:
            with code.repeat([code.as_index(group.index), least.spread(BLOCK)]) as folding:
                place, greatest = folding.carried
                folding.carried = [place + groups, maximum(greatest, keys.moved(place).load(BLOCK))]
                folding.again = folding.carried[0] < whole
            maxima.moved(group.index).store(folding.carried[1])
        bits = 8 * dtype.itemsize
        with code.loop(0, bits) as step:
            trial = floor.load() + (code.as_index(1) << bits - 1 - step.index).cast(dtype)
            with code.loop(0, groups, BLOCK, carry=[code.as_index(0)]) as counting:
                reach = trial.apply("less_equal", maxima.moved(counting.index).load(BLOCK))
                counting.carried = [counting.carried[0] + reach.bitcast(INT64, SCALAR).intrinsic("ctpop")]
            floor.store(select(counting.carried[0] < k, floor.load(), trial))
    return floor.load()


def _list_candidates(keys: Pointer, n: Value, k: Value, floor: Value, indices: Pointer) -> Value:
    """Store the indices of the keys that reach `floor`, and return their count. After k, ties are skipped."""
    count = n.code.local(INT64)

    def may_win(first: Index, lanes: int) -> Value:
        values = keys.moved(first).load(lanes)
        return (values > floor) | (values.apply("equal", floor) & (count.load() < k))

    def note(index: Value) -> None:
        indices.moved(count.load()).store(index.cast(INT32))
        count.store(count.load() + 1)

    count.store(n.code.as_index(0))
    for_each_found(n, may_win, note)
    return count.load()


@dataclass(frozen=True)
class _Digits:
    """One byte of each key, transformed so that the largest key has the smallest digit."""

    first: Pointer
    stride: int
    has_sign: bool

    def of(self, index: Index) -> Value:
        return self.first.moved(index * self.stride).load().cast(INT64) ^ (0x7F if self.has_sign else 0xFF)


def _sort_by_digit(digits: _Digits, n: Value, order: Pointer, result: Pointer, places: Pointer) -> None:
    code, zero = n.code, n.code.constant(0, INT32, SCALAR)
    with code.loop(0, _DIGITS, 16) as clearing:
        places.moved(clearing.index).store(code.constant(0, INT32, 16))
    with code.loop(0, n) as counting:
        count = places.moved(digits.of(order.moved(counting.index).load().cast(INT64)))
        count.store(count.load() + 1)
    with code.loop(0, _DIGITS, carry=[zero]) as summing:
        count, (before,) = places.moved(summing.index), summing.carried
        summing.carried = [before + count.load()]
        count.store(before)
    with code.loop(0, n) as moving:
        index = order.moved(moving.index).load()
        next_place = places.moved(digits.of(index.cast(INT64)))
        place = next_place.load()
        result.moved(place.cast(INT64)).store(index)
        next_place.store(place + 1)
