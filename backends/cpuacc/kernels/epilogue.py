"""What happens to a tile of sums between the last product and the store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from delegate.graph import Array
from delegate.lowering import Accumulator, Expr, Load, View, transform, walk

from ..codegen.instructions import (
    as_multipliers,
    halves,
    product_lanes,
    rescale_neon,
    round_to_int32,
    widening_products,
)
from ..codegen.routines import routine
from ..codegen.vector import FLOAT32, INT32, INT64, Code, Value, join, select
from ..expressions.recognizers import bound_of, is_call, without_offset
from ..target import Target
from .evaluator import Evaluator, Formula
from .loop_nest import Axis, Cursor, move

_UNROLLED_INSTRUCTIONS = 700  # past this, a tile's epilogue is a loop over its pixels


@dataclass(frozen=True)
class Scaling:
    """`rescale` of a sum, per channel, in one multiplication and one shift.

    With h = (x m + 2^30) >> 31 and a right shift s, TFLite's second rounding is (h + 2^(s-1) - [h < 0]) >> s.
    Both together are (x m + 2^30 + 2^(30+s) - 2^31 [x < 0]) >> (31 + s), which is the high half of that 64-bit
    sum shifted by s - 1. Where s is 0, doubling x first makes it the high half itself.
    """

    multiplier: Array
    shift: Array
    signed: bool
    """False if negative results are clamped away, so that their rounding does not matter."""
    approximate: bool

    def tables(self, target: Target, blocked: Callable[[Array], Array]) -> list[Array]:
        """int32 arrays [..., registers, lanes] for `apply`. `blocked` lays out a per-channel array in that way."""
        multiplier, shift = (blocked(array).astype(np.int64) for array in (self.multiplier, self.shift))
        if self.approximate:
            return [np.ldexp(multiplier, shift - 31).astype(np.float32).view(np.int32)]
        right = np.maximum(-shift, 0)
        if target.is_arm:
            return [table.astype(np.int32) for table in (multiplier, -right, *[shift + right] * self._raises)]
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
        if self.approximate:
            return round_to_int32(sums.cast(FLOAT32) * tables[0].bitcast(FLOAT32))
        if sums.code.target.is_arm:
            return rescale_neon(sums << tables[2] if tables[2:] else sums, tables[0], tables[1], self.signed)
        return _scale(sums, self.signed, *tables)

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


class Epilogue:
    """Splits an epilogue into the terms that a sum can start from, its scaling, and the rest.

    `per_channel` gives a view's values by channel, or None if it is not constant or varies by pixel too.
    `bound` is the greatest size that the sum of products can have, per channel. With `pixel_terms`, the kernel
    also starts its sums from values that are the same for all channels of a pixel.
    """

    def __init__(
        self,
        output: View,
        value: Expr,
        target: Target,
        per_channel: Callable[[View], Array | None],
        bound: Callable[[], Array],
        approximate: bool,
        pixel_terms: bool = False,
    ) -> None:
        order = list(walk(value))
        uses = Counter(arg for expr in order for arg in expr.args)
        user = {arg: expr for expr in order for arg in expr.args if uses[arg] == 1}
        head: Expr = next(expr for expr in order if isinstance(expr, Accumulator))
        self.output = output
        self.bias: Array = np.zeros(1, head.dtype)
        self.pixel_terms: list[View] = []
        self.scaling: Scaling | None = None

        while head in user and is_call(user[head], "add"):
            (term,) = (arg for arg in user[head].args if arg is not head)
            if not isinstance(term, Load) or term.args:
                break
            if (values := per_channel(term.view)) is not None:
                self.bias = self.bias + values
            elif pixel_terms and head.dtype == INT32 and term.view.strides[-1] == 0:
                self.pixel_terms.append(term.view)
            else:
                break
            head = user[head]

        if head in user and is_call(user[head], "rescale") and user[head].args[0] is head:
            factors = [per_channel(x.view) if isinstance(x, Load) and not x.args else None for x in user[head].args[1:]]
            multiplier, shift = factors
            if multiplier is not None and shift is not None and self._fits(shift, bound):
                head = user[head]
                self.scaling = Scaling(multiplier, shift, not _clamps_negatives(head, user), approximate)

        accumulator = Accumulator(head.dtype)
        self.formula = Formula(transform(value, lambda expr: accumulator if expr is head else expr), target)
        self.views = [output, *self.pixel_terms, *self.formula.views]
        self.instructions = self.formula.instructions + (8 if self.scaling else 0)

    def _fits(self, shift: Array, bound: Callable[[], Array]) -> bool:
        """Whether the sums survive the shift to the left that `Scaling` gives some of them."""
        if (shift < 0).all():
            return True
        size = (bound() + np.abs(self.bias.astype(np.float64))) * 2.0 ** (shift + 1)
        return not self.pixel_terms and bool(((shift < 0) | (size < 2**31)).all())

    def finish(
        self, code: Code, sums: Sequence[Value], cursor: Cursor, pixels: Axis, channels: Axis, count: int
    ) -> None:
        """Compute and store `count` channels of consecutive pixels, from one vector of scaled sums for each."""
        cursor = {view: cursor[view] for view in self.views}
        lanes = sums[0].lanes
        registers = -(-lanes // code.target.lanes)
        rolled = len(sums) * registers * self.formula.instructions > _UNROLLED_INSTRUCTIONS
        if len(sums) > 1 and (rolled or self.formula.lanewise_steps(channels) or channels.stride(self.output) > 1):
            spill = code.scratch(sums[0].dtype, len(sums) * lanes)
            for pixel, total in enumerate(sums):
                spill.moved(pixel * lanes).store(total)
            with code.loop(0, len(sums)) as loop:
                evaluator = Evaluator(code, [move(cursor, pixels, loop.index, fixed=True)], channels, count)
                evaluator.store(self.output, evaluator.run(self.formula, spill.moved(loop.index * lanes).load(lanes)))
            return
        together = self.pixels_together(lanes, code.target)
        for first in range(0, len(sums), together):
            group = sums[first : first + together]
            cursors = [move(cursor, pixels, first + index, fixed=True) for index in range(len(group))]
            evaluator = Evaluator(code, cursors, channels, count)
            evaluator.store(self.output, evaluator.run(self.formula, join(group)))

    def pixels_together(self, lanes: int, target: Target) -> int:
        """Narrow pixels share a vector, so that they fill a register of the output's type."""
        return max((target.vector_bytes if self.formula.has_bytes else target.lanes) // lanes, 1)


def _clamps_negatives(scaled: Expr, user: dict[Expr, Expr]) -> bool:
    """Whether all that happens to a value is max(value + zero point, at least the zero point)."""
    inner, zero_point = without_offset(user[scaled]) if scaled in user else (scaled, 0)
    shifted = user[scaled] if inner is scaled and scaled in user else scaled
    lower = bound_of(user[shifted], "maximum") if shifted in user else None
    return lower is not None and lower[1] >= (zero_point if shifted is not scaled else 0)
