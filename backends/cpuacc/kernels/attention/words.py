"""Quantises each key and value of attention to int16 words with its own step (scale), for `rounded.py`."""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple

from delegate.fields import dataclass
from delegate.graph import DType
from delegate.lowering import Accumulator, Primitive, View
from delegate.sizes import example

from ...codegen import memory
from ...codegen.instructions import choose_dot
from ...codegen.vector import FLOAT32, INT16, INT32, Code, Index, Value, join, maximum, minimum, select
from ..evaluator import lanes_for
from ..loop_nest import Cursor, Tasks, Work, axes_of, move, start
from ..reduce import fold
from .common import BLOCK, Matrix, RowsInLanes

THIRD = BLOCK // 3
WORD_NORM = 46_000
"""The greatest norm of a rounded query or key. It is the root of 2³¹, less what rounding may add."""
WEIGHT_NORM, _LARGEST_VALUE = 24_500, 8191  # their sum fits int16, and their product times √BLOCK fits int32
_LARGEST_WORD = 16_383  # of a query or a key, since two are added
_LEAST_STEP = 1e-22  # a smaller one might come from squares that have underflowed
_LEAST_VALUE = 1e-8  # the square of a smaller one's step, times its weight, might underflow
_ROUNDER = 1.5 * 2**23  # adding it to a small float leaves the nearest integer in the low bits
_TILE = 16  # keys that are rounded at once
_TILES_AHEAD = 2  # tiles to prefetch: the KV cache's runs are too short for the hardware prefetcher
_LINE = memory.LINE_BYTES // INT32.itemsize


class Parts(NamedTuple):
    """What `Words` makes of the keys and the values. Each is dense along the keys."""

    key_sizes: View
    """float32 [..., S, 2]: each key's step and its norm."""
    key_pairs: View
    """int32 [..., S, D / 2], each of which is two words."""
    key_products: View
    """int32 [..., S, 1]: the sums of k₀·k₁."""
    value_steps: View
    """float32 [..., S, 1]"""
    value_words: View
    """int16 [..., S, E]. One more can be read past the end of a column."""
    value_products: View
    """int32 [..., blocks, E]: the sums of v₀·v₁, over the first two thirds of each whole block."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Words(Primitive):
    """Its output holds the `parts` of each head's keys [..., S, D] and values [..., S, E].

    A key outside `start` to `stop`, which are int32 [..., 1], gets steps of 0 and any words. So the unfilled part of a
    cache is not read.
    """

    keys: View
    values: View
    start: View
    stop: View

    @classmethod
    def of(cls, keys: View, values: View, start: View, stop: View) -> Words:
        *batch, length, depth = keys.shape
        # Rows of words are half as long. Neither pitch is a power of two, so that rows map to different cache sets.
        pitch = ((length + length // 32) // (4 * _LINE) + 1) * 4 * _LINE + 2 * _LINE
        output = View.empty((*batch, 4 + depth // 2 + -(-values.shape[-1] // 2), pitch), INT32)
        return cls(output=output, value=Accumulator(INT32), keys=keys, values=values, start=start, stop=stop)

    @property
    def parts(self) -> Parts:
        (*batch, length, depth), width = self.keys.shape, self.values.shape[-1]
        *strides, _, _ = self.output.strides
        pitch = self.output.shape[-1]

        def part(dtype: DType, offset: int, rows: int, columns: int, distance: int = pitch) -> View:
            own_strides = (*(stride * (INT32.itemsize // dtype.itemsize) for stride in strides), 1, distance)
            return View(self.output.storage, dtype, (*batch, rows, columns), own_strides, offset)

        values = (4 + depth // 2) * pitch  # each column's products follow its words
        return Parts(
            key_sizes=part(FLOAT32, 0, length, 2),
            value_steps=part(FLOAT32, 2 * pitch, length, 1),
            key_products=part(INT32, 3 * pitch, length, 1),
            key_pairs=part(INT32, 4 * pitch, length, depth // 2),
            value_words=part(INT16, 2 * values, length, width),
            value_products=part(INT32, values + length // 2 + 1, length // BLOCK + 1, width, pitch // 2),
        )


def write_words(code: Code, words: Words) -> Work:
    (*batch, length, depth), width = words.keys.shape, words.values.shape[-1]
    views = [words.keys, words.values, words.start, words.stop, *words.parts]
    axes, size = axes_of(views, range(len(batch))), code.tiles.length(length, _TILE)
    counts = [*(axis.extent for axis in axes), -(-length // BLOCK)]
    tasks, cursor = Tasks(counts, [1] * len(counts)), start(code, views)
    with tasks.each(code) as (*heads, (block, _)):
        for axis, (index, _) in zip(axes, heads, strict=True):
            cursor = move(cursor, axis, index)
        first, end = code.as_index(block * BLOCK), code.parameter(length)
        with code.loop(first, minimum(first + BLOCK, end), size) as tile:
            _round_tile(words, cursor, minimum(tile.index, end - size), size)
        visible_end = cursor[words.stop].load().index()
        with code.when(~(visible_end < first + BLOCK)):
            _sum_own_products(words.parts, cursor, block)
    return Work(tasks.count, example(tasks.count) * BLOCK * (depth + width) / 2)


def _round_tile(words: Words, cursor: Cursor, first: Value, size: int) -> None:
    code, lanes, parts = first.code, lanes_for(size, first.code.target), words.parts
    begin, end = (cursor[bound].load(1) for bound in (words.start, words.stop))
    positions = code.vector(range(lanes), INT32) + first.cast(INT32)
    is_visible = ~(positions < begin) & (positions < end)

    def store(part: View, column: Index, vector: Value) -> None:
        memory.store(Matrix.of(part, cursor).at(first, column), vector, size)

    def read(view: View) -> RowsInLanes:
        rows = RowsInLanes(code, size, int(view.shape[-1]), lanes)
        rows.read(Matrix.of(view, cursor).starting_at(first, 0), _TILES_AHEAD * size)
        return rows

    with code.when(~is_visible.anywhere()):
        for part, column in (parts.key_sizes, 0), (parts.key_sizes, 1), (parts.value_steps, 0):
            store(part, column, code.constant(0, FLOAT32, lanes))
    with code.when(is_visible.anywhere()):
        keys = read(words.keys)
        steps, norms = steps_and_norms(keys)
        store(parts.key_sizes, 0, select(is_visible, steps, 0.0))
        store(parts.key_sizes, 1, select(is_visible, norms, 0.0))
        store(parts.key_products, 0, round_factors(keys, steps))
        with code.loop(0, keys.columns // 2) as pair:
            store(parts.key_pairs, pair.index, keys[2 * pair.index].load(lanes))

        values = read(words.values)
        largest, _ = _sizes(values)
        steps = select((largest > 0.0) & (largest < _LEAST_VALUE), math.nan, largest * (1 / _LARGEST_VALUE))
        store(parts.value_steps, 0, select(is_visible, steps, 0.0))
        scale = select(is_visible & (largest > 0.0), steps.like(1).apply("divide", steps), 0.0)
        with code.loop(0, values.columns) as loop:
            store(parts.value_words, loop.index, _rounded(values[loop.index].load(lanes), scale).cast(INT16))


def _sum_own_products(parts: Parts, cursor: Cursor, block: Index) -> None:
    words, products = Matrix.of(parts.value_words, cursor), Matrix.of(parts.value_products, cursor)
    with words.origin.code.loop(0, words.shape[1]) as column:
        first, second = words.at(block * BLOCK, column.index).cast(INT32).load(THIRD).parts(THIRD // 2)
        products.at(block, column.index).store(fold([add_pair_products(first.like(0), first, second)], operator.add))


def _sizes(rows: RowsInLanes) -> tuple[Value, Value]:
    """Each row's greatest magnitude and its sum of squares. Both are NaN if an element is."""
    code, together = rows.code, math.gcd(rows.columns, 4)
    zeros = [code.constant(0, dtype, together * rows.lanes) for dtype in (INT32, FLOAT32)]
    with code.loop(0, rows.columns, together, zeros) as loop:
        x, (largest, squares) = rows[loop.index].load(together * rows.lanes), loop.carried
        loop.carried = [maximum(x.bitcast(INT32) & 2**31 - 1, largest), x.intrinsic("fmuladd", x, squares)]
    magnitudes, sums = (total.parts(rows.lanes) for total in loop.carried)
    return functools.reduce(maximum, magnitudes).bitcast(FLOAT32), functools.reduce(operator.add, sums)


def steps_and_norms(rows: RowsInLanes) -> tuple[Value, Value]:
    """Each query's or key's step and norm. The step is not finite if an element or its square is not."""
    largest, squares = _sizes(rows)
    by_element = maximum(largest * (1 / _LARGEST_WORD), _LEAST_STEP)
    norms = squares.intrinsic("sqrt")
    return maximum(by_element, norms * (1 / WORD_NORM)), norms


def round_factors(rows: RowsInLanes, steps: Value) -> Value:
    """Round queries or keys in place. Each pair of columns is packed into the first of the two.

    Of each three pairs, the first two are factored. Returns each row's sum of x₀·x₁ over those.
    """
    code, lanes, scale = rows.code, rows.lanes, steps.like(1).apply("divide", steps)
    with code.loop(0, rows.columns, 2) as loop:
        place = rows[loop.index]
        place.store(as_pairs(place.load(lanes), place.moved(lanes).load(lanes), scale))
    zeros, factored = code.constant(0, INT32, lanes), rows.columns // 6 * 6
    if not factored:
        return zeros
    with code.loop(0, factored, 6, [zeros]) as loop:
        first, second = (rows[loop.index + column].cast(INT32).load(lanes) for column in (0, 2))
        loop.carried = [add_pair_products(loop.carried[0], first, second)]
    return loop.carried[0]


def _rounded(x: Value, scale: Value) -> Value:
    """x·scale, rounded to the int16 in the low half of an int32. The high half is garbage."""
    return x.intrinsic("fmuladd", scale, _ROUNDER).bitcast(INT32)


def as_pairs(first: Value, second: Value, scale: Value) -> Value:
    """Two vectors of floats, scaled and rounded to the two words in each lane of an int32 vector."""
    low, high = (_rounded(x, scale).bitcast(INT16) for x in (first, second))
    return low.shuffle([lane + half for lane in range(0, low.lanes, 2) for half in (0, low.lanes)], high).bitcast(INT32)


def add_pair_products(totals: Value, a: Value, b: Value) -> Value:
    """Each int32 of `a` and of `b` is a pair of words. The sums may wrap."""
    width, dot = totals.code.target.lanes, choose_dot(totals.code.target, INT16, INT32)
    registers = (x.spread(totals.lanes).padded(max(totals.lanes, width)).parts(width) for x in (totals, a, b))
    sums = [dot.accumulate(total, x.bitcast(INT16), y.bitcast(INT16)) for total, x, y in zip(*registers, strict=True)]
    return join(sums).part(0, totals.lanes)
