"""Attention for the few queries that share a head's keys in one step of decoding.

It is bound by reading the cache, so keys and values are read where they lie, with vectors along whichever of their
axes is dense. The queries are dense along their elements.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator

from delegate.fields import dataclass
from delegate.lowering import Attention, View
from delegate.lowering.optional import LOWEST_FLOAT
from delegate.sizes import example, greatest, is_open

from ...codegen import memory
from ...codegen.functions import softmax_power
from ...codegen.vector import (
    FLOAT32,
    INT32,
    Code,
    Index,
    Loop,
    Value,
    join,
    lesser,
    maximum,
    minimum,
    power_of_two,
    select,
)
from ..evaluator import Evaluator, lanes_for
from ..loop_nest import Axis, Cursor, Tasks, Work, move, start
from ..reduce import fold
from .common import AttentionWriter, Matrix

MOST_ROWS = 4
_LINE = memory.LINE_BYTES // FLOAT32.itemsize
_BYTES_PER_CYCLE = 8  # from memory

Span = tuple[Index, Index]
Store = Callable[[int, Index, Value, int], None]
"""Takes a row, a first column, a vector, and how many of its lanes count."""
Fetch = Callable[[Index, Index], None]
"""Is told the row and the column of each line of an operand that is read, and asks for one that will be."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AttentionInParts(Attention):
    """Each part of the keys by itself, so that threads can share one head.

    The output is [..., M, parts, E + 2]: the values summed with their powers, the greatest score, which those powers
    are relative to, and the sum of the powers.
    """

    part_length: int
    """A whole number of vectors."""


class FewRows(AttentionWriter):
    attention: AttentionInParts

    def __init__(self, code: Code, attention: AttentionInParts) -> None:
        super().__init__(code, attention)
        self.rows, self.lanes = int(self.rows), code.target.lanes
        self._registers = code.target.registers - 4  # for sums

    def write(self) -> Work:
        code, attention = self.code, self.attention
        # Heads that lie side by side in the rows of the cache are taken in turn for each part, and others one by one.
        heads = [axis for axis in self.batch_axes if self._interleaves(axis, attention.keys)][-1:]
        parts = Axis(attention.output.shape[-2], {attention.output: attention.output.strides[-2]})
        axes = [*(axis for axis in self.batch_axes if axis not in heads), parts, *heads]
        tasks, cursor = Tasks([axis.extent for axis in axes], [1] * len(axes)), start(code, self.views)
        with tasks.each(code) as ranges:
            for axis, (index, _) in zip(axes, ranges, strict=True):
                cursor = move(cursor, axis, index)
            self._part(cursor, ranges[-1 - len(heads)][0], (heads[0], ranges[-1][0]) if heads else None)
        nbytes = example(tasks.count) * attention.part_length * (self.depth + self.width) * FLOAT32.itemsize
        return Work(tasks.count, nbytes / _BYTES_PER_CYCLE)

    @staticmethod
    def _interleaves(axis: Axis, view: View) -> bool:
        """Whether the axis is of heads that lie side by side in each row of the view."""
        return (
            view.strides[-1] == 1
            and axis.stride(view) == view.shape[-1]
            and view.shape[-1] * axis.extent == view.strides[-2]
        )

    def _part(self, cursor: Cursor, part: Index, head: tuple[Axis, Index] | None) -> None:
        """`head` is the axis of interleaved heads, if there is one, and the position on it. It only guides fetching."""
        code, attention, lanes, size = self.code, self.attention, self.lanes, self.attention.part_length
        queries, keys, values = (Matrix.of(x, cursor) for x in (attention.queries, attention.keys, attention.values))
        output = Matrix(cursor[attention.output], (self.rows, self.width + 2), (attention.output.strides[-3], 1))
        first, visible_end = self.visible_range(cursor, 0, self.rows)
        first, end = maximum(first, part * size), minimum(visible_end, (part + 1) * size)
        with code.when(~(first < end)):
            for row in range(self.rows):
                output.at(row, 0).store(code.constant(0, FLOAT32, self.width + 2))
                output.at(row, self.width).store(code.constant(LOWEST_FLOAT, FLOAT32))
        with code.when(first < end):
            visible = first & -lanes, minimum(end + (lanes - 1) & -lanes, self.length)
            # The last vector of scores moves back to end with the keys, so it may need products from before the part.
            scored = minimum(visible[0], greatest(self.length - lanes, 0)), visible[1]
            # Each row has a margin before it, for a step that moves back out of the part, and one vector after it.
            # A step that cannot move back far enough spills into the next margin, where nothing reads it.
            margin = self._registers * lanes
            pitch = margin + size + lanes
            products, powers = (
                Matrix(code.scratch(FLOAT32, self.rows * pitch), (self.rows, self.length), (pitch, 1)).starting_at(
                    0, margin - code.as_index(part * size)
                )
                for _ in range(2)
            )

            def fetcher(view: View, matrix: Matrix) -> Fetch:
                if matrix.strides[1] != 1:
                    return lambda key, column: memory.prefetch(matrix.at(key, column + MOST_ROWS))
                ahead, limit = matrix, matrix.at(visible_end, 0)
                if head and self._interleaves(head[0], view):  # each head asks for its share of the next part
                    width, origin = matrix.shape[1], matrix.at((part + 1) * size, 0)
                    origin = origin.moved(head[1] * (size * width - width)).moved(part * (-size * width))
                    ahead = Matrix(origin, matrix.shape, (width, 1))
                return lambda key, column: memory.prefetch_stream(ahead.at(key, column), limit, ahead is matrix)

            def store_in(matrix: Matrix) -> Store:
                return lambda row, column, vector, count: memory.store(matrix.at(row, column), vector, count)

            fetch_keys, fetch_values = fetcher(attention.keys, keys), fetcher(attention.values, values)
            self._multiply(
                queries,
                keys.transposed,
                (0, self.depth),
                scored,
                store_in(products),
                lambda d, key: fetch_keys(key, d),
            )
            masks = {view: cursor[view] for view in self.score.views}
            for row, statistics in enumerate(self._exponentiate(products, powers, masks, visible)):
                output.at(row, self.width).store(join(statistics))
            self._multiply(powers, values, visible, (0, self.width), store_in(output), fetch_values)

    def _exponentiate(self, products: Matrix, powers: Matrix, masks: Cursor, visible: Span) -> list[list[Value]]:
        """Fill `powers` with exp(score - the greatest of its row), and return each row's greatest and its sum."""
        code, rows, size = self.code, range(self.rows), self.code.tiles.length(self.length, self.lanes)
        lanes = lanes_for(size, code.target)
        with self._steps(visible, size, [code.constant(LOWEST_FLOAT, FLOAT32, lanes)] * self.rows) as (loop, key):
            for row in rows:
                here = move(move(masks, self.row_axis, row, fixed=True), self.key_axis, key, fixed=True)
                product = memory.load(products.at(row, key), size, lanes)
                score = Evaluator(code, [here], self.key_axis, size).run(self.score, product)
                score = select(memory.first_lanes(score, size, lanes), score, -math.inf) if size < lanes else score
                powers.at(row, key).store(score)
                loop.carried[row] = maximum(score, loop.carried[row])
        tops = [fold([top], maximum) for top in loop.carried]
        for row in rows:
            powers.at(row, visible[1]).store(code.constant(-math.inf, FLOAT32, lanes))
        with code.loop(*visible, lanes, [code.constant(0, FLOAT32, lanes)] * self.rows) as loop:
            for row in rows:
                power = softmax_power(powers.at(row, loop.index).load(lanes) - tops[row])
                powers.at(row, loop.index).store(power)
                loop.carried[row] += power
        return [[top, fold([total], operator.add)] for top, total in zip(tops, loop.carried, strict=True)]

    def _multiply(self, left: Matrix, right: Matrix, summed: Span, columns: Span, store: Store, fetch: Fetch) -> None:
        """Part of left @ right. The rows of `left` are dense, and `right` has a stride of 1 along one of its axes."""
        is_dense_column = right.shape[1] == 1 and right.strides[0] == 1
        if right.strides[1] == 1 and not is_dense_column:
            self._along_columns(left, right, summed, columns, store, fetch)
        else:
            self._along_sums(left, right, summed, columns, store, fetch)

    def _along_columns(
        self, left: Matrix, right: Matrix, summed: Span, columns: Span, store: Store, fetch: Fetch
    ) -> None:
        """Each lane is a column of the result."""
        code, most = self.code, self.lanes << (self._registers // self.rows).bit_length() - 1
        size = self.code.tiles.length(right.shape[1], most)
        lanes = lanes_for(size, code.target)
        with self._steps(columns, size) as (_, column):
            with code.loop(*summed, carry=[code.constant(0, FLOAT32, lanes)] * self.rows) as loop:
                here = right.starting_at(loop.index, column)
                for line in range(0, size, _LINE):
                    fetch(loop.index, column + line)
                vector = memory.load(here.origin, size, lanes)
                for row in range(self.rows):
                    loop.carried[row] = vector.intrinsic("fmuladd", left.at(row, loop.index).load(1), loop.carried[row])
            for row, total in enumerate(loop.carried):
                store(row, column, total, size)

    def _along_sums(self, left: Matrix, right: Matrix, summed: Span, columns: Span, store: Store, fetch: Fetch) -> None:
        """Each element of the result has a vector of partial sums."""
        code, size = self.code, self.code.tiles.length(right.shape[0], self.lanes)
        count = (
            1 << self.code.tiles.length(right.shape[1], min(self._registers // self.rows, self.lanes)).bit_length() - 1
        )
        lanes = power_of_two(size)
        with self._steps(columns, count) as (_, column):
            with self._steps(summed, size, [code.constant(0, FLOAT32, lanes)] * (self.rows * count)) as (loop, index):
                factors = [memory.load(left.at(row, index), size, lanes) for row in range(self.rows)]
                here, is_new = right.starting_at(index, column), None
                if is_open(right.shape[0]) or right.shape[0] % size:  # the last vector overlaps the one before
                    is_new = ~(code.vector(range(lanes), INT32) < code.as_index(loop.index - index).cast(INT32))
                for own in range(count):
                    fetch(index, column + own)
                    vector = memory.load(here.at(0, own), size, lanes)
                    for position, factor in zip(range(own, self.rows * count, count), factors, strict=True):
                        total = factor.intrinsic("fmuladd", vector, loop.carried[position])
                        loop.carried[position] = select(is_new, total, loop.carried[position]) if is_new else total
            for row in range(self.rows):
                store(row, column, fold(loop.carried[row * count : (row + 1) * count], operator.add), count)

    @contextlib.contextmanager
    def _steps(self, span: Span, size: int, carry: list[Value] | None = None) -> Iterator[tuple[Loop, Index]]:
        """A loop over the span, and where each step begins. The last moves back to end with it, but not before 0."""
        first, end = span
        last = maximum(end - size, 0) if isinstance(end, Value) else greatest(end - size, 0)
        is_even = isinstance(end, int) and end % size == 0
        with self.code.loop(first, end, size, carry or ()) as loop:
            yield loop, loop.index if is_even else lesser(loop.index, last)
