"""Weights, biases and output ranges chosen so that sums of products cover the range of their type."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...bit_packing import NARROW_INTEGERS
from ...dtypes import integer_range
from ...graph import Array, Quantization, Shape
from ..compare import Tolerance
from ..model import Kind, Model, ModelTensor

TOLERANCE = Tolerance(of_largest=1e-5)


@dataclass(frozen=True)
class Scheme:
    """The element types of an op with weights."""

    x: str
    weights: str
    bias: str
    per_channel: bool = False

    def input(self, model: Model, shape: Shape) -> ModelTensor:
        """Add a random input."""
        return model.input(shape, Kind.of(self.x))

    @property
    def output(self) -> Kind:
        """The Kind of the result."""
        return Kind.of(self.x, -5, 7)

    def weight_kind(self, model: Model, shape: Shape, channel_axis: int, terms: float | None = None) -> Kind:
        """The Kind of the weights, scaled so that a sum of `terms` products spreads about as widely as the input."""
        channels = shape[channel_axis]
        size = math.sqrt(2 / max(terms or math.prod(shape) / channels, 1))
        if self.weights == "float32":
            return Kind.of("float32", -size, size)
        # old models label int8 data as uint8; avoid 128, which is -128
        if self.weights == "uint8" and self.x == "float32":
            return Kind(np.dtype(np.uint8), Quantization(size / 127), 129, 255)
        if self.weights == "uint8":
            return Kind.of("uint8", -size * 0.9, size * 1.1)
        _, greatest = integer_range(self.weights)
        scales = size / greatest * model.rng.uniform(0.3, 1.5, channels if self.per_channel else 1)
        least = -2 if self.weights == "int2" else -greatest  # int2 has only four values, so use -2 as well
        return Kind(np.dtype(self.weights), Quantization(scales, 0, channel_axis), least, greatest)

    def weights_and_bias(
        self, model: Model, x: ModelTensor, shape: Shape, channel_axis: int, constant: bool = True
    ) -> tuple[ModelTensor, ModelTensor]:
        """Add random weights and a matching bias, as constants or as inputs."""
        weights, bias = self.weight_kind(model, shape, channel_axis), Kind.of("float32", -1, 1)
        if x.kind.quantization is not None and weights.quantization is not None:
            steps = x.kind.quantization.scales[0] * np.array(weights.quantization.scales)
            reach = min(1 / steps.max(), 2**30)
            bias = Kind(np.dtype(self.bias), Quantization(steps), -reach, reach)
        make = model.random_constant if constant or self.weights in NARROW_INTEGERS else model.input
        model.tolerance = TOLERANCE
        return make(shape, weights), make((shape[channel_axis],), bias)


SCHEMES = {
    "float32": Scheme("float32", "float32", "float32"),
    "uint8": Scheme("uint8", "uint8", "int32"),
    "int8": Scheme("int8", "int8", "int32", per_channel=True),
    "int8_per_tensor": Scheme("int8", "int8", "int32"),
    "int8x4": Scheme("int8", "int4", "int32", per_channel=True),
    "int16x8": Scheme("int16", "int8", "int64", per_channel=True),
    "int16x8_per_tensor": Scheme("int16", "int8", "int64"),
    "int16x8_bias32": Scheme("int16", "int8", "int32", per_channel=True),
    "int16x4": Scheme("int16", "int4", "int64", per_channel=True),
    "int16x16": Scheme("int16", "int16", "int64"),
    "int16x16_per_channel": Scheme("int16", "int16", "int64", per_channel=True),
    "dynamic_range": Scheme("float32", "int8", "float32", per_channel=True),
    "dynamic_range_per_tensor": Scheme("float32", "int8", "float32"),
    "dynamic_range_int4": Scheme("float32", "int4", "float32", per_channel=True),
    "dynamic_range_uint8": Scheme("float32", "uint8", "float32"),
}


def spoil(model: Model) -> None:
    """Put both infinities and a NaN into each input. The tolerance is absolute, as some results are huge."""
    for tensor in model.inputs:

        def draw(rng: np.random.Generator, tensor: ModelTensor = tensor) -> Array:
            values = tensor.kind.random(tensor.shape or (), rng)
            values.flat[[0, values.size // 2, -1]] = np.inf, -np.inf, np.nan
            return values

        tensor.values = draw
    model.tolerance = Tolerance(absolute=4 * TOLERANCE.of_largest)  # the other results reach 4 or more


def schemes(*names: str) -> dict[str, Scheme]:
    """The named entries of SCHEMES."""
    return {name: SCHEMES[name] for name in names}


BASIC = schemes("float32", "uint8", "int8")
