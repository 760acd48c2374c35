"""Ops that scale each element by a statistic of its row."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...graph import Array, Node, ops
from ..builder import Builder, constant, lookup, lowers
from ..evaluate import evaluate
from ..expr import Expr, Load, call, clamp, maximum, minimum, select
from ..fixed_point import (
    exp_of_negative,
    interpolated,
    inverse_sqrt,
    log_of_q12,
    reciprocal_of_one_plus,
    rounding_shift_right,
    times,
)
from ..primitives import Reduction
from ..quantization import centered, fixed_point, rescale, saturate


class _Rows:
    """The rows of a node's input, along its op's axis, or else the last."""

    def __init__(self, builder: Builder, node: Node[Any]) -> None:
        self._builder, self._shape, self._axis = builder, node.inputs[0].shape, getattr(node.op, "axis", -1)
        self.x = builder.load(node.inputs[0])

    def reduce(self, kind: Reduction, body: Expr) -> Expr:
        return Load(self._builder.reduce(kind, body, self._shape, [self._axis]))

    def bounded_sum(self, terms: Expr, largest_term: int) -> Expr:
        """The saturating sum of non-negative int32 terms."""
        if self._shape[self._axis] * largest_term < 2**31:
            return self.reduce("sum", terms)
        return minimum(self.reduce("sum", terms.cast(np.int64)), 2**31 - 1).cast(np.int32)

    def per_row(self, value: Expr) -> Expr:
        """Compute and store a value once for each row."""
        shape = list(self._shape)
        shape[self._axis] = 1
        return Load(self._builder.compute(shape, value))

    def per_element(self, value: Expr) -> Expr:
        """Compute and store a value once for each element, however often it is used."""
        return Load(self._builder.compute(self._shape, value))

    def below_maximum(self) -> Expr:
        """How far each integer lies below the greatest of its row."""
        return self.reduce("maximum", self.x).cast(np.int32) - self.x.cast(np.int32)


@lowers(ops.Softmax)
def softmax(builder: Builder, node: Node[ops.Softmax]) -> None:
    (x,), output, rows = node.inputs, node.output, _Rows(builder, node)
    if x.dtype.kind == "f":
        exponents = rows.x - rows.reduce("maximum", rows.x)
        powers = rows.per_element(call("exp", exponents if node.op.beta == 1 else exponents * node.op.beta))
        builder.define(output, powers * rows.per_row(1 / rows.reduce("sum", powers)))
        return
    if x.dtype == np.int16:
        steps = rescale(-rows.below_maximum(), node.op.table_steps(x))
        powers = rows.per_element(interpolated(np.exp, -10, 0, steps + 32767))
        total = rows.bounded_sum(powers, 2**15)
        zeros = call("leading_zeros", total)
        fraction = ((((total << (zeros - 1)) >> 13) + 1) >> 1) - 3 * 2**15
        product = powers * rows.per_row(interpolated(lambda t: 1 / (1 + t), 0, 1, fraction))
        shift = 31 - zeros
    else:
        powers = rows.per_element(lookup(_exponentials(node.op.beta * x.scale)[1], rows.below_maximum()))
        total = _sum_in_q12(rows, powers)
        zeros = call("leading_zeros", total)
        product = times(powers, rows.per_row(reciprocal_of_one_plus((total << zeros) & (2**31 - 1))))
        shift = 12 - zeros + 31 - 8 * output.dtype.itemsize
    # Nothing is negative, so rounding adds the last bit shifted out. A shift past 32 bits gives 0 even when clamped.
    builder.define(output, saturate(((product >> rows.per_row(minimum(shift - 1, 31))) + 1) >> 1, output))


@lowers(ops.LogSoftmax)
def log_softmax(builder: Builder, node: Node[ops.LogSoftmax]) -> None:
    (x,), output, rows = node.inputs, node.output, _Rows(builder, node)
    if x.dtype.kind == "f":
        shifted = rows.x - rows.reduce("maximum", rows.x)
        builder.define(output, shifted - rows.per_row(call("log", rows.reduce("sum", call("exp", shifted)))))
        return
    below, (exponents, powers) = rows.below_maximum(), _exponentials(x.scale)
    logarithm = rows.per_row(log_of_q12(_sum_in_q12(rows, lookup(powers, below))))
    # the output saturates at -16, so clamp to avoid an overflow
    exponent = lookup(np.maximum(exponents, -17 << 26), below)
    builder.define(output, saturate(rounding_shift_right(exponent - logarithm, 22), output))


@lowers(ops.L2Normalization)
def l2_normalization(builder: Builder, node: Node[ops.L2Normalization]) -> None:
    (x,), output, rows = node.inputs, node.output, _Rows(builder, node)
    if x.dtype.kind == "f":
        norm = call("sqrt", rows.reduce("sum", rows.x * rows.x))
        builder.define(output, rows.x / rows.per_row(maximum(node.op.epsilon, norm)))
        return
    values = centered(rows.x, x)
    multiplier, shift = inverse_sqrt(rows.bounded_sum(values * values, 255**2))
    values, shift = (values << 7, shift) if x.dtype == np.uint8 else (values, shift + 7)
    builder.define(output, saturate(call("rescale", values, rows.per_row(multiplier), rows.per_row(shift)), output))


@lowers(ops.RmsNormalization, ops.LayerNormalization)
def standardization(builder: Builder, node: Node[Any]) -> None:
    op, rows, count = node.op, _Rows(builder, node), node.output.shape[-1]
    x, is_centered = rows.x, isinstance(op, ops.LayerNormalization)
    if is_centered:
        x = x - rows.per_row(rows.reduce("sum", x) / count)
    limit, square_limit = (ops.Activation.NONE.bounds(x.dtype, finite)[1] for finite in (op.finite, op.finite_squares))
    mean_square = rows.reduce("sum", clamp(x * x, -np.inf, square_limit)) / count
    factor = rows.per_row(1 / call("sqrt", clamp(mean_square + op.epsilon, -np.inf, limit)))
    builder.define(node.output, clamp(x, -limit, limit) * factor if is_centered else clamp(x * factor, -limit, limit))


@lowers(ops.LocalResponseNormalization)
def local_response_normalization(builder: Builder, node: Node[ops.LocalResponseNormalization]) -> None:
    (x,), op = node.inputs, node.op
    channels, value = x.shape[-1], builder.load(x)
    before, after = min(op.before, channels), min(op.size - op.before, channels)
    paddings = [(0, 0)] * (x.rank - 1) + [(before, after)]
    squares = builder.pad(builder.compute(x.shape, value * value), paddings, constant(0, x.dtype))
    windows = squares.slice(-1, 0, channels).insert_axis(0, before + after, squares.strides[-1])
    total = Load(builder.reduce("sum", Load(windows), windows.shape, [0]).take(0, 0))
    builder.define(node.output, value * call("power", total * op.alpha + op.bias, -op.beta))


@functools.lru_cache(maxsize=256)
def _exponentials(scale: float) -> tuple[Array, Array]:
    """For each distance below the maximum: the exponent in Q5, and its power in Q0.

    An exponent that might overflow Q5 is replaced by -32, and its exponential by 0.
    """
    scale = min(scale * 2**26, 2**31 - 1)
    distances = constant(np.arange(256), np.int32)
    in_range = distances <= (31 << 26) >> int(fixed_point(scale)[1])
    exponents = select(in_range, rescale(-distances, scale), -(2**31))
    return evaluate(exponents), evaluate(select(in_range, exp_of_negative(exponents, 5), 0))


def _sum_in_q12(rows: _Rows, powers: Expr) -> Expr:
    return rows.bounded_sum(((powers >> 11) + 1) >> 1, 2**19)
