"""TFLite's quantised arithmetic. Integers are held in int64, and wrapped where a kernel's int32 would wrap."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from delegate.graph import Array, Tensor
from delegate.graph.ops import Activation


def round_away(x: ArrayLike) -> Array:
    """Round with ties away from zero, like C's round()."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def wrap_int32(x: ArrayLike) -> Array:
    """Wrap to the range of int32, keeping the type int64."""
    return np.asarray(x).astype(np.int32).astype(np.int64)


def quantize_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """A multiplier in [2^30, 2^31) and a shift with real ≈ multiplier / 2^31 * 2^shift; zeros if it is tiny."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = round_away(fraction * 2**31).astype(np.int64)
    overflow = (multiplier >> 31).astype(np.int64)
    multiplier, shift = multiplier >> overflow, exponent + overflow
    return multiplier * (shift >= -31), np.minimum(shift, 31) * (shift >= -31)


def doubling_high_multiply(a: Array, b: ArrayLike, bits: int = 32) -> Array:
    """Multiply two signed fractions of `bits` bits, with ties rounded upwards."""
    return np.asarray(np.minimum((a * np.asarray(b, np.int64) + 2 ** (bits - 2)) >> (bits - 1), 2 ** (bits - 1) - 1))


def rounding_shift_right(x: Array, shift: ArrayLike) -> Array:
    """x / 2^shift, with ties rounded away from zero."""
    shift = np.asarray(shift, np.int64)
    return np.asarray(np.sign(x) * ((np.abs(x) + ((1 << shift) >> 1)) >> shift))


def multiply_by_quantized(x: Array, multiplier: ArrayLike, shift: ArrayLike) -> Array:
    """x * multiplier / 2^31 * 2^shift, for a multiplier and shift from `quantize_multiplier`."""
    shift = np.asarray(shift, np.int64)
    product = doubling_high_multiply(wrap_int32(x << np.maximum(shift, 0)), multiplier)
    return rounding_shift_right(product, np.maximum(-shift, 0))


def rescale(x: Array, real: ArrayLike) -> Array:
    """x * real in fixed point, which rounds twice."""
    return multiply_by_quantized(x, *quantize_multiplier(real))


def centered(values: Array, tensor: Tensor) -> Array:
    """Stored values minus their zero point, as int64."""
    return values.astype(np.int64) - tensor.zero_point


def activation_range(output: Tensor, activation: Activation = Activation.NONE) -> tuple[int, int]:
    """The activation's bounds, quantised, within the range of the output's type."""
    limits = np.iinfo(output.dtype)
    bounds = round_away(np.array(activation.value, np.float32) / np.float32(output.scale)).astype(np.float64)
    low, high = np.clip(bounds + output.zero_point, limits.min, limits.max)
    return int(low), int(high)


def saturate(steps: Array, output: Tensor, activation: Activation = Activation.NONE) -> Array:
    """Convert multiples of the output's scale to stored values, clamped to the activation's range."""
    return np.asarray(np.clip(steps + output.zero_point, *activation_range(output, activation)), output.dtype)


def activate(x: Array, activation: Activation) -> Array:
    """The fused activation of a tensor that is not quantised."""
    low, high = activation.value
    x = x if low == -np.inf else np.maximum(x, x.dtype.type(low))
    return x if high == np.inf else np.minimum(x, x.dtype.type(high))
