"""The logistic function and tanh of an integer LSTM, in 16-bit fixed point. Results have 15 fractional bits."""

from __future__ import annotations

import math

import numpy as np

from delegate.graph import Array

from .quantization import rounding_shift_right

ONE = 2**15 - 1  # as near as 15 fractional bits get


def logistic(x: Array) -> Array:
    """`x` has 3 integer bits."""
    of_size = np.minimum(_two_over_one_plus(_exp(-np.abs(x), 3)) * 2, ONE)
    return np.where(x == 0, 2**14, np.where(x > 0, of_size, ONE - of_size))


def tanh(x: Array, integer_bits: int) -> Array:
    """tanh |x| = 2 / (1 + e^-2|x|) - 1, and one more integer bit doubles a number."""
    of_size = (_two_over_one_plus(_exp(-np.abs(x), integer_bits + 1)) - _fixed(1, 2)) * 4
    return np.asarray(np.sign(x) * np.minimum(of_size, ONE))


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * (1 << (15 - integer_bits)))


def _times(a: Array, b: Array | int) -> Array:
    return np.asarray((a * np.asarray(b, np.int64) + 2**14) >> 15)


def _exp(x: Array, integer_bits: int) -> Array:
    """For x ≤ 0: a Taylor series about -1/8 for a part in [-1/4, 0), and a factor for each bit of the rest."""
    quarter, center = _fixed(1 / 4, integer_bits), _fixed(math.exp(-1 / 8))
    part = x % quarter - quarter
    t = (part << integer_bits) + _fixed(1 / 8)
    t2 = _times(t, t)
    higher = _times(_times(t2, t) + rounding_shift_right(_times(t2, t2), 2), _fixed(1 / 3))
    result = np.minimum(center + _times(t + rounding_shift_right(t2 + higher, 1), center), ONE)
    for bit in range(min(integer_bits, 5) + 2):
        result = np.where((part - x) & (quarter << bit), _times(result, _fixed(math.exp(-(2**bit) / 4))), result)
    return np.select([x == 0, x < _fixed(-32, integer_bits)], [ONE, 0], result)


def _two_over_one_plus(x: Array) -> Array:
    """With 2 integer bits, for x in [0, 1), by three Newton steps."""
    half = rounding_shift_right(x + ONE, 1)
    estimate = _fixed(48 / 17, 2) + _times(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        estimate = estimate + 4 * _times(estimate, _fixed(1, 2) - _times(half, estimate))
    return estimate
