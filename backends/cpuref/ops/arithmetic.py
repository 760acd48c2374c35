"""Elementwise arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from delegate.graph import Array, Node, ops
from delegate.graph.ops.arithmetic import Additive, Clamped, operand_shifts

from ..elementwise import clamp, demand, elementwise, simply, widen
from ..fixed_point import leading_zeros, reciprocal_of_one_plus
from ..quantization import (
    centered,
    doubling_high_multiply,
    quantize_multiplier,
    rescale,
    rounding_shift_right,
    saturate,
)
from ..table import Reference

_ZERO_DIVISOR = "division by zero"


def clamped(function: Callable[[Array, Array], Any]) -> Reference:
    """Fold the inputs from left to right, and apply the fused activation."""

    def evaluate(node: Node[Clamped], first: Array, *rest: Array) -> Array:
        dtype, result = node.output.dtype, first
        for operand in rest:
            result = np.asarray(function(widen(result.astype(dtype)), operand))
        return result if dtype.kind == "c" else clamp(result, *node.op.bounds(dtype))

    return evaluate


def _on_common_scale(node: Node[Any], values: tuple[Array, ...], headroom: int) -> tuple[Array, Array, float]:
    """Both operands, shifted left by `headroom` bits and rescaled to twice the larger scale; and their new scale."""
    common = 2 * max(tensor.scale for tensor in node.inputs)
    a, b = (rescale(centered(x, t) << headroom, t.scale / common) for x, t in zip(values, node.inputs, strict=True))
    return a, b, common / 2**headroom


def quantized_sum(node: Node[Additive], *values: Array) -> Array:
    output, sign = node.output, -1 if isinstance(node.op, ops.Sub) else 1
    if node.op.round_operands:
        operands = zip(values, node.inputs, operand_shifts(node.inputs, output.scale), strict=True)
        a, b = (rounding_shift_right(centered(x, tensor), shift) for x, tensor, shift in operands)
        return saturate(a + sign * b, output, node.op.activation)
    a, b, scale = _on_common_scale(node, values, 15 if output.dtype == np.int16 else 20)
    return saturate(rescale(a + sign * b, scale / output.scale), output, node.op.activation)


def quantized_squared_difference(node: Node[ops.SquaredDifference], *values: Array) -> Array:
    a, b, scale = _on_common_scale(node, values, 7)
    return saturate(rescale((a - b) ** 2, scale * scale / node.output.scale), node.output)


def quantized_product(node: Node[ops.Mul], a: Array, b: Array) -> Array:
    (left, right), output = node.inputs, node.output
    product = centered(a, left) * centered(b, right)
    return saturate(rescale(product, left.scale * right.scale / output.scale), output, node.op.activation)


def quantized_quotient(node: Node[ops.Div], a: Array, b: Array) -> Array:
    (left, right), output = node.inputs, node.output
    a, b = centered(a, left), centered(b, right)
    demand(b, _ZERO_DIVISOR)
    a, b = a * np.sign(b), np.abs(b)
    inverse, inverse_shift = reciprocal_of_one_plus((b << leading_zeros(b)) - 2**31), leading_zeros(b) - 31
    headroom = leading_zeros(np.where(a < 0, ~a, a)) - 1
    multiplier, shift = quantize_multiplier(left.scale / (right.scale * output.scale))
    quotient = doubling_high_multiply(doubling_high_multiply(a << headroom, inverse), multiplier)
    # TFLite does not keep this shift count within [0, 31]. Outside that range, reproduce what x86's shifts do.
    count = (headroom - inverse_shift - shift) % 64
    steps = np.where(count < 32, rounding_shift_right(quotient, count % 32), (quotient >> count % 32) + (quotient >= 0))
    return saturate(steps, output, node.op.activation)


def divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - remainder(a, b)) // b


def quotient(node: Node[ops.Div], a: Array, b: Array) -> Any:
    if a.dtype.kind == "i" and node.op.finite:  # so that the smallest integer divided by -1 gives the largest
        a = np.where(b == -1, np.maximum(a, -np.iinfo(a.dtype).max), a).astype(a.dtype)
    return clamped(divide)(node, a, b)


def floor_divide(a: Array, b: Array) -> Any:
    demand(b, _ZERO_DIVISOR)
    return np.floor(a.astype(np.float64) / b) if a.dtype.kind == "f" else a // b


def remainder(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.fmod(a, b)
    demand(b, _ZERO_DIVISOR)
    return np.fmod(a, np.where(b == -1, -b, b))  # dividing the smallest integer by -1 would trap


def floor_modulus(a: Array, b: Array) -> Any:
    left = remainder(a, b)
    return np.where((left != 0) & ((left < 0) != (b < 0)), left + b, left)


def power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind != "f":
        demand(exponent >= 0, "an integer cannot be raised to a negative power")
        return np.power(base, exponent)
    return np.float_power(base, exponent).astype(base.dtype)


elementwise(ops.Add, clamped(np.add), quantized_sum)
elementwise(ops.Sub, clamped(np.subtract), quantized_sum)
elementwise(ops.Mul, clamped(np.multiply), quantized_product)
elementwise(ops.Div, quotient, quantized_quotient)
elementwise(ops.Pow, clamped(power))
elementwise(ops.FloorDiv, simply(floor_divide))
elementwise(ops.FloorMod, simply(floor_modulus))
elementwise(ops.Remainder, simply(remainder))
elementwise(ops.Atan2, simply(np.arctan2))
elementwise(ops.SquaredDifference, simply(lambda a, b: np.square(a - b)), quantized_squared_difference)
elementwise(ops.Maximum, lambda node, *values: functools.reduce(lambda a, b: np.where(a > b, a, b), values))
elementwise(ops.Minimum, lambda node, *values: functools.reduce(lambda a, b: np.where(a < b, a, b), values))
