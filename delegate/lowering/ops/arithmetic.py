"""Elementwise arithmetic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph import Node, ops
from ...graph.ops.arithmetic import Additive, Clamped, operand_shifts
from ..builder import constant
from ..elementwise import (
    Recipe,
    complex_number,
    complex_parts,
    elementwise,
    hold_between,
    simply,
    with_sign,
)
from ..expr import Constant, Expr, Require, call, maximum, minimum, select
from ..fixed_point import ONE, reciprocal_of_one_plus, rounding_shift_right, times
from ..narrow_floats import narrow, widen
from ..quantization import centered, fixed_point, rescale, saturate

_ZERO_DIVISOR = "division by zero"
_MOST_FACTORS = 4  # beyond this exponent, repeated multiplication is less accurate than the power function


def _activated(node: Node[Clamped], x: Expr) -> Expr:
    return hold_between(x, *node.op.bounds(node.output.dtype))


def clamped(function: Callable[[Expr, Expr], Expr]) -> Recipe:
    """Fold the inputs from left to right, and apply the fused activation."""

    def recipe(node: Node[Clamped], result: Expr, *rest: Expr) -> Expr:
        dtype = node.output.dtype
        for position, operand in enumerate(rest):
            result = function(widen(narrow(result, dtype), dtype) if position else result, operand)
        return _activated(node, result)

    return recipe


def _on_common_scale(node: Node[Any], values: tuple[Expr, ...], headroom: int) -> tuple[Expr, Expr, float]:
    """Both operands, shifted left by `headroom` bits and rescaled to twice the larger scale; and their new scale."""
    common = 2 * max(tensor.scale for tensor in node.inputs)
    a, b = (rescale(centered(x, t) << headroom, t.scale / common) for x, t in zip(values, node.inputs, strict=True))
    return a, b, common / 2**headroom


def quantized_sum(node: Node[Additive], *values: Expr) -> Expr:
    output, combine = node.output, operator.sub if isinstance(node.op, ops.Sub) else operator.add
    if node.op.round_operands:
        operands = map(centered, values, node.inputs)
        steps = combine(*map(rounding_shift_right, operands, operand_shifts(node.inputs, output.scale)))
    else:
        a, b, scale = _on_common_scale(node, values, 15 if output.dtype == np.int16 else 20)
        steps = rescale(combine(a, b), scale / output.scale)
    return saturate(steps, output, node.op.activation)


def squared_difference(a: Expr, b: Expr) -> Expr:
    difference = a - b
    return difference * difference


def quantized_squared_difference(node: Node[ops.SquaredDifference], *values: Expr) -> Expr:
    a, b, scale = _on_common_scale(node, values, 7)
    return saturate(rescale(squared_difference(a, b), scale * scale / node.output.scale), node.output)


def product(node: Node[ops.Mul], a: Expr, b: Expr) -> Expr:
    if node.output.dtype.kind != "c":
        return _activated(node, a * b)
    (a_real, a_imaginary), (b_real, b_imaginary) = complex_parts(a), complex_parts(b)
    return complex_number(a_real * b_real - a_imaginary * b_imaginary, a_real * b_imaginary + a_imaginary * b_real)


def quantized_product(node: Node[ops.Mul], a: Expr, b: Expr) -> Expr:
    (left, right), output = node.inputs, node.output
    scale = left.scale * right.scale / output.scale
    return saturate(rescale(centered(a, left) * centered(b, right), scale), output, node.op.activation)


def quantized_quotient(node: Node[ops.Div], a: Expr, b: Expr) -> Expr:
    (left, right), output = node.inputs, node.output
    b = _nonzero(centered(b, right))
    a, b = with_sign(centered(a, left), b), abs(b)
    zeros = call("leading_zeros", b)
    inverse = reciprocal_of_one_plus((b << zeros) & ONE)
    headroom = call("leading_zeros", a ^ (a >> 31)) - 1
    multiplier, shift = map(constant, fixed_point(left.scale / (right.scale * output.scale)))
    quotient = times(a << headroom, inverse)
    # TFLite does not keep this shift count within [0, 31]. Outside that range, reproduce what x86's shifts do.
    count, product = (headroom + 31 - zeros - shift) & 63, times(quotient, multiplier)
    overrun = (product >> (count & 31)) + (product >= 0).cast(np.int32)
    steps = select(count < 32, call("rescale", quotient, multiplier, -(count & 31)), overrun)
    return saturate(steps, output, node.op.activation)


def _nonzero(divisor: Expr) -> Expr:
    """The divisor, checked. A zero fails the run, and is replaced by 1 so that the division does not trap."""
    valid = call("not_equal", divisor, 0)
    return Require(valid, select(valid, divisor, 1), _ZERO_DIVISOR)


def _integer_division(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient rounded towards zero, and the remainder. The smallest integer over -1 wraps, and does not trap."""
    b = _nonzero(b)
    if a.dtype.kind == "u":
        quotient = a / b
    else:
        negates = call("equal", b, -1)
        quotient = select(negates, -a, a / select(negates, 1, b))
    return quotient, a - quotient * b


def divide(node: Node[ops.Div], a: Expr, b: Expr) -> Expr:
    if a.dtype.kind == "i" and node.op.finite:  # so that the smallest integer divided by -1 gives the largest
        a = select(call("equal", b, -1), maximum(a, -np.iinfo(a.dtype).max), a)
    return _activated(node, a / b if a.dtype.kind == "f" else _integer_division(a, b)[0])


def remainder(a: Expr, b: Expr) -> Expr:
    return call("remainder", a, b) if a.dtype.kind == "f" else _integer_division(a, b)[1]


def _rounded_up(left: Expr, b: Expr) -> Expr:
    """Whether a division towards zero rounded up, given its remainder `left`."""
    return call("not_equal", left, 0) & ((left < 0) ^ (b < 0))


def floor_modulus(a: Expr, b: Expr) -> Expr:
    left = remainder(a, b)
    return select(_rounded_up(left, b), left + b, left)


def floor_divide(a: Expr, b: Expr) -> Expr:
    if a.dtype.kind != "f":
        quotient, left = _integer_division(a, b)
        return quotient - _rounded_up(left, b).cast(a.dtype)
    quotient = a / _nonzero(b)
    whole = call("floor", quotient)
    if a.dtype == np.float64:
        return whole
    # TFLite divides in float64. The float32 quotient has a different floor only if it was rounded up to a whole number.
    # The exact quotient's fraction is then above one half, which the remainder reveals.
    left = remainder(a, b)
    upper_half = _rounded_up(left, b) ^ (abs(left) * 2 > abs(b))
    is_whole = call("equal", whole, quotient) & (abs(whole) <= 2.0**24) & (abs(b) < np.inf)
    return select(is_whole & upper_half, whole - 1, whole)


def power(node: Node[ops.Pow], base: Expr, exponent: Expr) -> Expr:
    known = node.inputs[1].data
    if known is not None and known.size == 1 and known.item() in range(1, _MOST_FACTORS + 1):
        return _activated(node, functools.reduce(operator.mul, [base] * int(known.item())))
    if base.dtype.kind == "f":
        return _activated(node, call("power", base, exponent))
    result: Expr = Constant(1, base.dtype)
    for bit in range(int(np.iinfo(base.dtype).max if known is None else known.max(initial=0)).bit_length()):
        result, base = select(call("equal", exponent & (1 << bit), 0), result, result * base), base * base
    return _activated(node, Require(exponent >= 0, result, "an integer cannot be raised to a negative power"))


elementwise(ops.Add, clamped(operator.add), quantized_sum)
elementwise(ops.Sub, clamped(operator.sub), quantized_sum)
elementwise(ops.Mul, product, quantized_product)
elementwise(ops.Div, divide, quantized_quotient)
elementwise(ops.Pow, power)
elementwise(ops.FloorDiv, simply(floor_divide))
elementwise(ops.FloorMod, simply(floor_modulus))
elementwise(ops.Remainder, simply(remainder))
elementwise(ops.Atan2, simply("atan2"))
elementwise(ops.SquaredDifference, simply(squared_difference), quantized_squared_difference)
elementwise(ops.Maximum, lambda node, *values: functools.reduce(maximum, values))
elementwise(ops.Minimum, lambda node, *values: functools.reduce(minimum, values))
