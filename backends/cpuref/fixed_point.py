"""Transcendental functions as TFLite approximates them in integers.

Qn is an int32 with n integer bits, a sign and 31 - n fractional bits. The product of a Qm and a Qn is a Q(m + n).
With `bits=16`, as in the gates of an LSTM, the same holds of an int16.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from delegate.graph import Array

from .quantization import doubling_high_multiply as times
from .quantization import round_away, rounding_shift_right

ONE, GATE_ONE = 2**31 - 1, 2**15 - 1  # the largest Q0 values, just below 1, in 32 and in 16 bits


def fixed(real: float, integer_bits: int = 0, bits: int = 32) -> int:
    """Convert a real number to fixed point."""
    return round(math.ldexp(real, bits - 1 - integer_bits))


def leading_zeros(x: Array) -> Array:
    """Count the leading zero bits of each 32-bit word."""
    return np.asarray(32 - np.frexp(x)[1], np.int64)


def saturating_shift_left(x: Array, shift: ArrayLike) -> Array:
    """x << shift, clamped to the range of int32."""
    return np.asarray(np.clip(x << np.asarray(shift, np.int64), -(2**31), ONE))


def exp_of_negative(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """e^x in Q0, for x ≤ 0.

    The part of x in [-1/4, 0) uses a Taylor series about -1/8. Each remaining bit of x contributes a constant factor.
    """
    number, product, one = partial(fixed, bits=bits), partial(times, bits=bits), 2 ** (bits - 1) - 1
    quarter, center = number(1 / 4, integer_bits), number(math.exp(-1 / 8))
    part = x % quarter - quarter
    t = (part << integer_bits) + number(1 / 8)
    square = product(t, t)
    cubic_and_quartic = product(product(square, t) + rounding_shift_right(product(square, square), 2), number(1 / 3))
    result = np.minimum(center + product(t + rounding_shift_right(square + cubic_and_quartic, 1), center), one)
    for bit in range(min(integer_bits, 5) + 2):
        result = np.where((part - x) & (quarter << bit), product(result, number(math.exp(-(2**bit) / 4))), result)
    return np.select([x == 0, x < number(-32, integer_bits)], [one, 0], result)


def two_over_one_plus(x: Array, bits: int = 32) -> Array:
    """2 / (1 + x) in Q2, for x in [0, 1), by three Newton steps on half the denominator."""
    number, product = partial(fixed, integer_bits=2, bits=bits), partial(times, bits=bits)
    half = rounding_shift_right(x + 2 ** (bits - 1) - 1, 1)
    estimate = number(48 / 17) + product(half, number(-32 / 17))
    for _ in range(3):
        estimate = estimate + saturating_shift_left(product(estimate, number(1) - product(half, estimate)), 2)
    return estimate


def reciprocal_of_one_plus(x: Array) -> Array:
    """1 / (1 + x) in Q0, for x in [0, 1)."""
    return saturating_shift_left(two_over_one_plus(x), 1)


def gate_logistic(x: Array) -> Array:
    """The logistic function from Q3 to Q0, in 16 bits."""
    of_magnitude = np.minimum(two_over_one_plus(exp_of_negative(-np.abs(x), 3, bits=16), bits=16) * 2, GATE_ONE)
    return np.where(x == 0, 2**14, np.where(x > 0, of_magnitude, GATE_ONE - of_magnitude))


def gate_tanh(x: Array, integer_bits: int) -> Array:
    """tanh in Q0, in 16 bits. tanh |x| = 2 / (1 + e^-2|x|) - 1, and claiming one more integer bit doubles x."""
    power = exp_of_negative(-np.abs(x), integer_bits + 1, bits=16)
    of_magnitude = (two_over_one_plus(power, bits=16) - fixed(1, 2, bits=16)) * 4
    return np.asarray(np.sign(x) * np.minimum(of_magnitude, GATE_ONE))


def inverse_sqrt(x: Array) -> tuple[Array, Array]:
    """1 / sqrt(x) as (multiplier, shift), for an integer x, by five Newton steps. The result is 1 for x < 2."""
    fours = 15 - (leading_zeros(x) - 1) // 2  # x / 4^fours lies in [1/2, 2)
    scaled = (x << 28) >> 2 * fours
    half = rounding_shift_right(scaled >> 1, 1)
    estimate = np.full_like(x, fixed(1, 3))
    for _ in range(5):
        cube = saturating_shift_left(times(times(estimate, estimate), estimate), 6)
        estimate = saturating_shift_left(times(estimate, fixed(1.5, 3)) - times(half, cube), 3)
    multiplier = times(estimate, fixed(math.sqrt(0.5))) << np.maximum(3 - fours, 0)
    return np.where(x <= 1, ONE, multiplier), np.where(x <= 1, 0, np.minimum(3 - fours, 0))


def log_of_q12(x: Array) -> Array:
    """ln(x) in Q5, for x ≥ 1 in Q12: a multiple of ln(√2), plus a rational function of the remainder."""
    root_half, fourth_root_two = fixed(math.sqrt(0.5)), 2**0.25
    zeros, lowered_zeros = leading_zeros(x), leading_zeros(times(x, root_half))
    rest = np.minimum(
        saturating_shift_left(times(x << (zeros - 1), root_half), 1), saturating_shift_left(x, lowered_zeros - 1)
    )
    octaves = np.maximum(((12 - zeros) << 25) + fixed(1 / 4, 6), ((13 - lowered_zeros) << 25) - fixed(1 / 4, 6))
    center = fixed(1 / fourth_root_two)
    mean, gap = rounding_shift_right(rest + center, 1), 2 * (rest - center)
    square = times(gap, gap)
    numerator = times(gap, rest) + times(times(gap, square), fixed(11 / 240 * fourth_root_two))
    factor = fixed(2 / fourth_root_two - fourth_root_two) + gap + times(square, fixed(fourth_root_two / 20))
    reciprocal = reciprocal_of_one_plus(times(mean, factor) + times(gap, fixed(fourth_root_two / 4)))
    return np.asarray(2 * (times(octaves, fixed(math.log(2))) + times(rounding_shift_right(numerator, 6), reciprocal)))


def interpolated(function: Callable[[Array], Array], low: float, high: float, x: Array) -> Array:
    """Approximate `function` by 512 line segments. The int16 `x` spans [low, high], and the result [-1, 1].

    To spread the error, each knot is moved by half the error at the middle of the segment that it starts.
    """
    exact = function(np.linspace(low, high, 1025)) * 32768
    knots, middles = round_away(exact[::2]), round_away(exact[1::2])
    knots[:-1] -= round_away((round_away((exact[2::2] + knots[:-1]) / 2) - middles) / 2)
    return between_knots(np.clip(knots, -32768, 32767).astype(np.int64), np.clip(x, -32768, 32767))


def between_knots(knots: Array, x: Array) -> Array:
    """Interpolate linearly between 513 knots that span the range of int16. Differences of knots wrap to int16."""
    segment, along = np.divmod(x + 32768, 128)
    return np.asarray(knots[segment] + ((np.diff(knots).astype(np.int16)[segment] * along + 64) >> 7))
