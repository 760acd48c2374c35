"""Computes the same results as TFLite's quantised ADD and SUB in fewer instructions.

Those rescale each 8-bit operand and then the sum, which takes some thirty instructions. But there are only 65,536
pairs of operands, so a formula (a * m + b * n + c) >> s can be proved against every one of them. For most scales
one exists; for the rest, the expression is left as it is.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from delegate.graph import Array
from delegate.lowering import Call, Expr, Load, evaluate
from delegate.lowering.builder import constant
from delegate.lowering.expr import clamp

from .recognizers import INT16, INT32, flip, is_byte, is_call, saturation_of, scalar_of

_FINE_BITS = 8  # extra bits in a second pair of multipliers, for when 32 bits are too few


def as_linear_sum(expr: Expr, by_bytes: bool) -> Expr:
    """The shorter form of `expr`, if any. `by_bytes` suits a CPU that multiplies 8 bytes faster than 4 int32."""
    saturation = saturation_of(expr)
    if saturation is None or not is_call(saturation.value, "rescale"):
        return expr
    slopes = _slopes(saturation.value)
    if slopes is None or len(slopes) != 2:
        return expr
    (a, slope_a), (b, slope_b) = slopes.items()
    grids = [np.arange(256).reshape(shape) + np.iinfo(x.dtype).min for x, shape in ((a, (256, 1)), (b, (256,)))]
    steps = _on_grid(saturation.value, {x: constant(grid, x.dtype) for x, grid in zip(slopes, grids, strict=True)})
    low, high = saturation.low - saturation.offset, saturation.high - saturation.offset
    shift = min(31 - (int(np.abs(steps).max()) + 2).bit_length(), 30)
    if shift < 16:
        return expr
    # Each pair bounds c from both sides, or from one where the result saturates.
    least = np.where(steps > low, np.minimum(steps, high) << shift, -(2**40))
    most = np.where(steps < high, (np.maximum(steps, low) + 1 << shift) - 1, 2**40)
    for bits in (0, _FINE_BITS):
        exact = [slope * 2.0 ** (shift + bits) for slope in (slope_a, slope_b)]
        for m, n in itertools.product(*({math.floor(x), math.ceil(x)} for x in exact)):
            total = (grids[0] * m + grids[1] * n) >> bits
            if (c := int((least - total).max())) <= int((most - total).min()) and abs(c) < 2**39:
                whole = c + (saturation.offset << shift) << bits
                if by_bytes and (top := _top_digits({a: m, b: n}, whole, bits // 8 + 2, shift - 16)) is not None:
                    return clamp(top.cast(INT32), saturation.low, saturation.high).cast(expr.dtype)
                x, y, mask = a.cast(INT32), b.cast(INT32), (1 << bits) - 1
                value = x * (m >> bits) + y * (n >> bits) + int(np.int64(c).astype(INT32))
                value += (x * (m & mask) + y * (n & mask)) >> bits if bits else 0
                return clamp((value >> shift) + saturation.offset, saturation.low, saturation.high).cast(expr.dtype)
    return expr


def _top_digits(factors: dict[Expr, int], addend: int, digits: int, shift: int) -> Expr | None:
    """A sum of bytes times factors, digit by digit in base 256. It drops the lowest `digits`, and then `shift` bits.

    None if a digit's sum might not fit int16.
    """
    addend += sum(128 * factor for x, factor in factors.items() if x.dtype == np.uint8)
    signed = [(x if x.dtype == np.int8 else flip(x)).cast(INT16) for x in factors]
    numbers, carry = [addend, *factors.values()], None
    for place in range(digits + 1):
        constant_digit, *own = [(number + 128) % 256 - 128 for number in numbers] if place < digits else numbers
        if 128 * sum(map(abs, own)) + abs(constant_digit) + 128 >= 2**15:
            return None
        total = signed[0] * own[0] + signed[1] * own[1] + constant_digit
        carry = (total if carry is None else total + carry) >> (8 if place < digits else shift)
        numbers = [number + 128 >> 8 for number in numbers]
    return carry


def _slopes(expr: Expr) -> dict[Expr, float] | None:
    """How the expression grows with each byte in it, rounding aside; None if it is not linear in bytes."""
    if scalar_of(expr) is not None:
        return {}
    if not isinstance(expr, Call) or expr.dtype != INT32:
        return None
    if expr.function == "cast":
        return {expr.args[0]: 1.0} if is_byte(expr.args[0]) else None
    first, numbers = _slopes(expr.args[0]), [scalar_of(arg) for arg in expr.args[1:]]
    if first is not None and expr.function in ("add", "subtract") and (second := _slopes(expr.args[1])) is not None:
        sign = 1 if expr.function == "add" else -1
        return {x: first.get(x, 0) + sign * second.get(x, 0) for x in (*first, *second)}
    if first is None or expr.function not in ("shift_left", "rescale") or any(number is None for number in numbers):
        return None
    factor = math.ldexp(int(numbers[0]), int(numbers[1]) - 31) if expr.function == "rescale" else 2 ** int(numbers[0])
    return {x: slope * factor for x, slope in first.items()}


def _on_grid(root: Expr, bytes_: dict[Expr, Expr]) -> Array:
    def rebuilt(expr: Expr) -> Expr:
        if expr in bytes_:
            return bytes_[expr]
        return Load(expr.view.restride((), ())) if isinstance(expr, Load) else expr.with_args(*map(rebuilt, expr.args))

    return evaluate(rebuilt(root)).astype(np.int64)
