"""For fast math: attention with a query in each lane, whose two products take int16 and so half the time.

Each query, key and value is rounded in steps of its own, to a norm of WORD_NORM. The weights of a block of keys, times
the steps of their values, are rounded to a sum of the same size. So no sum can overflow. Whatever is not finite makes a
step NaN or infinite, and the row is then done again in floats.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from delegate.lowering import Attention, View

from ...codegen import memory
from ...codegen.instructions import choose_dot
from ...codegen.vector import FLOAT32, INT16, INT32, Code, Index, Pointer, Value, join
from ..loop_nest import Cursor
from .common import Matrix
from .many_rows import ManyRows

WORD_NORM = 32_700
LEAST_STEP = 1e-22  # a smaller one might come from squares that have underflowed
ROUNDER = 1.5 * 2**23  # adding it to a small float leaves the nearest integer in the low bits
_LEAST_WEIGHT = 1e-33  # of a block, so that it can be divided by


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RoundedAttention(Attention):
    """Its depth is even."""

    key_words: View
    """int16 [..., S, D], dense along D."""
    value_words: View
    """int16 [..., S, E], dense along S, past whose end one more element can be read."""
    key_steps: View
    value_steps: View
    """float32 [..., S, 1], as are those of the keys."""


class ManyRoundedRows(ManyRows):
    """In scratch memory, a lane of the queries or of the weights holds a pair of words."""

    attention: RoundedAttention

    def __init__(self, code: Code, attention: RoundedAttention) -> None:
        super().__init__(code, attention)
        self._query_steps = code.scratch(FLOAT32, self.lanes)

    def _take_queries(self, queries: Matrix) -> None:
        code, lanes = self.code, self.lanes
        with code.loop(0, self.depth, carry=[code.constant(0, FLOAT32, lanes)]) as loop:
            x = memory.load(queries.at(0, loop.index), self.size, lanes)
            self._queries.moved(loop.index * lanes).store(x)
            loop.carried = [x.intrinsic("fmuladd", x, loop.carried[0])]
        steps = loop.carried[0].intrinsic("sqrt").intrinsic("fmuladd", 1 / WORD_NORM, LEAST_STEP)
        self._query_steps.store(steps)
        self._round_in_pairs(self._queries, self.depth, steps)

    def _products(self, cursor: Cursor, key: Value, count: int) -> list[Value]:
        code, lanes, unrolled = self.code, self.lanes, math.gcd(self.depth, 8)
        words, steps = (
            Matrix.of(view, cursor).starting_at(key, 0) for view in (self.attention.key_words, self.attention.key_steps)
        )
        with code.loop(0, self.depth, unrolled, [code.constant(0, INT32, lanes)] * count) as loop:
            here, queries = words.starting_at(0, loop.index), self._queries.moved(loop.index * lanes)
            for step in range(0, unrolled, 2):
                pairs = [here.at(row, step) for row in range(count)]
                loop.carried = self._step_of_pairs(loop.carried, queries.moved(step * lanes), pairs)
        query_steps = self._query_steps.load(lanes)
        return [x.cast(FLOAT32) * query_steps * steps.at(row, 0).load(1) for row, x in enumerate(loop.carried)]

    def _weigh(self, cursor: Cursor, begin: Value, count: Value, shrinkage: Value) -> None:
        code, lanes, attention = self.code, self.lanes, self.attention
        words, steps = (
            Matrix.of(x, cursor).starting_at(begin, 0) for x in (attention.value_words, attention.value_steps)
        )
        with code.loop(0, count, carry=[shrinkage.like(_LEAST_WEIGHT)]) as loop:
            place = self._scores.moved(loop.index * lanes)
            place.store(weights := place.load(lanes) * steps.at(loop.index, 0).load(1))
            loop.carried = [loop.carried[0] + weights]
        self._scores.moved(count * lanes).store(shrinkage.like(0))
        step = loop.carried[0] * (1 / WORD_NORM)
        self._round_in_pairs(self._scores, count, step)
        for first, places in self._groups_of_columns():
            with code.loop(0, count, 2, [code.constant(0, INT32, lanes)] * len(places)) as loop:
                here = words.starting_at(loop.index, first)
                pairs = [here.at(0, column) for column in range(len(places))]
                loop.carried = self._step_of_pairs(loop.carried, self._scores.moved(loop.index * lanes), pairs)
            for place, total in zip(places, loop.carried, strict=True):
                place.store(total.cast(FLOAT32).intrinsic("fmuladd", step, place.load(lanes) * shrinkage))

    def _round_in_pairs(self, vectors: Pointer, count: Index, step: Value) -> None:
        """Each pair of vectors is stored over its first."""
        lanes, scale = self.lanes, step.like(1).apply("divide", step)
        with self.code.loop(0, count, 2) as loop:
            place = vectors.moved(loop.index * lanes)
            floats = (place.moved(shift).load(lanes).intrinsic("fmuladd", scale, ROUNDER) for shift in (0, lanes))
            low, high = (x.bitcast(INT32) for x in floats)
            place.store(low & 0xFFFF | high << 16)

    def _step_of_pairs(self, sums: Sequence[Value], rows: Pointer, pairs: Sequence[Pointer]) -> list[Value]:
        width, dot = self.code.target.lanes, choose_dot(self.code.target, INT16, INT32)

        def registers(x: Value) -> list[Value]:
            return x.padded(max(self.lanes, width)).parts(width)

        words, results = [x.bitcast(INT16) for x in registers(rows.cast(INT32).load(self.lanes))], []
        for total, pair in zip(sums, pairs, strict=True):
            factor = pair.cast(INT32).load(1).spread(width).bitcast(INT16)
            parts = [dot.accumulate(part, x, factor) for part, x in zip(registers(total), words, strict=True)]
            results.append(join(parts).part(0, self.lanes))
        return results
