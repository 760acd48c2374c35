"""Activation functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph import Node, ops
from ..elementwise import (
    Recipe,
    elementwise,
    hold_between,
    rounded_once,
    simply,
    with_sign,
)
from ..expr import Expr, call, clamp, select
from ..fixed_point import rounding_shift_right
from ..lookup_tables import logistic_int16, tanh_int16, through_table
from ..quantization import centered, fixed_point, rescale, saturate, stored_range


def _same_real(node: Node[Any], x: Expr) -> Expr:
    """The input rescaled to the output's scale, without the zero point."""
    steps, ratio = centered(x, node.inputs[0]), node.inputs[0].scale / node.output.scale
    return steps if ratio == 1 else rescale(steps, ratio)


def quantized_clamp(node: Node[ops.Clamp], x: Expr) -> Expr:
    output = node.output
    if output.quantization != node.inputs[0].quantization:
        x = _same_real(node, x) + output.zero_point
    return hold_between(x, *stored_range(output, node.op.low, node.op.high)).cast(output.dtype)


def quantized_leaky_relu(node: Node[ops.LeakyRelu], x: Expr) -> Expr:
    (source,), output = node.inputs, node.output
    steps = centered(x, source)
    leaked = rescale(steps, source.scale * abs(node.op.alpha) / output.scale)
    return saturate(select(steps < 0, -leaked if node.op.alpha < 0 else leaked, _same_real(node, x)), output)


def quantized_prelu(node: Node[ops.Prelu], x: Expr, alpha: Expr) -> Expr:
    (source, slopes), output = node.inputs, node.output
    steps = centered(x, source)
    leaked = rescale(steps * centered(alpha, slopes), source.scale * slopes.scale / output.scale)
    return saturate(select(steps < 0, leaked, _same_real(node, x)), output)


def _exp_minus_one(x: Expr) -> Expr:
    """exp(x) - 1 for negative x, in a form that does not cancel near 0."""
    tangent = call("tanh", x * 0.5)
    return (tangent + tangent) / (1 - tangent)


def elu(node: Node[ops.Elu], x: Expr) -> Expr:
    return select(x < 0, rounded_once(_exp_minus_one, x), x)


def _gelu_cubic(x: Expr) -> Expr:
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)


def gelu(node: Node[ops.Gelu], x: Expr) -> Expr:
    """The approximation uses logistic(2z) for (1 + tanh(z)) / 2, which would cancel for a large negative x."""
    if not node.op.approximate:
        return stepwise_gelu(node, x)
    gain = 2 * math.sqrt(2 / math.pi)
    return x * call("logistic", x * call("multiply_add", x * x, gain * 0.044715, gain))


def stepwise_gelu(node: Node[ops.Gelu], x: Expr) -> Expr:
    """GELU with the same roundings as TFLite uses to fill its tables."""
    if node.op.approximate:
        return 0.5 * x * (1 + tanh(node, _gelu_cubic(x)))
    return 0.5 * x * rounded_once(lambda z: 1 + call("erf", z), x * math.sqrt(0.5))


def quantized_hard_swish(node: Node[ops.HardSwish], x: Expr) -> Expr:
    """In 16-bit fixed point: x times a gate, which is x / 3 clamped to [-1, 1] and then mapped to [0, 1]."""
    (source,), output = node.inputs, node.output
    fine = centered(x, source) << 7
    multiplier, shift = _short_multiplier(source.scale / 128 / (3 / 32768))
    gate = _short_product(_short(fine << min(max(shift - 1, 0), 15)), multiplier)
    gate = _short(gate << 1) if shift > 0 else rounding_shift_right(gate, -shift)
    multiplier, shift = _short_multiplier(source.scale / 128 / output.scale)
    product = ((gate + 2**15) >> 1) * _short_product(fine, multiplier)
    return saturate(rounding_shift_right(with_sign(abs(product) >> 15, product), -shift), output)


def _short(x: Expr) -> Expr:
    return clamp(x, -(2**15), 2**15 - 1)


def _short_product(x: Expr, multiplier: int) -> Expr:
    return (x * multiplier + 2**14) >> 15


def _short_multiplier(scale: float) -> tuple[int, int]:
    multiplier, shift = map(int, fixed_point(np.float32(scale)))
    return min((multiplier + 2**15) >> 16, 2**15 - 1), shift


def stepwise_logistic(node: Node[ops.Logistic], x: Expr) -> Expr:
    """The logistic function with the same roundings as TFLite uses to fill its tables."""
    return 1 / (1 + rounded_once(functools.partial(call, "exp"), -x))


def tanh(node: Node[Any], x: Expr) -> Expr:
    return rounded_once(functools.partial(call, "tanh"), x)


def sigmoidal(real: Recipe, int16: Callable[[Expr, float], Expr]) -> Recipe:
    """The quantised recipe of Logistic or Tanh: the `int16` function for int16, and otherwise a table of `real`."""
    return lambda node, x: int16(x, node.inputs[0].scale) if x.dtype == np.int16 else through_table(real)(node, x)


elementwise(ops.Clamp, lambda node, x: hold_between(x, node.op.low, node.op.high), quantized_clamp)
elementwise(ops.LeakyRelu, lambda node, x: select(x > 0, x, x * node.op.alpha), quantized_leaky_relu)
elementwise(ops.Prelu, simply(lambda x, alpha: select(x < 0, x * alpha, x)), quantized_prelu)
elementwise(ops.Elu, elu, through_table(elu))
elementwise(ops.Gelu, gelu, through_table(stepwise_gelu))
elementwise(ops.HardSwish, simply(lambda x: x * clamp(x + 3, 0, 6) * (1 / 6)), quantized_hard_swish)
elementwise(ops.Logistic, simply("logistic"), sigmoidal(stepwise_logistic, logistic_int16))
elementwise(ops.Tanh, tanh, sigmoidal(tanh, tanh_int16))
