"""What all ops with weights share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from delegate.graph import Array, Node, Tensor
from delegate.graph.ops import Activation

from ..elementwise import clamp
from ..quantization import quantize_multiplier, rescale, round_away, saturate, wrap_int32


class Factors(NamedTuple):
    """Two operands minus their zero points, in float64, where every sum of quantised products is exact."""

    x: Array
    weights: Array
    step: Array
    """The scale of the sums, if the result is a float."""


def factors(
    x: Array, weights: Array, x_tensor: Tensor, weights_tensor: Tensor, asymmetric: bool, axes: int = 1
) -> Factors:
    """Prepare the operands. A dynamic-range input is quantised, with one scale across its last `axes` axes."""
    step = np.ones((), np.float32)
    if x.dtype == np.float32 and weights.dtype != np.float32:
        x, scale = quantize_dynamically(x, asymmetric, tuple(range(-axes, 0)))
        step = scale * weight_scales(weights_tensor).astype(np.float32)
    return Factors(
        x.astype(np.float64) - x_tensor.zero_point, weights.astype(np.float64) - weights_tensor.zero_point, step
    )


def quantize_dynamically(x: Array, asymmetric: bool, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Quantise to 8 bits, over a range that includes 0. Returns the values minus their zero point, and the scale."""
    low, high = np.fmin.reduce(x, axes, keepdims=True, initial=0), np.fmax.reduce(x, axes, keepdims=True, initial=0)
    if not asymmetric:
        reach = np.where(high == low, np.float32(127), np.maximum(-low, high))
        return np.clip(round_away(x * (np.float32(127) / reach)), -127, 127), reach / np.float32(127)
    scale = np.where(high == low, np.float32(1), (high - low) / np.float32(255))
    zero_point = round_away(np.float32(-128) - low / scale)
    return np.clip(round_away(x * (np.float32(1) / scale)), -128 - zero_point, 127 - zero_point), scale


def weight_scales(weights: Tensor) -> Array:
    """The weights' scales as an array."""
    assert weights.quantization is not None
    return np.array(weights.quantization.scales)


def output_scales(node: Node[Any]) -> Array:
    """The factors that convert the integer sums to the output's scale."""
    return node.inputs[0].scale * weight_scales(node.inputs[1]) / node.output.scale


def rescale_sum(total: Array, scales: Array, wide: bool) -> Array:
    """Rescale in fixed point. A `wide` sum is an int64; its multiplier has only 15 bits, and it is rounded once."""
    if not wide:
        return rescale(wrap_int32(total), scales)
    multiplier, shift = quantize_multiplier(scales)
    multiplier, shift = np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), np.maximum(15 - shift.astype(np.int64), 1)
    return wrap_int32((total * multiplier + (1 << (shift - 1))) >> shift)


def has_wide_sums(node: Node[Any]) -> bool:
    """Whether TFLite accumulates in int64, as it does for an int16 input without an int32 bias."""
    return node.inputs[0].dtype == np.int16 and all(bias.dtype == np.int64 for bias in node.inputs[2:])


def finish(
    total: Array,
    step: Array,
    bias: Array | None,
    output: Tensor,
    activation: Activation,
    requantize: Callable[[Array], Array],
    finite: bool = False,
) -> Array:
    """Add the bias to sums [..., channels], and apply the activation. `requantize` serves a quantised output."""
    bias = np.zeros(1, output.dtype) if bias is None else bias.ravel()
    if output.dtype == np.float32:
        real = total.astype(np.float32) * step + bias
        return clamp(real, *activation.bounds(output.dtype, finite)).reshape(output.shape)
    return saturate(requantize(total.astype(np.int64) + bias), output, activation).reshape(output.shape)
