"""Convolutions."""

from __future__ import annotations

from dataclasses import dataclass

from ai_edge_litert import schema_py_generated as schema

from ...graph import Shape
from ..case import cases
from ..model import Kind, Model
from .weighted import weights_and_bias

DTYPES = ("float32", "uint8", "int8")


@dataclass(frozen=True)
class Layer:
    image: Shape
    weights: Shape
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: str = "SAME"
    activation: str = "NONE"
    constant: bool = True

    def options(self) -> dict[str, int]:
        return {
            "padding": getattr(schema.Padding, self.padding),
            "strideH": self.stride[0],
            "strideW": self.stride[1],
            "dilationHFactor": self.dilation[0],
            "dilationWFactor": self.dilation[1],
            "fusedActivationFunction": getattr(schema.ActivationFunctionType, self.activation),
        }


CONVOLUTIONS = {
    "one_element": Layer((1, 1, 1, 1), (1, 1, 1, 1)),
    "pointwise": Layer((1, 8, 8, 32), (64, 1, 1, 32), activation="RELU6"),
    "pointwise_ragged": Layer((2, 5, 7, 19), (83, 1, 1, 19), activation="RELU"),
    "first_layer": Layer((1, 17, 20, 3), (8, 3, 3, 3), stride=(2, 2), activation="RELU6"),
    "3x3": Layer((2, 9, 15, 16), (24, 3, 3, 16)),
    "valid_oblong": Layer((1, 12, 9, 5), (17, 4, 2, 5), stride=(3, 1), padding="VALID", activation="RELU_N1_TO_1"),
    "dilated": Layer((1, 9, 8, 2), (3, 3, 3, 2), dilation=(2, 4)),
    "grouped": Layer((1, 5, 5, 4), (6, 3, 3, 2)),
    "computed_weights": Layer((1, 6, 6, 5), (20, 2, 3, 5), constant=False),
}
DEPTHWISE = {
    "3x3": Layer((1, 8, 8, 64), (1, 3, 3, 64), activation="RELU6"),
    "3x3_narrow": Layer((2, 7, 21, 8), (1, 3, 3, 8)),
    "strided_ragged": Layer((1, 11, 14, 83), (1, 3, 3, 83), stride=(2, 2), activation="RELU"),
    "5x5_valid": Layer((1, 9, 12, 24), (1, 5, 5, 24), stride=(1, 2), padding="VALID"),
    "dilated": Layer((1, 9, 8, 2), (1, 3, 3, 2), dilation=(2, 4)),
    "multiplier": Layer((1, 5, 5, 3), (1, 3, 3, 6)),
    "multiplier_of_one_channel": Layer((1, 5, 5, 1), (1, 3, 3, 8)),
    "computed_weights": Layer((1, 6, 6, 20), (1, 2, 3, 20), constant=False),
}


@cases(dtype=DTYPES, layer=CONVOLUTIONS)
def conv_2d(model: Model, dtype: str, layer: Layer) -> None:
    x = model.input(layer.image, Kind.of(dtype))
    weights, bias = weights_and_bias(model, x, layer.weights, 0, constant=layer.constant)
    model.op("CONV_2D", [x, weights, bias], Kind.of(dtype, -5, 7), schema.Conv2DOptionsT(**layer.options()))


@cases(dtype=DTYPES, layer=DEPTHWISE)
def depthwise_conv_2d(model: Model, dtype: str, layer: Layer) -> None:
    x = model.input(layer.image, Kind.of(dtype))
    weights, bias = weights_and_bias(model, x, layer.weights, 3, constant=layer.constant)
    options = schema.DepthwiseConv2DOptionsT(depthMultiplier=layer.weights[3] // layer.image[3], **layer.options())
    model.op("DEPTHWISE_CONV_2D", [x, weights, bias], Kind.of(dtype, -5, 7), options)
