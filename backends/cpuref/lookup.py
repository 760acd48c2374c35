"""Quantised functions that TFLite defines by a lookup table. It computes these tables in float32, so we do too."""

from __future__ import annotations

from typing import Any

import numpy as np

from delegate.graph import Array, Node
from delegate.graph.ops.elementwise import exponent_of

from .elementwise import real_values, scale32, store
from .fixed_point import between_knots
from .quantization import round_away
from .table import Reference

_TWO = np.float32(2)


def through_table(function: Reference) -> Reference:
    """The quantised form of `function(node, float32 array)`."""

    def evaluate(node: Node[Any], x: Array) -> Array:
        if x.dtype == np.int16:
            return between_knots(_knots(node, function), x.astype(np.int64)).astype(np.int16)
        results = function(node, np.atleast_1d(real_values(x, node.inputs[0]))).reshape(x.shape)
        return store(round_away(results * (np.float32(1) / scale32(node.output))), node.output)

    return evaluate


def _knots(node: Node[Any], function: Reference) -> Array:
    """The 513 entries of an int16 table. Each is moved by half the interpolation error midway to the next."""
    ends = np.array([-32768, 32767], np.float32)
    (first, last), (least, greatest) = ends * scale32(node.inputs[0]), ends * scale32(node.output)
    step, inverse_scale = (last - first) / np.float32(512), np.float32(65536) / (greatest - least)
    points = first + np.arange(513, dtype=np.float32) * step
    samples, middles, final = (
        function(node, where) * inverse_scale for where in (points, points[:-1] + step / _TWO, np.array([last]))
    )
    starts = round_away(samples[:-1])
    errors = round_away((samples[1:] + starts) / _TWO) - round_away(middles)
    knots = np.concatenate([starts - round_away(errors / _TWO), round_away(final)])
    return np.asarray(np.fmax(np.fmin(knots, 32767), -32768), np.int64)


def logistic_int16(x: Array, scale: float) -> Array:
    """The logistic function of x * scale, as int16 with the scale 2^-15."""
    position = _position(x, 2.0**-12 if exponent_of(scale) == -12 else scale)
    upper = _upper_logistic(np.abs(position), 9, beyond=0x7FFF << 10)
    return np.asarray(np.where(position >= 0, upper + 512, 2**25 - upper + 511) >> 10, np.int16)


def tanh_int16(x: Array, scale: float) -> Array:
    """tanh of x * scale, as int16 with the scale 2^-15. It uses tanh(x) = 2 * logistic(2x) - 1."""
    exponent = exponent_of(scale)
    position = _position(x, 2.0**exponent if exponent in (-12, -11) else scale)
    upper = _upper_logistic(np.abs(position), 8, beyond=0xFFFF << 8) - 2**23
    return np.asarray(np.where(position >= 0, upper + 128, 127 - upper) >> 8, np.int16)


def _position(x: Array, scale: float) -> Array:
    """Rescale x to the scale 1 / (3 * 4096), with a 15-bit multiplier."""
    multiplier, shift = scale * 3 * 4096, 0
    while multiplier <= 32767 / 2 and shift < 31:
        multiplier, shift = 2 * multiplier, shift + 1
    return np.asarray((x.astype(np.int64) * int(multiplier) + (1 << shift >> 1)) >> shift)


def _upper_logistic(position: Array, fraction_bits: int, beyond: int) -> Array:
    """Interpolates between samples of 65536 * logistic(i / 24), corrected as in `_knots`."""
    samples = 65536 / (1 + np.exp(-np.arange(512) / 48))
    starts, middles = samples[::2], samples[1::2]
    knots = np.append(np.round(starts[:-1] + (middles[:-1] - (starts[:-1] + starts[1:]) / 2) / 2), 65535)
    index, fraction = np.divmod(position, 1 << fraction_bits)
    low, high = (knots.astype(np.int64)[np.minimum(index + ahead, 255)] for ahead in (0, 1))
    return np.where(index < 255, (low << fraction_bits) + fraction * (high - low), beyond)
