"""The logistic function and tanh of an integer LSTM, as tables of what TFLite's 16-bit fixed point gives.

Arguments are int32 values within the range of int16. Results are int32, with 15 fractional bits.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from ..graph import Array
from .expr import Expr, Load, select
from .view import View

ONE = 2**15 - 1  # the largest value with 15 fractional bits, just below 1


def logistic(x: Expr) -> Expr:
    """The logistic function of an `x` with 3 integer bits."""
    of_size = Load(_logistic_table(), abs(x)).cast(np.int32)
    return select(x < 0, ONE - of_size, of_size)


def tanh(x: Expr, integer_bits: int) -> Expr:
    """The tanh of an `x` with this many integer bits."""
    of_size = Load(_tanh_table(integer_bits), abs(x)).cast(np.int32)
    return select(x < 0, -of_size, of_size)


@functools.cache
def _logistic_table() -> View:
    return _table(2 * _doubled_logistic(3), at_zero=2**14)


@functools.cache
def _tanh_table(integer_bits: int) -> View:
    """Uses tanh x = 2 logistic 2x - 1. Claiming one more integer bit doubles x."""
    return _table(4 * _doubled_logistic(integer_bits + 1) - 2**15, at_zero=0)


def _table(values: Array, at_zero: int) -> View:
    return View.constant(np.append(at_zero, np.minimum(values, ONE)), np.int16).take(0, 0)


def _doubled_logistic(integer_bits: int) -> Array:
    """2 / (1 + e^-x) with 13 fractional bits, for each stored x from 1 to 2^15."""

    def times(a: Array, b: Array | float) -> Array:
        factor: Array = np.asarray(round(b * 2**15) if isinstance(b, float) else b, np.int64)
        return np.asarray((a * factor + 2**14) >> 15)

    # Write -x as t - 1/8 minus some quarters. A Taylor series gives e^t, and each bit of the quarters a factor.
    quarters, part = np.divmod(np.arange(2**15), 2 ** (13 - integer_bits))
    t = 2**12 - ((part + 1) << integer_bits)
    square = times(t, t)
    terms = square + times(times(square, t) + ((times(square, square) + 2) >> 2), 1 / 3)
    exp = np.minimum(times(t + ((terms + 1) >> 1) + 2**15, math.exp(-1 / 8)), ONE)
    for bit in range(integer_bits + 2):
        exp = np.where(quarters >> bit & 1, times(exp, math.exp(-(2**bit) / 4)), exp)
    half = (exp >> 1) + 2**14  # half of 1 + e^-x; three Newton steps find its reciprocal
    estimate = round(48 / 17 * 2**13) + times(half, -8 / 17)
    for _ in range(3):
        estimate += times(estimate, 2**13 - times(half, estimate)) << 2
    return estimate
