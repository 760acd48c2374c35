"""Recipes that turn scales into integer arithmetic, so that no kernel has to interpret quantisation."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ..graph import Array, Tensor
from ..graph.ops import Activation
from .builder import constant
from .expr import Call, Expr, call, clamp


def fixed_point(scale: ArrayLike) -> tuple[Array, Array]:
    """The int32 (multiplier, shift) with scale ≈ multiplier * 2^(shift - 31)."""
    fraction, shift = np.frexp(np.asarray(scale, np.float64))
    multiplier = np.floor(fraction * 2**31 + 0.5)
    carried, vanishes = multiplier == 2**31, shift + (multiplier == 2**31) < -31
    multiplier = np.where(vanishes, 0, np.where(carried, 2**30, multiplier))
    return multiplier.astype(np.int32), np.where(vanishes, 0, np.minimum(shift + carried, 31)).astype(np.int32)


def rescale(x: Expr, scale: ArrayLike) -> Expr:
    """int32 `x` times a scale, or times one scale per channel, in fixed point with two roundings."""
    multiplier, shift = fixed_point(scale)
    return call("rescale", x, constant(multiplier), constant(shift))


def rescale_double(x: Expr, scale: ArrayLike) -> Expr:
    """The int32 nearest to an integer times a scale, as float64 arithmetic gives it."""
    return Call("rescale_double", np.int32, x, constant(np.asarray(scale, np.float64).view(np.int64)))


def centered(x: Expr, tensor: Tensor) -> Expr:
    """The stored values of a quantised tensor minus its zero point, as int32."""
    return x.cast(np.int32) - tensor.zero_point


def activation_range(output: Tensor, activation: Activation = Activation.NONE) -> tuple[int, int]:
    """The least and the greatest value that a quantised output may store."""
    return stored_range(output, *activation.value)


def stored_range(output: Tensor, low: float, high: float) -> tuple[int, int]:
    """Convert two real bounds to stored values of a quantised output."""
    limits = np.iinfo(output.dtype)
    with np.errstate(over="ignore"):
        steps = (np.array([low, high], np.float32) / np.float32(output.scale)).astype(np.float64)
    low, high = np.clip(np.trunc(steps + np.copysign(0.5, steps)) + output.zero_point, limits.min, limits.max)
    return int(low), int(high)


def saturate(x: Expr, output: Tensor, activation: Activation = Activation.NONE) -> Expr:
    """Convert int32 multiples of the output's scale to stored values, clamped to the activation's range."""
    return clamp(x + output.zero_point, *activation_range(output, activation)).cast(output.dtype)


def activate(x: Expr, activation: Activation) -> Expr:
    """The fused activation of a tensor that is not quantised."""
    return clamp(x, *activation.value)
