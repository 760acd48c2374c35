"""Quantised functions that TFLite defines by a lookup table. It computes these tables in float32, so we do too."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph import Array, Node
from ..graph.ops.elementwise import exponent_of
from .builder import constant
from .elementwise import Recipe, real_value, store_float
from .evaluate import evaluate
from .expr import Expr, call, maximum, minimum, select
from .fixed_point import between_knots, segment


def through_table(function: Recipe) -> Recipe:
    """The quantised form of a float32 recipe."""

    def recipe(node: Node[Any], x: Expr) -> Expr:
        (source,), output = node.inputs, node.output
        if x.dtype == np.int16:
            knots = _knots(functools.partial(function, node), source.scale, output.scale)
            return between_knots(knots, x.cast(np.int32)).cast(np.int16)
        steps = function(node, real_value(x, source)) * (1 / output.scale)
        return store_float(_nearest(steps), output)

    return recipe


def _nearest(x: Expr) -> Expr:
    return call("round_away", x)


def _knots(function: Callable[[Expr], Expr], input_scale: float, output_scale: float) -> Array:
    """The 513 entries of an int16 table. Each is moved by half the interpolation error midway to the next."""
    first, last, least, greatest = np.outer([input_scale, output_scale], [-32768, 32767]).astype(np.float32).flat
    step = (last - first) / np.float32(512)
    points = first + np.arange(513, dtype=np.float32) * step

    def sample(where: Array) -> Expr:
        return function(constant(where)) * (np.float32(65536) / (greatest - least))

    starts = _nearest(sample(points[:-1]))
    errors = _nearest((sample(points[1:]) + starts) / 2) - _nearest(sample(points[:-1] + step / np.float32(2)))
    knots = (starts - _nearest(errors / 2), _nearest(sample(np.array([last]))))
    return np.concatenate([evaluate(maximum(minimum(part, 32767), -32768)) for part in knots])


def logistic_int16(x: Expr, scale: float) -> Expr:
    """The logistic function of x * scale, as int16 with the scale 2^-15."""
    position = _position(x, scale, snapped=(-12,))
    upper = _upper_logistic(abs(position), 9, beyond=0x7FFF << 10)
    return (select(position < 0, (2**25 + 511) - upper, upper + 512) >> 10).cast(np.int16)


def tanh_int16(x: Expr, scale: float) -> Expr:
    """tanh of x * scale, as int16 with the scale 2^-15. It uses tanh(x) = 2 * logistic(2x) - 1."""
    position = _position(x, scale, snapped=(-12, -11))
    upper = _upper_logistic(abs(position), 8, beyond=0xFFFF << 8)
    return (select(position < 0, (2**23 + 127) - upper, upper - (2**23 - 128)) >> 8).cast(np.int16)


def _position(x: Expr, scale: float, snapped: tuple[int, ...]) -> Expr:
    """Rescale x to 1 / (3 * 4096) with a 15-bit multiplier. A scale near 2^n, for n in `snapped`, counts as 2^n."""
    exponent = exponent_of(scale)
    ratio = 3 * 4096 * (2.0**exponent if exponent is not None and exponent in snapped else scale)
    shift = next((shift for shift in range(31) if ratio * 2**shift > 32767 / 2), 31)
    return (x.cast(np.int32) * constant(math.floor(ratio * 2**shift), np.int32) + (1 << shift >> 1)) >> shift


def _upper_logistic(position: Expr, fraction_bits: int, beyond: int) -> Expr:
    index = position >> fraction_bits
    start, slope = segment(_logistic_knots(), minimum(index, 254))
    return select(index < 255, (start << fraction_bits) + (position & (2**fraction_bits - 1)) * slope, beyond)


@functools.cache
def _logistic_knots() -> Array:
    """65536 * logistic(i / 24), corrected as in `_knots`."""
    start, middle, end = (65536 / (1 + np.exp(-(np.arange(255) + ahead) / 24)) for ahead in (0, 0.5, 1))
    return np.append(np.round(start + (middle - (start + end) / 2) / 2), 65535).astype(np.uint16)
