"""Winograd's transforms, with which a convolution takes as little as a quarter of the products.

For a tile d of the input and a filter g, a tile of the output is Aᵀ[(G g Gᵀ) ∘ (Bᵀ d B)]A. Summed over channels,
the products ∘ are one matrix multiplication for each place in the tile. Along each axis, m outputs of r taps take
m + r − 1 places. The matrices come from evaluating polynomials at 0, ±1 and ∞ for four places, and at 0, ±√½, ±√2 and ∞
for six, which rounds less than ±1 and ±2 do. An axis of one tap has one place, and is left as it is.
Floats are kept only where `guard.py` finds them accurate.

Integers take 0, ±1, ±2 and ∞, with G scaled to whole numbers. The transformed 8-bit operands then fit int16, and the
result is exactly 576 times the plain sum, modulo 2³². The sum can be recovered from that if its magnitude is under 2²⁵.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from delegate.fields import dataclass
from delegate.graph import Array
from delegate.lowering import Primitive, View
from delegate.sizes import example

from ..codegen import memory
from ..codegen.vector import FLOAT32, INT16, INT32, Code, Index, Value, join, lesser, minimum, select
from .epilogue import Epilogue
from .evaluator import Evaluator, lanes_for
from .guard import Guard, Patch
from .loop_nest import Cursor, Tasks, Tiling, Work, axes_of, axis_at, move, start
from .packing import Blocks, pack_tables

LARGEST_INTEGER_SUM = 2**25 - 1
_P, _Q = math.sqrt(0.5), math.sqrt(2)
_POINTS = {1: (), 4: (0.0, 1.0, -1.0), 6: (0.0, _P, -_P, _Q, -_Q)}
_INTEGER_G = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6))
_NINTH = pow(9, -1, 2**32)  # multiplying by it divides a multiple of 9, even one that has wrapped around


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Transform(Primitive):
    """Transforms tiles [..., rows, columns, channels]: by Bᵀ d B if the size is kept, and by Aᵀ m A if it shrinks."""

    input: View
    last_row: View | None = None
    last_column: View | None = None
    """int32 [...]. Where tiles may reach past the image: the last row or column of d, or of the outputs, that is in it.

    It is negative for a tile that has no output in the image.
    """


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GuardedTransform(Transform):
    """Aᵀ m A in floats, with the operands needed to compute a tile directly if that would be inaccurate."""

    patches: View
    """The inputs that each tile's outputs see, as [..., rows, columns, channels]."""
    weights: View
    """The whole filters, as dense [rows, columns, channels, outputs]."""


def transformed_weights(taps: Array, places: Sequence[int]) -> Array:
    """G g Gᵀ: from [rows, columns, ...] to [*places, ...], as floats in any case."""

    def matrix(count: int, points: Sequence[float]) -> Array:
        rows = [t ** np.arange(count) / math.prod(t - other for other in points if other != t) for t in points]
        return np.array([*rows, np.arange(count) == count - 1] if taps.dtype == FLOAT32 else _INTEGER_G)

    both = np.kron(*(matrix(count, _POINTS[side]) for count, side in zip(taps.shape, places, strict=False)))
    flat = taps.reshape(both.shape[1], -1).astype(np.float32, copy=False)
    return np.asarray(both.astype(np.float32) @ flat).reshape(*places, *taps.shape[2:])


def _plus(total: Value, factor: float, x: Value) -> Value:
    return x.intrinsic("fmuladd", factor, total)


def _into(d: Sequence[Value]) -> list[Value]:
    """Bᵀ d, for one row or column."""
    if len(d) == 1:
        return list(d)
    if d[0].dtype == INT16:
        even_1, odd_1, even_2, rise = d[4] - (d[2] << 2), d[3] - (d[1] << 2), d[4] - d[2], d[3] - d[1]
        odd_2, first, last = rise + rise, ((d[0] - d[2]) << 2) + even_2, d[5] - d[3] - (rise << 2)
        return [first, even_1 + odd_1, even_1 - odd_1, even_2 + odd_2, even_2 - odd_2, last]
    if len(d) == 4:
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    results = [_plus(d[0] + d[4], -2.5, d[2])]
    for point, other_squared in ((_P, 2.0), (_Q, 0.5)):
        even, odd = _plus(d[4], -other_squared, d[2]), _plus(d[3], -other_squared, d[1])
        results += [_plus(even, point, odd), _plus(even, -point, odd)]
    return [*results, _plus(d[1] + d[5], -2.5, d[3])]


def _out_of(m: Sequence[Value], outputs: int) -> list[Value]:
    """Aᵀ m, for one row or column."""
    if len(m) == 1:
        return list(m)
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    even_p, odd_p, even_q, odd_q = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    if m[0].dtype == INT32:
        twice = odd_q + odd_q
        return [m[0] + even_p + even_q, odd_p + twice, even_p + (even_q << 2), odd_p + ((twice + m[5]) << 2)]
    if outputs == 2:
        return [m[0] + even_p + even_q, _plus(_plus(m[5], _P, odd_p), _Q, odd_q)]
    cubes = _plus(_plus(m[5], _P**3, odd_p), _Q**3, odd_q)
    return [m[0] + even_p + even_q, _plus(odd_p * _P, _Q, odd_q), _plus(even_p * 0.5, 2.0, even_q), cubes]


def _divided_by_576(x: Value) -> Value:
    return x * _NINTH >> 6


def write_transform(code: Code, primitive: Transform) -> Work:
    if isinstance(primitive, GuardedTransform):
        return _GuardedOutward(code, primitive).write()
    is_inward = primitive.output.shape[-2] == primitive.input.shape[-2]
    return (_Inward if is_inward else _ExactOutward)(code, primitive).write()


class _Writer:
    """Both transforms go down the columns into scratch memory, and then along each row."""

    def __init__(self, code: Code, primitive: Transform, views: Sequence[View], lanes: int) -> None:
        self.code, self.primitive, self.source, self.output = code, primitive, primitive.input, primitive.output
        self.sides = self.source.shape[-3:-1]
        self.ends = primitive.last_row, primitive.last_column
        self.views = [*views, self.source]
        self.rows, self.columns, channels = (axis_at(self.views, position) for position in (-3, -2, -1))
        self.channels = Tiling(channels, min(channels.extent, lanes))
        self.lanes = lanes_for(self.channels.size, code.target)

    def _write_loops(
        self, cycles: float, write_tile: Callable[[Cursor, Index], None], parts: int, *more_views: View
    ) -> Work:
        """Each tile is written in some parts, which take `cycles` each."""
        code, views = self.code, [*self.views, *filter(None, self.ends), *more_views]
        axes = axes_of(views, range(self.output.rank - 3))
        tasks = Tasks.sized([*(axis.extent for axis in axes), parts], cycles)
        origin = start(code, views)
        with tasks.each(code) as (*outer_ranges, part_range):
            for axis, (index, _) in zip(axes[:-1], outer_ranges, strict=False):
                origin = move(origin, axis, index)
            with code.loop(*(outer_ranges[-1] if axes else (0, 1))) as tile, code.loop(*part_range) as part:
                cursor = move(origin, axes[-1], tile.index) if axes else origin
                ends = [cursor[end].load() for end in self.ends if end]
                with code.when(functools.reduce(minimum, ends) > -1) if ends else contextlib.nullcontext():
                    write_tile(cursor, part.index)
        return Work(tasks.count, cycles * example(math.prod(tasks.counts)))

    def _at_block(self, cursor: Cursor, block: Index) -> Cursor:
        return move(cursor, self.channels.axis, self.channels.first(self.code, block))

    def _within(self, cursor: Cursor, axis: int, index: Index) -> Index:
        """Clamp a row or column index to the image."""
        end = self.ends[axis]
        return index if end is None else lesser(index, cursor[end].load().index())


class _Inward(_Writer):
    def __init__(self, code: Code, primitive: Transform) -> None:
        super().__init__(
            code, primitive, [primitive.output], code.target.vector_bytes // primitive.output.dtype.itemsize
        )

    def write(self) -> Work:
        return self._write_loops(math.prod(self.sides) * 3, self._tile, self.channels.count)

    def _tile(self, cursor: Cursor, block: Index) -> None:
        cursor = self._at_block(cursor, block)
        source, output, count, (height, width) = self.source, self.output, self.channels.size, self.sides
        own = {source: cursor[source]}
        starts = [move(own, self.rows, self._within(cursor, 0, row))[source] for row in range(height)]
        halfway = []
        for column in range(width):
            shift = self._within(cursor, 1, column) * self.columns.stride(source)
            halfway.append(_into([memory.load(x.moved(shift), count, self.lanes).cast(output.dtype) for x in starts]))
        for row, values in enumerate(zip(*halfway, strict=True)):
            for column, result in enumerate(_into(values)):
                place = cursor[output].moved(row * output.strides[-3]).moved(column * output.strides[-2])
                memory.store(place, result, count)


class _Outward(_Writer):
    def __init__(self, code: Code, primitive: Transform) -> None:
        bound = functools.partial(np.array, LARGEST_INTEGER_SUM)
        self.epilogue = Epilogue(primitive.output, primitive.value, code.target, _per_channel, bound, False)
        super().__init__(code, primitive, self.epilogue.views, code.target.lanes)
        (self.height, self.width), self.tables = self.output.shape[-3:-1], self._pack_tables()
        self.cycles_per_block = math.prod(self.sides) * 2 + self.height * self.width * self.epilogue.instructions / 2

    def _pack_tables(self) -> View:
        width, scaling = self.code.target.lanes, self.epilogue.scaling
        spread = Blocks(self.channels.axis.extent, self.channels.size, width).spread
        return pack_tables([spread(self.epilogue.bias), *(scaling.tables(self.code.target, spread) if scaling else [])])

    def _tables_of(self, block: Index) -> list[Value]:
        """The bias, and then those of the scaling."""
        own, width = self.code.address(self.tables).moved(block * self.tables.strides[0]), self.code.target.lanes
        return [own.moved(row * width).load(width) for row in range(self.tables.shape[1])]

    def _down_the_columns(self, cursor: Cursor) -> list[list[Value]]:
        """The rows of Aᵀ m."""
        source, width, columns = self.source, self.code.target.lanes, []
        for column in range(self.sides[1]):
            places = (cursor[source].moved(row * source.strides[-3]) for row in range(self.sides[0]))
            sums = [memory.load(x.moved(column * source.strides[-2]), self.channels.size, width) for x in places]
            columns.append(_out_of(sums, self.height))
        return [list(row) for row in zip(*columns, strict=True)]

    def _store_rows(self, cursor: Cursor, results_of: Callable[[Value, Sequence[Index]], list[Value]]) -> None:
        """Columns past the image repeat the last real one, since any other value might make the epilogue fail."""
        code, together = self.code, self.epilogue.pixels_together(self.lanes, self.code.target)
        columns = [self._within(cursor, 1, column) for column in range(self.width)]
        with code.loop(0, self._within(cursor, 0, self.height - 1) + 1) as loop:
            row = code.as_index(loop.index)
            results = [x.part(0, self.lanes) for x in results_of(row, columns)]
            at_row = move({view: cursor[view] for view in self.epilogue.views}, self.rows, row)
            cursors = [move(at_row, self.columns, x, fixed=True) for x in columns]
            for first in range(0, self.width, together):
                some = slice(first, first + together)
                evaluator = Evaluator(code, cursors[some], self.channels.axis, self.channels.size)
                evaluator.store(self.output, evaluator.run(self.epilogue.formula, join(results[some])))


class _ExactOutward(_Outward):
    """For integers."""

    def write(self) -> Work:
        with self.epilogue.rounding(self.code):
            return self._write_loops(self.cycles_per_block, self._tile, self.channels.count)

    def _tile(self, cursor: Cursor, block: Index) -> None:
        code, side, width, cursor = self.code, self.sides[1], self.code.target.lanes, self._at_block(cursor, block)
        halfway = code.scratch(INT32, side * side * width)
        for place, value in enumerate(itertools.chain(*self._down_the_columns(cursor))):
            halfway.moved(place * width).store(value)
        bias, *tables = self._tables_of(block)

        def results_of(row: Value, columns: Sequence[Index]) -> list[Value]:
            sums = [halfway.moved(row * (side * width)).moved(x * width).load(width) for x in range(side)]
            results = _out_of(sums, self.width)
            if self.primitive.last_column is not None:
                for x in range(1, self.width):
                    results[x] = select(code.as_index(columns[x]) < x, results[x - 1], results[x])
            results, scaling = [_divided_by_576(x) + bias for x in results], self.epilogue.scaling
            return [scaling.apply(x, tables) for x in results] if scaling else results

        self._store_rows(cursor, results_of)


class _GuardedOutward(_Outward):
    """For floats. The guard needs all the channels of a tile before any is stored."""

    def __init__(self, code: Code, primitive: GuardedTransform) -> None:
        super().__init__(code, primitive)
        self.patches = primitive.patches
        self.guard = Guard(code, primitive.weights, (self.height, self.width), self.channels, primitive.value)

    def write(self) -> Work:
        return self._write_loops(self.cycles_per_block * self.channels.count, self._tile, 1, self.patches)

    def _tile(self, cursor: Cursor, _part: Index) -> None:
        code, guard = self.code, self.guard
        with code.loop(0, self.channels.count) as block:
            (bias,) = self._tables_of(block.index)
            for row, halfway in enumerate(self._down_the_columns(self._at_block(cursor, block.index))):
                for column, total in enumerate(_out_of(halfway, self.width)):
                    guard.sums(block.index, row, column).store(total + bias)
        strides = code.parameter(self.patches.strides[-3]), self.patches.strides[-2]
        last = self._within(cursor, 0, self.height - 1), self._within(cursor, 1, self.width - 1)
        guard.settle(Patch(cursor[self.patches], strides, last), self.tables)
        with code.loop(0, self.channels.count) as block:
            self._store_rows(
                self._at_block(cursor, block.index),
                lambda row, columns: [guard.sums(block.index, row, x).load(code.target.lanes) for x in columns],
            )


def _per_channel(view: View) -> Array | None:
    moves = any(stride and extent != 1 for extent, stride in zip(view.shape[:-1], view.strides, strict=False))
    return None if moves or not view.is_constant else view.restride(view.shape[-1:], view.strides[-1:]).array()
