"""Weights, biases and output ranges that make the results of a sum of products fill their type."""

from __future__ import annotations

import math

import numpy as np

from ...graph import Quantization, Shape
from ..compare import Tolerance
from ..model import Kind, Model, ModelTensor

TOLERANCE = Tolerance(of_largest=1e-5)


def weights_and_bias(
    model: Model, x: ModelTensor, shape: Shape, channel_axis: int, per_channel: bool = True, constant: bool = True
) -> tuple[ModelTensor, ModelTensor]:
    """Scaled so that the sums spread about as widely as the input does."""
    channels = shape[channel_axis]
    size = math.sqrt(2 * channels / math.prod(shape))
    weights, bias = Kind.of("float32", -size, size), Kind.of("float32", -1, 1)
    if x.kind.quantization is not None:
        if x.kind.dtype == np.uint8:
            weights = Kind.of("uint8", -size * 0.9, size * 1.1)
        else:
            scales = size / 127 * model.rng.uniform(0.3, 1.5, channels if per_channel else 1)
            weights = Kind(np.dtype(np.int8), Quantization(scales, 0, channel_axis), -127, 127)
        assert weights.quantization is not None
        steps = x.kind.quantization.scales[0] * np.array(weights.quantization.scales)
        bias = Kind(np.dtype(np.int32), Quantization(steps), -1 / steps.max(), 1 / steps.max())
    make = model.random_constant if constant else model.input
    model.tolerance = TOLERANCE
    return make(shape, weights), make((channels,), bias)
