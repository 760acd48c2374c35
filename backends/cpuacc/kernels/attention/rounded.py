"""Attention with a query in each lane, whose two products use int16 and so take under half the time.

`words.py` quantises each query, key and value with its own step (scale). A row's weights, times the steps of their
values, are quantised for each block of keys. The steps are chosen so that no sum can overflow. Two thirds of each sum
are factored as in `product/factoring.py`, which is exact in integers.

A score's error is proportional to the steps of its query and its key. A row whose error would be too large is computed
in floats. So is a row with a NaN or infinite operand, which makes a step NaN or infinite.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from delegate.fields import dataclass
from delegate.lowering import Accumulator, Attention, Call, Constant, Expr, View, transform, walk

from ...codegen.functions import rough_softmax_power
from ...codegen.vector import FLOAT32, INT16, INT32, Code, Index, Pointer, Value, join, minimum, select
from ..evaluator import Formula
from ..loop_nest import Cursor
from .careful import any_marked
from .common import BLOCK, Matrix
from .many_rows import ManyRows
from .words import THIRD, WEIGHT_NORM, WORD_NORM, add_pair_products, as_pairs, round_factors, steps_and_norms

# The standard deviation of a score's error. At 0.0035, the worst of a million results was off by 0.009 of the largest,
# too near the stated 0.01. The limit is reached where the scale times the norms of a query and a key is 100 to 300.
_MOST_ERROR = 0.0025
_LEAST_SQUARES = 1e-35  # added to the sum of a block's squared weights, to cover those that underflow


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RoundedAttention(Attention):
    """Its depth is even. All but `largest_key` are the `Parts` of its keys and values."""

    key_sizes: View
    key_pairs: View
    key_products: View
    value_steps: View
    value_words: View
    value_products: View
    largest_key: View
    """float32 [..., 1, 2]: the greatest of `key_sizes`."""


class ManyRoundedRows(ManyRows):
    """In scratch memory, a lane of the queries or of the weights holds a pair of words."""

    attention: RoundedAttention

    def __init__(self, code: Code, attention: RoundedAttention) -> None:
        super().__init__(code, attention)
        self._gain, score = _without_gain(attention.score)
        self.score = Formula(score, code.target)  # no product is unsafe, so it needs no guard
        self._in_floats = ManyRows(code, attention)
        self._query_steps, self._query_products = (code.scratch(dtype, self.lanes) for dtype in (FLOAT32, INT32))

    def attend(self, cursor: Cursor, first_row: Index) -> Value:
        code, attention, lanes = self.code, self.attention, self.lanes
        self.queries.read(Matrix.of(attention.queries, cursor).starting_at(first_row, 0))
        steps, norms = steps_and_norms(self.queries)
        key_step, key_norm = (Matrix.of(attention.largest_key, cursor).at(0, column).load(1) for column in range(2))
        a, b = norms * key_step * attention.scale, steps * key_norm * attention.scale
        is_suited = a * a + b * b < 12 * _MOST_ERROR**2  # a rounding has a variance of 1 / 12 step²
        is_suited &= steps * key_step < attention.safe_product / WORD_NORM**2
        marks = code.local(FLOAT32, lanes)
        marks.store(self.zeros.like(math.nan))
        with code.when(is_suited.anywhere()):
            self._query_steps.store(steps * self._gain)
            self._query_products.store(round_factors(self.queries, steps))
            marks.store(select(is_suited, self._over_blocks(cursor, first_row), math.nan))
        with code.when(any_marked(marks.load(lanes))):
            is_left = marks.load(lanes).apply("not_equal", 0.0)
            marks.store(select(is_left, self._in_floats.attend(cursor, first_row), 0.0))
            with code.loop(0, self.width) as column:
                exact, rounded = (sums[column.index] for sums in (self._in_floats.sums, self.sums))
                rounded.store(select(is_left, exact.load(lanes), rounded.load(lanes)))
        return marks.load(lanes)

    def _products(self, cursor: Cursor, key: Value, count: int) -> list[Value]:
        code, attention, lanes = self.code, self.attention, self.lanes
        pairs, own_products, steps = (
            Matrix.of(view, cursor).starting_at(key, 0)
            for view in (attention.key_pairs, attention.key_products, attention.key_sizes)
        )

        def operands(pair: Index, number: int) -> list[_Step]:
            queries, keys = self.queries[2 * pair], pairs.starting_at(0, pair)
            return [
                _Step(queries.moved(2 * n * lanes), [keys.at(row, n) for row in range(count)]) for n in range(number)
            ]

        sums = _without(self._query_products.load(lanes), [own_products.at(row, 0) for row in range(count)])
        if factored := self.depth // 6 * 3:
            with code.loop(0, factored, 3, sums) as loop:
                loop.carried = _add_three_steps(loop.carried, *operands(loop.index, 3))
            sums = loop.carried
        for step in operands(factored, self.depth // 2 - factored):
            sums = _add_step(sums, step)
        query_steps = self._query_steps.load(lanes)
        return [x.cast(FLOAT32) * query_steps * steps.at(row, 0).load(1) for row, x in enumerate(sums)]

    def _add_block(
        self, cursor: Cursor, begin: Value, count: Value, top: Value, total: Value, shrinkage: Value
    ) -> Value:
        code, attention, lanes = self.code, self.attention, self.lanes
        total, step = self._round_weights(cursor[attention.value_steps].moved(begin), count, top, total)
        words = Matrix.of(attention.value_words, cursor).starting_at(begin, 0)

        def operands(key: Index, first: Index, columns: int, number: int) -> list[_Step]:
            weights, values = self._scores.moved(key * lanes), words.starting_at(key, first)
            return [
                _Step(weights.moved(n * lanes), [values.at(n, column) for column in range(columns)])
                for n in range(0, number * THIRD, THIRD)
            ]

        def add(places: list[Pointer], sums: list[Value]) -> None:
            for place, x in zip(places, sums, strict=True):
                place.store(x.cast(FLOAT32).intrinsic("fmuladd", step, place.load(lanes) * shrinkage))

        zeros = code.constant(0, INT32, lanes)
        with code.when(count < BLOCK):
            for first, places in self._groups_of_columns():
                with code.loop(0, count, 2, [zeros] * len(places)) as loop:
                    loop.carried = _add_step(loop.carried, *operands(loop.index, first, len(places), 1))
                add(places, loop.carried)
        with code.when(~(count < BLOCK)):
            with code.loop(0, THIRD, 2, [zeros]) as own:
                thirds = (each.rows.cast(INT32).load(lanes) for each in operands(own.index, 0, 0, 2))
                own.carried = [add_pair_products(own.carried[0], *thirds)]
            products = Matrix.of(attention.value_products, cursor).starting_at(begin.apply("divide", BLOCK), 0)
            for first, places in self._groups_of_columns():
                here = products.starting_at(0, first)
                sums = _without(own.carried[0], [here.at(0, column) for column in range(len(places))])
                with code.loop(0, THIRD, 2, sums) as loop:
                    loop.carried = _add_three_steps(loop.carried, *operands(loop.index, first, len(places), 3))
                add(places, loop.carried)
        return total

    def _round_weights(self, value_steps: Pointer, count: Value, top: Value, total: Value) -> tuple[Value, Value]:
        """Replace each two scores by a pair of weights. Returns the total with their powers, and their step."""
        code, lanes = self.code, self.lanes
        self._scores.moved(count * lanes).store(self.zeros.like(-math.inf))
        with code.loop(0, count, 2, [total, total.like(_LEAST_SQUARES)]) as loop:
            place, (total, squares) = self._scores.moved(loop.index * lanes), loop.carried
            powers = rough_softmax_power(place.load(2 * lanes) - join([top, top])).parts(lanes)
            second = minimum(loop.index + 1, count - 1)  # past an odd count, a step could be NaN
            a, b = (x * value_steps.moved(key).load(1) for x, key in zip(powers, (loop.index, second), strict=True))
            place.store(join([a, b]))
            loop.carried = [total + (powers[0] + powers[1]), squares + a.intrinsic("fmuladd", a, b * b)]
        total, step = loop.carried[0], loop.carried[1].intrinsic("sqrt") * (1 / WEIGHT_NORM)
        scale = step.like(1).apply("divide", step)
        with code.loop(0, count, 2) as loop:
            place = self._scores.moved(loop.index * lanes)
            place.store(as_pairs(place.load(lanes), place.moved(lanes).load(lanes), scale))
        return total, step


def _without_gain(score: Expr) -> tuple[float, Expr]:
    """Split off a constant that multiplies the product, so that the queries' steps can include it."""
    match [expr for expr in walk(score) if any(isinstance(arg, Accumulator) for arg in expr.args)]:
        case [Call(function="multiply", args=(Accumulator() as product, Constant() as gain)) as scaled]:
            return float(gain.value), transform(score, lambda expr: product if expr is scaled else expr)
    return 1, score


class _Step(NamedTuple):
    """A vector with a pair of words for each row, and the pair that multiplies it for each of the sums."""

    rows: Pointer
    factors: list[Pointer]

    def load(self, lanes: int) -> tuple[Value, Iterator[Value]]:
        return self.rows.cast(INT32).load(lanes), (x.cast(INT32).load(1).spread(lanes) for x in self.factors)


def _without(of_rows: Value, of_factors: Sequence[Pointer]) -> list[Value]:
    """The initial values of factored sums: minus both operands' sums of x₀·x₁."""
    negated = 0 - of_rows
    return [negated - place.load(1) for place in of_factors]


def _add_step(sums: Sequence[Value], step: _Step) -> list[Value]:
    rows, factors = step.load(sums[0].lanes)
    return [add_pair_products(total, rows, factor) for total, factor in zip(sums, factors, strict=True)]


def _add_three_steps(sums: Sequence[Value], first: _Step, second: _Step, last: _Step) -> list[Value]:
    def plus(a: Value, b: Value) -> Value:
        return (a.bitcast(INT16) + b.bitcast(INT16)).bitcast(INT32)

    (x0, firsts), (x1, seconds) = (step.load(sums[0].lanes) for step in (first, second))
    terms = zip(sums, firsts, seconds, strict=True)
    return _add_step([add_pair_products(total, plus(x0, w1), plus(x1, w0)) for total, w0, w1 in terms], last)
