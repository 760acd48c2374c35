"""The slow path of attention: recomputes a row for which the fast path gave infinity or NaN.

Such rows are rare, so the code is short rather than fast. It handles one query and one key at a time.
"""

from __future__ import annotations

import math
import operator

from delegate.fields import dataclass
from delegate.lowering import Attention, Expr, View
from delegate.lowering.optional import LOWEST_FLOAT
from delegate.sizes import example

from ...codegen import memory
from ...codegen.functions import VECTOR_FUNCTIONS
from ...codegen.vector import FLOAT32, Index, Value, maximum, select
from ..evaluator import Evaluator, Formula
from ..loop_nest import SINGLE, Cursor, Tasks, Work, move, start
from ..reduce import fold
from .common import AttentionWriter, Matrix

_exp = VECTOR_FUNCTIONS["exp"]


def marked(marks: Value, results: Value) -> Value:
    """Track non-finite results. `marks` starts as 0, and a lane becomes NaN once a result in it is not finite."""
    return results.intrinsic("fmuladd", 0.0, marks)


def any_marked(marks: Value) -> Value:
    """Whether `marked` has seen a non-finite result in any lane."""
    return marks.apply("not_equal", 0.0).anywhere()


class CarefulWriter(AttentionWriter):
    """An attention writer that can recompute single rows on the slow path."""

    def redo_row(self, cursor: Cursor, row: Index) -> None:
        """Write code that recomputes one row of the output."""
        code, attention = self.code, self.attention
        output, values = Matrix.of(attention.output, cursor), Matrix.of(attention.values, cursor)
        top, total = self._top_and_total(cursor, row)
        if attention.zero_hidden_rows:
            total = select(total.apply("equal", 0.0), 1.0, total)
        is_nan = ~(total > 0.0)
        stays_nan = is_nan & (not attention.zero_nan_rows)

        sums, lanes = code.scratch(FLOAT32, self.width), math.gcd(self.width, code.target.lanes)
        with code.loop(0, self.width) as column:
            sums.moved(column.index).store(select(stays_nan, math.nan, total.like(0)))
        # Multiply even by a weight of 0, so that NaN in the values propagates.
        with code.when((~stays_nan).anywhere()), code.loop(0, self.length) as key:
            weight = select(is_nan, 0.0, _exp(self._careful_score(cursor, row, key.index) - top).apply("divide", total))
            with code.loop(0, self.width, lanes) as column:
                value = self._changed(attention.careful_value, _along_row(values, key.index, column.index, lanes))
                place = sums.moved(column.index)
                place.store(value.intrinsic("fmuladd", weight, place.load(lanes)))
        with code.loop(0, self.width) as column:
            output.at(row, column.index).store(sums.moved(column.index).load(1))

    def _top_and_total(self, cursor: Cursor, row: Index) -> list[Value]:
        """The largest score, and the sum of exp(score - largest). Stops early at a NaN."""
        code = self.code
        with code.repeat([code.as_index(0), code.constant(LOWEST_FLOAT, FLOAT32), code.constant(0, FLOAT32)]) as state:
            key, old_top, total = state.carried
            score = self._careful_score(cursor, row, key)
            top = maximum(score, old_top)
            total = total * _exp(old_top - top) + _exp(score - top)
            state.carried = [key + 1, top, total]
            state.again = (key + 1 < self.length) & total.apply("equal", total).anywhere()
        return state.carried[1:]

    def _careful_score(self, cursor: Cursor, row: Index, key: Index) -> Value:
        code, attention, lanes = self.code, self.attention, math.gcd(self.depth, self.code.target.lanes)
        queries, keys = Matrix.of(attention.queries, cursor), Matrix.of(attention.keys, cursor)
        with code.loop(0, self.depth, lanes, [code.constant(0, FLOAT32, lanes)]) as loop:
            factor = self._changed(attention.careful_key, _along_row(keys, key, loop.index, lanes))
            loop.carried = [_along_row(queries, row, loop.index, lanes).intrinsic("fmuladd", factor, loop.carried[0])]
        masks = move(move(cursor, self.row_axis, row), self.key_axis, key)
        score = Formula(attention.careful_score, code.target)
        return Evaluator(code, [masks], SINGLE, 1).run(score, fold(loop.carried, operator.add))

    def _changed(self, change: Expr, x: Value) -> Value:
        return Evaluator(self.code, [{}], SINGLE, x.lanes).run(Formula(change, self.code.target), x)


def _along_row(matrix: Matrix, row: Index, column: Index, lanes: int) -> Value:
    return memory.load_strided(matrix.at(row, column), matrix.strides[1], lanes, lanes)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RedoneRows(Attention):
    """Checks the output rows that earlier steps computed, and recomputes the non-finite ones in place."""

    quick_results: View
    """The output itself, listed as an operand so that this step is known to read it."""


class RowChecker(CarefulWriter):
    """Writes the kernel of `RedoneRows`."""

    def write(self) -> Work:
        code, lanes = self.code, math.gcd(self.width, self.code.target.lanes)
        counts = [*(axis.extent for axis in self.batch_axes), self.rows]
        tasks, cursor = Tasks(counts, [1] * len(counts)), start(code, self.views)
        with tasks.each(code) as (*batch, (row, _)):
            for axis, (index, _) in zip(self.batch_axes, batch, strict=True):
                cursor = move(cursor, axis, index)
            output = Matrix.of(self.attention.output, cursor)
            with code.loop(0, self.width, lanes, [code.constant(0, FLOAT32, lanes)]) as loop:
                loop.carried = [marked(loop.carried[0], _along_row(output, row, loop.index, lanes))]
            with code.when(any_marked(loop.carried[0])):
                self.redo_row(cursor, row)
        return Work(tasks.count, example(tasks.count) * self.width / lanes)
