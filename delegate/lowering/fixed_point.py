"""Transcendental functions as TFLite approximates them in integers.

Qn is an int32 with n integer bits, a sign and 31 - n fractional bits. The product of a Qm and a Qn is a Q(m + n).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..graph import Array
from .builder import lookup
from .expr import Constant, Expr, call, clamp, maximum, minimum, select

ONE = 2**31 - 1  # the largest Q0 value, just below 1


def fixed(real: float, integer_bits: int = 0) -> int:
    """Convert a real number to fixed point."""
    return round(math.ldexp(real, 31 - integer_bits))


def times(a: Expr, b: Expr | int) -> Expr:
    """The fixed-point product, with ties rounded upwards. The factors must not both be -1."""
    return ((a.cast(np.int64) * (b.cast(np.int64) if isinstance(b, Expr) else b) + 2**30) >> 31).cast(np.int32)


def rounding_shift_right(x: Expr, shift: int) -> Expr:
    """x / 2^shift with ties away from zero, for an x that is not near its type's limits."""
    return (x + (x >> (8 * x.dtype.itemsize - 1)) + (1 << (shift - 1))) >> shift if shift else x


def saturating_shift_left(x: Expr, shift: Expr | int) -> Expr:
    """x << shift, clamped to the range of int32."""
    wide = x.cast(np.int64) << (shift.cast(np.int64) if isinstance(shift, Expr) else shift)
    return clamp(wide, -(2**31), ONE).cast(np.int32)


def exp_of_negative(x: Expr, integer_bits: int) -> Expr:
    """e^x in Q0, for x ≤ 0: a Taylor series for a part in [-1/4, 0), and a factor for each bit of the rest."""
    quarter = fixed(1 / 4, integer_bits)
    part = (x & (quarter - 1)) - quarter
    t = (part << integer_bits) + fixed(1 / 8)
    square = times(t, t)
    cubic_and_quartic = times(times(square, t) + rounding_shift_right(times(square, square), 2), fixed(1 / 3))
    series = t + rounding_shift_right(square + cubic_and_quartic, 1)
    result, rest = times(series, fixed(math.exp(-1 / 8))) + fixed(math.exp(-1 / 8)), part - x
    for bit in range(min(integer_bits, 5) + 2):
        result = select((rest & (quarter << bit)) > 0, times(result, fixed(math.exp(-(2**bit) / 4))), result)
    if integer_bits > 5:
        result = select(x < fixed(-32, integer_bits), 0, result)
    return select(x < 0, result, ONE)


def reciprocal_of_one_plus(x: Expr) -> Expr:
    """1 / (1 + x) in Q0, for x in [0, 1), by three Newton steps on half the denominator."""
    half = (x >> 1) + 2**30
    estimate = times(half, fixed(-32 / 17, 2)) + fixed(48 / 17, 2)
    for _ in range(3):
        estimate += times(estimate, fixed(1, 2) - times(half, estimate)) << 2
    return select(estimate < 2**30, estimate << 1, ONE)


def inverse_sqrt(x: Expr) -> tuple[Expr, Expr]:
    """1 / sqrt(x) as (multiplier, shift), for an integer x, by five Newton steps. The result is 1 for x < 2."""
    fours = 15 - ((call("leading_zeros", x | 1) - 1) >> 1)  # x / 4^fours lies in [1/2, 2)
    scaled = ((x.cast(np.int64) << 28) >> (fours * 2).cast(np.int64)).cast(np.int32)
    half = ((scaled >> 1) + 1) >> 1
    estimate: Expr = Constant(fixed(1, 3), np.int32)
    for _ in range(5):
        cube = saturating_shift_left(times(times(estimate, estimate), estimate), 6)
        estimate = saturating_shift_left(times(estimate, fixed(1.5, 3)) - times(half, cube), 3)
    multiplier = times(estimate, fixed(math.sqrt(0.5))) << maximum(3 - fours, 0)
    return select(x <= 1, ONE, multiplier), minimum(3 - fours, 0)


def log_of_q12(x: Expr) -> Expr:
    """ln(x) in Q5, for x ≥ 1 in Q12: a multiple of ln(√2), plus a rational function of the remainder."""
    root_half, fourth_root_two = fixed(math.sqrt(0.5)), 2**0.25
    zeros, lowered_zeros = call("leading_zeros", x), call("leading_zeros", times(x, root_half))
    rest = minimum(
        saturating_shift_left(times(x << (zeros - 1), root_half), 1), saturating_shift_left(x, lowered_zeros - 1)
    )
    octaves = maximum(((12 - zeros) << 25) + fixed(1 / 4, 6), ((13 - lowered_zeros) << 25) - fixed(1 / 4, 6))
    center = fixed(1 / fourth_root_two)
    mean, gap = center + ((rest - center + 1) >> 1), (rest - center) * 2
    square = times(gap, gap)
    numerator = times(gap, rest) + times(times(gap, square), fixed(11 / 240 * fourth_root_two))
    factor = gap + times(square, fixed(fourth_root_two / 20)) + fixed(2 / fourth_root_two - fourth_root_two)
    reciprocal = reciprocal_of_one_plus(times(mean, factor) + times(gap, fixed(fourth_root_two / 4)))
    return (times(octaves, fixed(math.log(2))) + times(rounding_shift_right(numerator, 6), reciprocal)) * 2


def interpolated(function: Callable[[Array], Array], low: float, high: float, x: Expr) -> Expr:
    """Approximate `function` by 512 line segments. `x`, clamped to int16, spans [low, high].

    The result lies in [0, 1], with 15 fractional bits. To spread the error, each knot is moved by half the error at the
    middle of the segment that it starts.
    """
    exact = function(np.linspace(low, high, 1025)) * 32768
    knots, middles = np.floor(exact[::2] + 0.5), np.floor(exact[1::2] + 0.5)
    errors = np.floor((exact[2::2] + knots[:-1]) / 2 + 0.5) - middles
    knots[:-1] -= np.sign(errors) * np.ceil(np.abs(errors) / 2)
    return between_knots(np.minimum(knots, 32767), clamp(x, -32768, 32767))


def between_knots(knots: Array, x: Expr) -> Expr:
    """Interpolate linearly between 513 int16 knots that span the range of int16. The result is int32."""
    start, rise = segment(knots.astype(np.int16), (x >> 7) + 256)
    return start + ((rise * (x & 127) + 64) >> 7)


def segment(knots: Array, index: Expr) -> tuple[Expr, Expr]:
    """A 16-bit knot and its difference to the next one, packed so that one lookup finds both."""
    packed = lookup(np.stack([knots[:-1], np.diff(knots)], axis=1).view(np.int32).ravel(), index)
    return packed.cast(knots.dtype).cast(np.int32), packed >> 16
