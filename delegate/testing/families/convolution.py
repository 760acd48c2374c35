"""Convolutions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...graph import Array, Quantization, Shape
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model
from .weighted import BASIC, SCHEMES, TOLERANCE, Scheme, schemes, spoil


@dataclass(frozen=True)
class Layer:
    """The shapes and attributes of one convolution."""

    image: Shape
    weights: Shape
    stride: Shape = (1, 1)
    dilation: Shape = (1, 1)
    padding: str = "SAME"
    activation: str = "NONE"
    constant: bool = True
    size: Shape = ()
    """The spatial extents of a transposed convolution's output."""
    bias: bool = True

    def options(self) -> dict[str, int]:
        """The fields of the schema's options table."""
        options = {
            "padding": getattr(schema.Padding, self.padding),
            "fusedActivationFunction": getattr(schema.ActivationFunctionType, self.activation),
        }
        options.update(zip(("strideW", "strideH", "strideD"), self.stride[::-1], strict=False))
        names = ("dilationWFactor", "dilationHFactor", "dilationDFactor")
        return options | dict(zip(names, self.dilation[::-1], strict=False))


CONVOLUTIONS = {
    "one_element": Layer((1, 1, 1, 1), (1, 1, 1, 1)),
    "pointwise": Layer((1, 8, 8, 32), (64, 1, 1, 32), activation="RELU6"),
    "pointwise_ragged": Layer((2, 5, 7, 19), (83, 1, 1, 19), activation="RELU"),
    "first_layer": Layer((1, 17, 20, 3), (8, 3, 3, 3), stride=(2, 2), activation="RELU6"),
    "3x3": Layer((2, 9, 15, 16), (24, 3, 3, 16)),
    "valid_oblong": Layer((1, 12, 9, 5), (17, 4, 2, 5), stride=(3, 1), padding="VALID", activation="RELU_N1_TO_1"),
    "dilated": Layer((1, 9, 8, 2), (3, 3, 3, 2), dilation=(2, 4)),
    "grouped": Layer((1, 5, 5, 4), (6, 3, 3, 2)),
    "one_channel_a_group": Layer((1, 5, 6, 4), (8, 3, 3, 1)),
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


TRANSPOSED = {
    "tiling": Layer((2, 4, 5, 16), (17, 2, 2, 16), stride=(2, 2), size=(8, 10), activation="RELU"),
    "overlapping": Layer((2, 5, 4, 7), (20, 3, 4, 7), stride=(2, 2), size=(9, 8)),
    "many_phases": Layer((2, 3, 4, 5), (3, 7, 8, 5), stride=(3, 4), size=(8, 16), activation="RELU"),
    "many_phases_with_gaps": Layer((1, 2, 3, 4), (2, 2, 9, 4), stride=(3, 4), padding="VALID", size=(7, 19)),
    "valid_with_gaps": Layer((1, 3, 4, 5), (3, 2, 3, 5), stride=(3, 1), padding="VALID", size=(10, 6), bias=False),
    "computed_weights": Layer((1, 1, 6, 8), (64, 1, 4, 8), stride=(1, 2), size=(1, 12), constant=False),
}
VOLUMES = {
    "same": Layer((2, 4, 5, 6, 3), (3, 3, 3, 3, 17), (1, 1, 1), (1, 1, 1), activation="RELU"),
    "strided_dilated": Layer((1, 9, 7, 8, 2), (2, 3, 2, 2, 5), (2, 1, 3), (3, 2, 1), "VALID", bias=False),
    "computed_weights": Layer((1, 5, 4, 4, 4), (2, 1, 2, 4, 3), (2, 2, 1), (1, 1, 1), constant=False),
}
TRANSPOSED_VOLUMES = {
    "overlapping": Layer((2, 2, 3, 3, 4), (3, 2, 3, 17, 4), (2, 1, 2), (1, 1, 1), activation="RELU6", size=(4, 3, 5)),
    "tiling": Layer((1, 2, 3, 2, 8), (2, 2, 2, 3, 8), (2, 2, 2), (1, 1, 1), size=(4, 6, 4), bias=False),
    "dilated": Layer((1, 3, 2, 3, 2), (3, 2, 2, 3, 2), (2, 1, 2), (3, 2, 2), "VALID", size=(11, 4, 7)),
}


def _bias_type(scheme: Scheme) -> int:
    return int(getattr(schema.TensorType, scheme.bias.upper())) if scheme.x == "int16" else 0


@cases(scheme=BASIC, layer=CONVOLUTIONS)
def conv_2d(model: Model, scheme: Scheme, layer: Layer) -> None:
    x = scheme.input(model, layer.image)
    weights, bias = scheme.weights_and_bias(model, x, layer.weights, 0, layer.constant)
    options = schema.Conv2DOptionsT(quantizedBiasType=_bias_type(scheme), **layer.options())
    model.op("CONV_2D", [x, weights, bias], scheme.output, options)


@cases(scheme={name: scheme for name, scheme in SCHEMES.items() if name not in BASIC and scheme.weights != "int16"})
def conv_2d_scheme(model: Model, scheme: Scheme) -> None:
    conv_2d(model, scheme, CONVOLUTIONS["3x3"])
    conv_2d(model, scheme, CONVOLUTIONS["pointwise_ragged"])


@cases(scheme=schemes("int16x8", "dynamic_range"))
def conv_2d_scheme_geometries(model: Model, scheme: Scheme) -> None:
    for name in "first_layer", "dilated", "grouped", "one_channel_a_group", "computed_weights":
        conv_2d(model, scheme, CONVOLUTIONS[name])


@cases(scheme=BASIC, layer=DEPTHWISE)
def depthwise_conv_2d(model: Model, scheme: Scheme, layer: Layer) -> None:
    x = scheme.input(model, layer.image)
    weights, bias = scheme.weights_and_bias(model, x, layer.weights, 3, layer.constant)
    options = schema.DepthwiseConv2DOptionsT(depthMultiplier=layer.weights[3] // layer.image[3], **layer.options())
    model.op("DEPTHWISE_CONV_2D", [x, weights, bias], scheme.output, options)


@cases(scheme=schemes("int8_per_tensor", "int8x4", "int16x8", "dynamic_range"))
def depthwise_conv_2d_scheme(model: Model, scheme: Scheme) -> None:
    for name in "3x3_narrow", "strided_ragged", "multiplier":
        depthwise_conv_2d(model, scheme, DEPTHWISE[name])


@cases()
def conv_2d_float16_weights(model: Model) -> None:
    real, half = Kind.of("float32"), Kind.of("float16", -0.3, 0.3)
    weights, bias = (
        model.op("DEQUANTIZE", [model.random_constant(s, half)], real, version=3) for s in ((17, 3, 3, 5), (17,))
    )
    options = schema.Conv2DOptionsT(**CONVOLUTIONS["3x3"].options())
    model.op("CONV_2D", [model.input((1, 6, 7, 5), real), weights, bias], real, options)
    model.tolerance = TOLERANCE


@cases(layer=VOLUMES)
def conv_3d(model: Model, layer: Layer) -> None:
    scheme = SCHEMES["float32"]
    x = scheme.input(model, layer.image)
    weights, bias = scheme.weights_and_bias(model, x, layer.weights, 4, layer.constant)
    model.op("CONV_3D", [x, weights, bias][: 2 + layer.bias], scheme.output, schema.Conv3DOptionsT(**layer.options()))


def transposed(model: Model, scheme: Scheme, layer: Layer, computed_shape: bool = False) -> None:
    """Add a transposed convolution, in two or three dimensions."""
    x, volume = scheme.input(model, layer.image), len(layer.size) == 3
    channel_axis = 3 if volume else 0
    weights, bias = scheme.weights_and_bias(model, x, layer.weights, channel_axis, layer.constant)
    extents = (layer.image[0], *layer.size, layer.weights[channel_axis])
    shape = model.input((len(extents),), Kind.of("int32"), extents) if computed_shape else model.constant(extents)
    inputs = [shape, weights, x, bias][: 3 + layer.bias]
    if volume:
        model.op("CONV_3D_TRANSPOSE", inputs, scheme.output, schema.Conv3DOptionsT(**layer.options()))
        return
    fields = {name: value for name, value in layer.options().items() if not name.startswith("dilation")}
    options = schema.TransposeConvOptionsT(quantizedBiasType=_bias_type(scheme), **fields)
    model.op("TRANSPOSE_CONV", inputs, scheme.output, options, version=5 if scheme is SCHEMES["int16x8_bias32"] else 4)


@cases(scheme=BASIC, layer=TRANSPOSED)
def transpose_conv(model: Model, scheme: Scheme, layer: Layer) -> None:
    transposed(model, scheme, layer)


@cases(scheme=schemes("int16x8", "int16x8_bias32", "dynamic_range"))
def transpose_conv_scheme(model: Model, scheme: Scheme) -> None:
    for name in "tiling", "overlapping", "valid_with_gaps":
        transposed(model, scheme, TRANSPOSED[name])


@cases()
def transpose_conv_computed_shape(model: Model) -> None:
    transposed(model, SCHEMES["float32"], TRANSPOSED["overlapping"], computed_shape=True)


@cases(layer=TRANSPOSED_VOLUMES)
def conv_3d_transpose(model: Model, layer: Layer) -> None:
    transposed(model, SCHEMES["float32"], layer)


@cases()
def convolutions_not_finite(model: Model) -> None:
    real = SCHEMES["float32"]
    for layer in CONVOLUTIONS["pointwise_ragged"], CONVOLUTIONS["3x3"], Layer((1, 12, 12, 16), (16, 3, 3, 16)):
        conv_2d(model, real, layer)  # the last layer suits Winograd's method
    depthwise_conv_2d(model, real, DEPTHWISE["3x3_narrow"])
    conv_3d(model, VOLUMES["strided_dilated"])
    transposed(model, real, TRANSPOSED["valid_with_gaps"])
    transposed(model, real, TRANSPOSED_VOLUMES["tiling"])
    spoil(model)


@cases()
def infinite_weights_skip_the_padding(model: Model) -> None:
    real = SCHEMES["float32"]
    for constant in False, True:
        conv_2d(model, real, Layer((1, 5, 4, 4), (6, 3, 3, 2), stride=(2, 1), constant=constant))
        depthwise_conv_2d(model, real, Layer((1, 4, 4, 5), (1, 3, 3, 5), constant=constant))
    conv_2d(model, real, Layer((1, 4, 4, 1), (1, 3, 3, 1), constant=False))
    conv_3d(model, Layer((1, 3, 2, 2, 2), (3, 1, 3, 2, 2), (1, 1, 1), (1, 1, 1), constant=False))
    transposed(model, real, Layer((1, 1, 3, 2), (2, 1, 3, 2), size=(1, 3), constant=False))
    for node in model.nodes:
        weights = node.inputs[1]
        assert weights is not None
        weights.values = weights.kind.random(weights.shape or (), model.rng)
        weights.values.flat[0] = np.inf
    model.tolerance = Tolerance(absolute=4 * TOLERANCE.of_largest)  # as for `spoil`


@cases()
def convolutions_with_dead_channels(model: Model) -> None:
    """A dead channel has a tiny scale. If calibration saw only dead channels, the output's scale is tiny too."""
    x = model.input((1, 3, 3, 4), Kind.of("int8"))
    for reach in 4, 1e-8:
        for op, axis, options in (
            ("CONV_2D", 0, schema.Conv2DOptionsT(strideW=1, strideH=1)),
            ("DEPTHWISE_CONV_2D", 3, schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1)),
        ):
            kind = Kind.quantized("int8", Quantization([3e-3, 1e-11, 1e-40, 1e-4], 0, axis))
            weights = model.random_constant((1 if axis else 4, 2, 2, 4), kind)
            model.op(op, [x, weights, model.constant([7, -900, 2**30, 0])], Kind.of("int8", -reach, reach), options)


@cases(padding=["SAME", "VALID"])
def convolution_2d_transpose_bias(model: Model, padding: str) -> None:
    x = model.input((1, 4, 5, 6), Kind.of("float32"))
    weights, bias = SCHEMES["float32"].weights_and_bias(model, x, (3, 4, 3, 6), 0)
    options = np.array([1 if padding == "SAME" else 2, 1, 2], "<i4").tobytes()  # strides of 1 across and 2 down
    model.op("Convolution2DTransposeBias", [x, weights, bias], Kind.of("float32"), options)

    def expected(image: Array) -> list[Array]:
        full = np.zeros((1, 10, 7, 3)) + np.asarray(bias.values)
        for row, column in np.ndindex(4, 5):
            window = np.einsum("ohwi,i->hwo", np.asarray(weights.values), image[0, row, column])
            full[0, 2 * row : 2 * row + 4, column : column + 3] += window
        return [full[:, 1:-1, 1:-1] if padding == "SAME" else full]

    model.expected = expected
