"""The composite functions, defined in terms of the basic ones. None of them needs float64."""

from __future__ import annotations

from collections.abc import Callable, Container

import numpy as np

from .expr import Call, Expr, call, maximum, minimum, select, transform


def logistic(x: Expr) -> Expr:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + call("exp", -x))


def round_away(x: Expr) -> Expr:
    """Round to the nearest integer, with ties away from zero."""
    whole = call("truncate", x)
    return select(abs(x - whole) >= 0.5, select(x < 0, whole - 1, whole + 1), whole)


def rescale(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """x * multiplier * 2^(shift - 31) in int32, rounded twice as TFLite's fixed-point kernels do.

    The first rounding drops 31 bits of the product, with ties upwards. The second shifts right, with ties away from
    zero. `multiplier` is not negative, and `shift` lies in [-31, 31].
    """
    left, right = maximum(shift, 0), maximum(-shift, 0).cast(np.int64)
    high = ((x << left).cast(np.int64) * multiplier.cast(np.int64) + (1 << 30)) >> 31
    half = (1 << right) >> 1
    return ((high + half - ((high < 0) & (right > 0)).cast(np.int64)) >> right).cast(np.int32)


def rescale_double(x: Expr, scale_bits: Expr) -> Expr:
    """round_away(float64(x) * scale) as int32, clamped to ±2^30, in integer arithmetic.

    `x` is an int32, or an int64 of magnitude below 2^53; `scale_bits` holds the bits of a positive float64. Both
    factors are normalised to 53 bits and multiplied in halves. The product is rounded to 53 bits, as the hardware
    would. Its ties can round up, because the only ties that change the result have an even value above them.
    """
    size = abs(x.cast(np.int64))
    zeros = call("leading_zeros", size) - 11
    a, b = size << zeros, (scale_bits & (2**52 - 1)) | 2**52
    a_high, a_low, b_high, b_low = a >> 26, a & (2**26 - 1), b >> 26, b & (2**26 - 1)
    middle = a_high * b_low + a_low * b_high + ((a_low * b_low) >> 26)
    top = ((a_high * b_high) << 1) + (middle >> 25)  # the product without its lowest 51 bits
    rounded = (top + (1 << (top >> 54))) >> 1
    shift = minimum(maximum(1023 - (scale_bits >> 52) + zeros, 1), 62)
    result = minimum((rounded + (1 << (shift - 1))) >> shift, 2**30).cast(np.int32)
    return select(x < 0, -result, result)


DEFINITIONS: dict[str, Callable[..., Expr]] = {
    function.__name__: function for function in (logistic, round_away, rescale, rescale_double)
}


def expand(root: Expr, keep: Container[str] = ()) -> Expr:
    """Replace composite functions, other than those to `keep`, by their definitions."""

    def rewrite(expr: Expr) -> Expr:
        if isinstance(expr, Call) and expr.function in DEFINITIONS and expr.function not in keep:
            return DEFINITIONS[expr.function](*expr.args)
        return expr

    return transform(root, rewrite)
