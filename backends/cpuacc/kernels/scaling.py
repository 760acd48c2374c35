"""The ways to `rescale` a sum, per channel. Each has its tables, which a kernel packs and gives back to `apply`.

With h = (x m + 2^30) >> 31 and a right shift s, TFLite's second rounding is (h + 2^(s-1) - [h < 0]) >> s.
Both together are (x m + 2^30 + 2^(30+s) - 2^31 [x < 0]) >> (31 + s).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from delegate.graph import Array

from ..codegen.instructions import (
    as_multipliers,
    halves,
    product_lanes,
    rescale_neon,
    round_to_int32,
    widening_products,
)
from ..codegen.routines import routine
from ..codegen.vector import FLOAT32, INT64, Value, select
from ..target import Target

_EXACT_SUMS = 2**23


@dataclass(frozen=True)
class Scaling:
    """In integers: the high half of the 64-bit sum, shifted by s - 1. Where s is 0, x is doubled instead."""

    multiplier: Array
    shift: Array
    signed: bool
    """False if negative results are clamped away, so that their rounding does not matter."""

    def tables(self, target: Target, blocked: Callable[[Array], Array]) -> list[Array]:
        """int32 arrays [..., registers, lanes] for `apply`. `blocked` lays out a per-channel array in that way."""
        multiplier, shift = (blocked(array).astype(np.int64) for array in (self.multiplier, self.shift))
        right = np.maximum(-shift, 0)
        if target.is_arm:
            left = [shift + right] if (self.shift > 0).any() else []
            return [table.astype(np.int32) for table in (multiplier, -right, *left)]
        addend = np.where(right > 0, 2**30 + (1 << (30 + right)), 2**31)
        pair = [list(lanes) for lanes in product_lanes(target, multiplier.shape[-1])]

        def wide(values: Array) -> list[Array]:
            return [np.ascontiguousarray(values[..., lanes]).view(np.int32) for lanes in pair]

        tables = [*(as_multipliers(target, multiplier[..., lanes]) for lanes in pair), *wide(addend)]
        tables.append(np.maximum(right - 1, 0).astype(np.int32))
        if self._raises:
            tables.append(np.where(right > 0, 0, shift + 1).astype(np.int32))
        if self._raises and self.signed:
            tables += wide(addend - 2**31 * (right > 0))
        return tables

    def apply(self, sums: Value, tables: Sequence[Value]) -> Value:
        if sums.code.target.is_arm:
            raised = sums << tables[2] if tables[2:] else sums
            return rescale_neon(raised, tables[0], tables[1], self.signed, may_not_shift=self._raises)
        return _scale(sums, self.signed, *tables)

    def apply_to_all(self, sums: Sequence[Value], tables: Sequence[Value]) -> list[Value]:
        """For registers of the same channels."""
        return [self.apply(x, tables) for x in sums]

    @property
    def _raises(self) -> bool:
        return bool((self.shift >= 0).any())


@routine
def _scale(x: Value, signed: bool, *tables: Value) -> Value:
    """The tables are two of multipliers, two of addends and the shift; then the raise, and addends for negatives."""
    addends = [table.bitcast(INT64) for table in tables[2:4]]
    negative = [table.bitcast(INT64) for table in tables[6:]] or [addend - 2**31 for addend in addends]
    products = widening_products(x << tables[5] if tables[5:] else x, (tables[0], tables[1]))
    a, b = (
        product + (select(product < 0, below, above) if signed else above)
        for product, above, below in zip(products, addends, negative, strict=True)
    )
    return halves((a, b), high=True) >> tables[4]


class ApproximateScaling(Scaling):
    def tables(self, target: Target, blocked: Callable[[Array], Array]) -> list[Array]:
        return [blocked(np.ldexp(self.multiplier, self.shift - 31).astype(np.float32).view(np.int32))]

    def apply(self, sums: Value, tables: Sequence[Value]) -> Value:
        return round_to_int32(sums.cast(FLOAT32) * tables[0].bitcast(FLOAT32))


@dataclass(frozen=True)
class FloatScaling(Scaling):
    """floor(x a + b) in two fused multiply-adds that round down, which is exact and takes half the instructions.

    The factor is split into a multiple of 2^-23 and a rest. For sums within 2^23, x rest + b is within 2, so it is
    rounded to a grid on which x times the first part lies too, and that cannot change the floor of their sum.
    """

    terms: Sequence[Array]
    """float32: both parts of a, b, and b for negative sums."""

    @classmethod
    def of(cls, plain: Scaling, limit: float, extremes: Callable[[], Array]) -> FloatScaling | None:
        """None if it would not be exact. Results beyond `limit` are clamped; `extremes` are those of the sums."""
        factor = np.ldexp(plain.multiplier.astype(np.float64), plain.shift - 31)
        first_part = np.floor(factor * _EXACT_SUMS) / _EXACT_SUMS
        nudge = np.where(plain.shift < 0, np.ldexp(0.5, plain.shift), 0)
        terms = np.stack(np.broadcast_arrays(first_part, factor - first_part, 0.5 + nudge, 0.5 - nudge))
        are_floats = (terms.astype(np.float32) == terms).all(0)
        if not (are_floats & (factor * _EXACT_SUMS > limit + 1)).all():
            ends = extremes()
            # A dead channel has a tiny factor and a huge bias, and always gives the same.
            least, most = (
                np.floor(end * factor + 0.5 + side * (nudge + 2**-20)) for end, side in zip(ends, (-1, 1), strict=True)
            )
            is_dead = (least == most) & (abs(least) < _EXACT_SUMS)
            in_range = (abs(ends).max(0) <= _EXACT_SUMS) | (factor * _EXACT_SUMS > limit + 1)
            if not (is_dead | are_floats & in_range).all():
                return None
            terms = np.stack(
                [np.where(is_dead, dead, term) for dead, term in zip((0, 0, least, least), terms, strict=True)]
            )
        return cls(plain.multiplier, plain.shift, plain.signed, list(terms.astype(np.float32)))

    def tables(self, target: Target, blocked: Callable[[Array], Array]) -> list[Array]:
        return [blocked(term.view(np.int32)) for term in self.terms[: 3 + self.signed]]

    def apply(self, sums: Value, tables: Sequence[Value]) -> Value:
        return _scale_floats(sums, *tables)


@routine
def _scale_floats(sums: Value, *tables: Value) -> Value:
    first_part, rest, addend, *negative = (table.bitcast(FLOAT32) for table in tables)
    x, addend = sums.cast(FLOAT32), select(sums < 0, negative[0], addend) if negative else addend
    return round_to_int32(x.intrinsic("fma", first_part, x.intrinsic("fma", rest, addend)))
