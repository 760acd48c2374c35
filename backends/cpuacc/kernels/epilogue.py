"""What happens to a tile of sums between the last product and the store."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from delegate.graph import Array
from delegate.lowering import Accumulator, Expr, Load, View, transform, walk

from ..codegen.instructions import rounding_down, rounding_to_nearest
from ..codegen.vector import FLOAT16, INT32, Code, Value, join
from ..expressions.recognizers import bound_of, is_call, without_offset
from ..target import Target
from .evaluator import Evaluator, Formula
from .loop_nest import Axis, Cursor, move, spans
from .offset_scaling import LEAST_LIKELY_SHIFT, OffsetScaling
from .scaling import ApproximateScaling, FloatScaling, Scaling

_UNROLLED_INSTRUCTIONS = 700  # past this, a tile's epilogue is a loop over its pixels
_LONG_FORMULA = 20  # instructions; a core does not look far enough ahead to overlap such formulas by itself


class Epilogue:
    """Splits an epilogue into the terms that a sum can start from, its scaling, and the rest.

    `per_channel` gives a view's values by channel, or None if it is not constant or varies by pixel too.
    `bound` is the greatest size that the sum of products can have, per channel. With `pixel_terms`, the kernel
    also starts its sums from values that are the same for all channels of a pixel. With `in_float16`, the
    kernel's sums have that type, where the primitive's are float32.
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
        in_float16: bool = False,
    ) -> None:
        order = list(walk(value))
        uses = Counter(arg for expr in order for arg in expr.args)
        user = {arg: expr for expr in order for arg in expr.args if uses[arg] == 1}
        head: Expr = next(expr for expr in order if isinstance(expr, Accumulator))
        self.output = output
        self.bias: Array = np.zeros(1, head.dtype)
        self.pixel_terms: list[View] = []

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

        scaling, low, high = None, -np.inf, np.inf
        if head in user and is_call(user[head], "rescale") and user[head].args[0] is head:
            factors = [per_channel(x.view) if isinstance(x, Load) and not x.args else None for x in user[head].args[1:]]
            multiplier, shift = factors
            if multiplier is not None and shift is not None:  # a dead channel gives 0, however large its bias
                shift = np.where(multiplier == 0, -1, shift)
            wraps_alike = target.is_arm and not approximate  # it shifts to the left just as the reference does
            if multiplier is not None and shift is not None and (wraps_alike or self._fits(shift, bound)):
                head = user[head]
                low, high = _clamp_of(head, user)
                scaling = (ApproximateScaling if approximate else Scaling)(multiplier, shift, signed=low < 0)

        accumulator = Accumulator(FLOAT16 if in_float16 else head.dtype).cast(head.dtype)
        if in_float16:
            with np.errstate(over="ignore"):  # the results are then beyond float16 too
                self.bias = self.bias.astype(FLOAT16)
        self.formula = Formula(transform(value, lambda expr: accumulator if expr is head else expr), target)
        self.views = [output, *self.pixel_terms, *self.formula.views]
        extremes = functools.cache(lambda: self._extremes(bound))  # it reads all the weights
        self.scaling = scaling and self._fastest(scaling, low, high, extremes, target)
        self.instructions = self.formula.instructions + (8 if scaling else 0)

    def _fastest(
        self, plain: Scaling, low: float, high: float, extremes: Callable[[], Array], target: Target
    ) -> Scaling:
        """Of the scalings that give the same results. It adapts the bias and the formula to the one that it returns."""
        formula, offset = self.formula, None
        if target.has_fma and 0 < high - low < 256 and plain.shift.max() >= LEAST_LIKELY_SHIFT:
            offset = OffsetScaling.of(plain, range(int(low), int(high) + 1), extremes(), formula.zero_point)
        if target.has_sdot or (offset and target.is_arm):  # there, saturating costs more
            factor = np.ldexp(plain.multiplier.astype(np.float64), plain.shift - 31)
            formula.has_short_sums = bool((abs(extremes()).max(0) < (2**15 - 300) / np.maximum(factor, 2**-40)).all())
        if offset:
            self.bias = self.bias + offset.start
            formula.omit_zero_point()
            return offset
        if type(plain) is Scaling and target.has_fma and not target.is_arm and not formula.has_floats:
            return FloatScaling.of(plain, max(-low, high), extremes) or plain
        return plain

    def rounding(self, code: Code) -> contextlib.AbstractContextManager[None]:
        """To go around a kernel's loops."""
        if isinstance(self.scaling, OffsetScaling):
            return rounding_to_nearest(code)
        return rounding_down(code) if isinstance(self.scaling, FloatScaling) else contextlib.nullcontext()

    def _extremes(self, bound: Callable[[], Array]) -> Array:
        size = np.inf if self.pixel_terms else bound().astype(np.float64)
        least, most = self.bias - size, self.bias + size
        may_wrap = (least < -(2**31)) | (most >= 2**31)  # as it does in the reference, where a bias is saturated
        return np.stack([np.where(may_wrap, -(2**31), least), np.where(may_wrap, 2**31 - 1, most)])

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
        is_lanewise = self.formula.lanewise_steps(channels) or channels.stride(self.output) > 1
        if len(sums) > 1 and (rolled or is_lanewise):
            spill = code.scratch(sums[0].dtype, len(sums) * lanes)
            for pixel, total in enumerate(sums):
                spill.moved(pixel * lanes).store(total)
            # Arm's cores look least far ahead.
            together = self.pixels_together(lanes, code.target) if code.target.is_arm and not is_lanewise else 1
            for first, stop, size in spans(len(sums), together):
                with code.loop(first, stop, size) as loop:
                    at = move(cursor, pixels, loop.index, fixed=True)
                    cursors = [move(at, pixels, index, fixed=True) for index in range(size)]
                    evaluator, first_sum = Evaluator(code, cursors, channels, count), spill.moved(loop.index * lanes)
                    evaluator.store(self.output, evaluator.run(self.formula, first_sum.load(size * lanes)))
            return
        together = self.pixels_together(lanes, code.target)
        for first in range(0, len(sums), together):
            group = sums[first : first + together]
            cursors = [move(cursor, pixels, first + index, fixed=True) for index in range(len(group))]
            evaluator = Evaluator(code, cursors, channels, count)
            evaluator.store(self.output, evaluator.run(self.formula, join(group)))

    def pixels_together(self, lanes: int, target: Target) -> int:
        """Pixels share a vector, to fill a register of the output's type or to hide a long formula's latency."""
        registers = 4 if self.formula.has_bytes else 8 if self.formula.instructions > _LONG_FORMULA else 1
        return max(registers * target.lanes // lanes, 1)


def _clamp_of(scaled: Expr, user: dict[Expr, Expr]) -> tuple[float, float]:
    """The range beyond which a value does not matter, as it only gets a zero point and is clamped."""
    inner, zero_point = without_offset(user[scaled]) if scaled in user else (scaled, 0)
    shifted, zero_point = (user[scaled], zero_point) if inner is scaled and scaled in user else (scaled, 0)
    lower = bound_of(user[shifted], "maximum") if shifted in user else None
    upper = bound_of(user[user[shifted]], "minimum") if lower and user[shifted] in user else None
    return lower[1] - zero_point if lower else -np.inf, upper[1] - zero_point if upper else np.inf
