"""TopK for a k so large that sorting the whole row is faster than a heap."""

from __future__ import annotations

from dataclasses import dataclass

from delegate.lowering import TopK
from delegate.sizes import example

from ..codegen.vector import INT32, INT64, SCALAR, UINT8, Code, Index, Pointer, Value
from .loop_nest import Work

_DIGITS = 256
_LEAST_PLACES = 32  # for fewer, clearing and summing the counts of the digits costs more than a heap
_MOST_PER_PLACE = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class Sort(TopK):
    """The keys are dense integers, and the indices dense int32."""


def is_worth_sorting(top: TopK) -> bool:
    k = top.output.shape[-1]
    return k >= _LEAST_PLACES and top.input.shape[-1] <= _MOST_PER_PLACE * k


def write_sort(code: Code, sort: Sort) -> Work:
    """A counting sort for each byte of the keys, from the lowest. Each keeps the order of equals."""
    length, width = sort.input.shape[-1], sort.input.dtype.itemsize
    n, k = code.parameter(length), code.parameter(sort.output.shape[-1])
    keys, indices = code.address(sort.input), code.address(sort.output)
    places = code.scratch(INT32, _DIGITS)
    first = code.scratch(INT32, 2 * length)
    with code.loop(code.begin, code.end) as row:
        order, spare, row_bytes = first, first.moved(n), keys.moved(n * row.index).cast(UINT8)
        with code.loop(0, n) as start:
            order.moved(start.index).store(code.as_index(start.index).cast(INT32))
        for byte in range(width):
            has_sign = byte == width - 1 and sort.input.dtype.kind == "i"
            _sort_by_digit(_Digits(row_bytes.moved(byte), width, has_sign), n, order, spare, places)
            order, spare = spare, order
        with code.loop(0, k) as result:
            indices.moved(k * row.index + result.index).store(order.moved(result.index).load())
    return Work(sort.input.size // length, 6 * width * example(sort.input.size))


@dataclass(frozen=True)
class _Digits:
    """One byte of each key, changed so that the greatest key has the least digit."""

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
        count = places.moved(digits.of(counting.index))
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
