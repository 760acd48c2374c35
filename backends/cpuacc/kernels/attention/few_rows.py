"""Attention for the few queries that share a head's keys in one step of decoding.

It is bound by reading the cache, so keys and values are read where they lie, with vectors along whichever of their
axes is dense. The queries are dense along their elements.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator

from delegate.lowering import Attention
from delegate.lowering.optional import LOWEST_FLOAT

from ...codegen import memory
from ...codegen.functions import VECTOR_FUNCTIONS
from ...codegen.vector import FLOAT32, INT32, Code, Index, Loop, Value, lesser, maximum, minimum, power_of_two, select
from ..evaluator import Evaluator, lanes_for
from ..loop_nest import Cursor, Tasks, Work, move, start
from ..reduce import fold
from .common import AttentionWriter, Matrix

MOST_ROWS = 4
_ROWS_AHEAD = 16
_BYTES_PER_CYCLE = 8  # from memory

Span = tuple[Index, Index]
Store = Callable[[int, Index, Value, int], None]
"""Takes a row, a first column, a vector, and how many of its lanes count."""


class FewRows(AttentionWriter):
    def __init__(self, code: Code, attention: Attention) -> None:
        super().__init__(code, attention)
        self.lanes = code.target.lanes
        self._registers = code.target.registers - 4  # for sums

    def write(self) -> Work:
        counts = [axis.extent for axis in self.batch_axes]
        tasks, cursor = Tasks(counts, [1] * len(counts)), start(self.code, self.views)
        with tasks.each(self.code) as batch:
            for axis, (index, _) in zip(self.batch_axes, batch, strict=True):
                cursor = move(cursor, axis, index)
            self._head(cursor)
        return Work(len(tasks), len(tasks) * self.length * (self.depth + self.width) * 4 / _BYTES_PER_CYCLE)

    def _head(self, cursor: Cursor) -> None:
        code, attention, lanes = self.code, self.attention, self.lanes
        queries, keys, values, output = (
            Matrix.of(view, cursor) for view in (attention.queries, attention.keys, attention.values, attention.output)
        )
        pitch = self.length + -self.length % lanes + lanes
        products, powers = (
            Matrix(code.scratch(FLOAT32, self.rows * pitch), (self.rows, self.length), (pitch, 1)) for _ in range(2)
        )
        # Whole vectors of keys, and so at least one.
        first, end = self.visible_range(cursor, 0, self.rows)
        end = minimum(end + (lanes - 1) & -lanes, self.length)
        visible = maximum(minimum(first, end - lanes), 0) & -lanes, end

        def keep(row: int, key: Index, product: Value, count: int) -> None:
            memory.store(products.at(row, key), product, count)

        self._multiply(queries, keys.transposed, (0, self.depth), visible, keep)
        masks = {view: cursor[view] for view in self.score.views}
        factors = [self.reciprocal(total) for total in self._exponentiate(products, powers, masks, visible)]

        def finish(row: int, column: Index, total: Value, count: int) -> None:
            memory.store_strided(output.at(row, column), output.strides[1], total * factors[row], count)

        self._multiply(powers, values, visible, (0, self.width), finish)

    def _exponentiate(self, products: Matrix, powers: Matrix, masks: Cursor, visible: Span) -> list[Value]:
        """Fill `powers` with exp(score - the greatest of its row), and return the sum of each row."""
        code, rows, size = self.code, range(self.rows), min(self.length, self.lanes)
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
                power = VECTOR_FUNCTIONS["exp"](powers.at(row, loop.index).load(lanes) - tops[row])
                powers.at(row, loop.index).store(power)
                loop.carried[row] += power
        return [fold([total], operator.add) for total in loop.carried]

    def _multiply(self, left: Matrix, right: Matrix, summed: Span, columns: Span, store: Store) -> None:
        """Part of left @ right. The rows of `left` are dense."""
        if right.strides[1] == 1 and right.shape[1] > 1:
            self._along_columns(left, right, summed, columns, store)
        else:
            self._along_sums(left, right, summed, columns, store)

    def _along_columns(self, left: Matrix, right: Matrix, summed: Span, columns: Span, store: Store) -> None:
        """Each lane is a column of the result."""
        code, most = self.code, self.lanes << (self._registers // self.rows).bit_length() - 1
        size = min(right.shape[1], most)
        lanes = lanes_for(size, code.target)
        with self._steps(columns, size) as (_, column):
            with code.loop(*summed, carry=[code.constant(0, FLOAT32, lanes)] * self.rows) as loop:
                here = right.starting_at(loop.index, column)
                memory.prefetch_run(here.at(_ROWS_AHEAD, 0), size)
                vector = memory.load(here.origin, size, lanes)
                for row in range(self.rows):
                    loop.carried[row] = vector.intrinsic("fmuladd", left.at(row, loop.index).load(1), loop.carried[row])
            for row, total in enumerate(loop.carried):
                store(row, column, total, size)

    def _along_sums(self, left: Matrix, right: Matrix, summed: Span, columns: Span, store: Store) -> None:
        """Each element of the result has a vector of partial sums."""
        code, size = self.code, min(right.shape[0], self.lanes)
        count = 1 << min(self._registers // self.rows, right.shape[1], self.lanes).bit_length() - 1
        lanes = power_of_two(size)
        with self._steps(columns, count) as (_, column):
            with self._steps(summed, size, [code.constant(0, FLOAT32, lanes)] * (self.rows * count)) as (loop, index):
                factors = [memory.load(left.at(row, index), size, lanes) for row in range(self.rows)]
                here, is_new = right.starting_at(index, column), None
                if right.shape[0] % size:  # the last vector overlaps the one before
                    is_new = ~(code.vector(range(lanes), INT32) < code.as_index(loop.index - index).cast(INT32))
                for own in range(count):
                    memory.prefetch(here.at(0, own + max(count, _ROWS_AHEAD if right.shape[0] <= 256 else 0)))
                    vector = memory.load(here.at(0, own), size, lanes)
                    for position, factor in zip(range(own, self.rows * count, count), factors, strict=True):
                        total = factor.intrinsic("fmuladd", vector, loop.carried[position])
                        loop.carried[position] = select(is_new, total, loop.carried[position]) if is_new else total
            for row in range(self.rows):
                store(row, column, fold(loop.carried[row * count : (row + 1) * count], operator.add), count)

    @contextlib.contextmanager
    def _steps(self, span: Span, size: int, carry: list[Value] | None = None) -> Iterator[tuple[Loop, Index]]:
        """Also gives where each step begins: the last moves back to end with the span, but not to before 0."""
        first, end = span
        last = max(end - size, 0) if isinstance(end, int) else maximum(end - size, 0)
        is_even = isinstance(end, int) and end % size == 0
        with self.code.loop(first, end, size, carry or ()) as loop:
            yield loop, loop.index if is_even else lesser(loop.index, last)
