"""Computes the same integers as QUANTIZE, which divides by a scale and rounds, without the division.

With the scale's reciprocal in two parts, x * high + x * low is nearly always the rounded quotient. Both rise with x, so
they give the same integers if they step up at the same floats. There are few such steps, and each is checked.
"""

from __future__ import annotations

import functools

import numpy as np

from delegate.lowering import Expr
from delegate.lowering.builder import constant
from delegate.lowering.expr import call, maximum, minimum

from .recognizers import INT32, bounded_of, is_call, scalar_of

_MOST_STEPS = 2**16
_BELOW_HALF = int(np.nextafter(np.float32(0.5), np.float32(0)).view(INT32))


def rounded_to_int32(x: Expr) -> Expr:
    """Round a float32 with halves away from zero. Adding a whole half would also round up the float just below 0.5."""
    if (bounded := bounded_of(x)) and max(map(abs, bounded[1:])) <= _MOST_STEPS:
        return small_to_int32(x)
    return (x + (x.bitcast(INT32) & -(2**31) | _BELOW_HALF).bitcast(x.dtype)).cast(INT32)


def small_to_int32(x: Expr) -> Expr:
    """Round with halves away from zero, for a float that fits int32 and has at least two bits of fraction.

    Setting the last bit moves an exact half away from zero, and moves no other float across a half. Adding a large
    power of two then leaves the nearest integer in the lowest bits.
    """
    bits, rounder = np.dtype(f"i{x.dtype.itemsize}"), x.dtype.type(1.5 * 2 ** np.finfo(x.dtype).nmant)
    rounded: Expr = ((x.bitcast(bits) | 1).bitcast(x.dtype) + rounder).bitcast(bits)
    return rounded.cast(INT32) - int(rounder.view(bits).astype(INT32))


def without_division(steps: Expr) -> Expr:
    """Replace the division in a bounded quotient that is then rounded. Needs a fused `multiply_add`."""
    bounded = bounded_of(steps)
    if bounded is None or not is_call(bounded[0], "divide"):
        return steps
    (x, scale), most = bounded[0].args, max(map(abs, bounded[1:]))
    if scalar_of(scale) is None or most > _MOST_STEPS or not (parts := reciprocal(float(scalar_of(scale)), most)):
        return steps
    high, low = (constant(part, x.dtype) for part in parts)
    return minimum(maximum(call("multiply_add", x, high, x * low), steps.args[0].args[1]), steps.args[1])


@functools.lru_cache(256)
def reciprocal(scale: float, most: float) -> tuple[float, float] | None:
    """1 / scale as (high, low), if exact for quotients up to `most`. Both are positive, to preserve infinity."""
    if not 2.0**-60 < scale < 2.0**60:
        return None
    high = np.float32(1 / scale)
    high = high if float(high) < 1 / scale else np.nextafter(high, np.float32(0))
    low = np.float32(1 / scale - float(high))
    halves = np.arange(0.5, most + 1)[:, None]
    x = ((halves * scale).astype(np.float32).view(INT32) + np.arange(-4, 5, dtype=INT32)).view(np.float32)
    # A sum rounds up to a half from this float64 on, since the half's last bit is even. The products are exact.
    least = (halves + np.nextafter(halves.astype(np.float32), np.float32(0))) / 2
    is_above = x.astype(float) * float(high) - least >= -(x * low).astype(float)
    return (float(high), float(low)) if (is_above == (x / np.float32(scale) >= halves)).all() else None
