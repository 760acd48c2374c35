"""Pools."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from ...graph import Array, Shape
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model, WithBody
from .stablehlo import body

DTYPES = ("float32", "uint8", "int8", "int16")
TOLERANCE = Tolerance(relative=1e-6, absolute=1e-6)  # sums of inputs of magnitude 4, in any order


@dataclass(frozen=True)
class Layer:
    """The shape and attributes of one pool."""

    image: Shape
    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    padding: str = "SAME"
    activation: str = "NONE"

    def options(self) -> Any:
        """The schema's options table."""
        return schema.Pool2DOptionsT(
            padding=getattr(schema.Padding, self.padding),
            strideH=self.stride[0],
            strideW=self.stride[1],
            filterHeight=self.size[0],
            filterWidth=self.size[1],
            fusedActivationFunction=getattr(schema.ActivationFunctionType, self.activation),
        )


LAYERS = {
    "sliding": (
        Layer((1, 8, 8, 64), (2, 2), (2, 2), "VALID"),
        Layer((2, 7, 10, 19), (3, 3), (2, 2), activation="RELU6"),
        Layer((2, 11, 13, 19), (3, 4), (1, 2)),
        Layer((1, 5, 21, 3), (4, 2), (3, 1), activation="RELU_N1_TO_1"),
    ),
    "wide": (
        Layer((1, 7, 7, 83), (7, 7), padding="VALID"),
        Layer((1, 3, 2, 16), (5, 6), activation="RELU"),
        Layer((1, 70, 60, 1), (70, 59), padding="VALID"),
    ),
}


@cases(dtype=DTYPES, layers=LAYERS)
def pool_2d(model: Model, dtype: str, layers: tuple[Layer, ...]) -> None:
    model.tolerance = TOLERANCE
    for layer in layers:
        x = model.input(layer.image, Kind.of(dtype))
        for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
            model.op(op, [x], x.kind, layer.options())


@cases()
def l2_pool_2d(model: Model) -> None:
    model.tolerance = TOLERANCE
    for layer in LAYERS["sliding"]:
        model.op("L2_POOL_2D", [model.input(layer.image, Kind.of("float32"))], Kind.of("float32"), layer.options())


@cases()
def pool_2d_not_finite(model: Model) -> None:
    model.tolerance = TOLERANCE
    values = [-np.inf, -np.inf, np.inf, 1, np.nan, 1, np.nan, np.nan, -np.inf, np.inf]
    x = model.input((1, 1, len(values), 1), Kind.of("float32"), values)
    for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        model.op(op, [x], x.kind, Layer((), (1, 2), padding="VALID").options())


@cases(dtype=("float32", "int8", "int16"), padding=("SAME", "VALID"))
def pool_3d(model: Model, dtype: str, padding: str) -> None:
    size, stride = (3, 2, 3), (2, 1, 2)
    options = flexbuffers.Builder()
    with options.Map():
        options.String("data_format", "NDHWC")
        options.String("padding", padding)
        options.TypedVectorFromElements("ksize", [1, *size, 1])
        options.TypedVectorFromElements("strides", [1, *stride, 1])
    content = bytes(options.Finish())
    x = model.input((2, 5, 4, 6, 19), Kind.of(dtype))
    for op in ("AveragePool3D", "MaxPool3D"):
        model.op(op, [x], x.kind, content)

    def expected(values: Array) -> list[Array]:
        """By TensorFlow's definition, with NaN as the padding."""
        widths = [(1, 1), (0, 1), (0, 1)] if padding == "SAME" else [(0, 0)] * 3
        padded = np.pad(values.astype(float), [(0, 0), *widths, (0, 0)], constant_values=np.nan)
        windows = np.lib.stride_tricks.sliding_window_view(padded, size, (1, 2, 3))[:, ::2, :, ::2]
        mean = np.nanmean(windows, (5, 6, 7))
        return [mean if dtype == "float32" else np.trunc(mean + np.copysign(0.5, mean)), np.nanmax(windows, (5, 6, 7))]

    model.tolerance, model.expected = TOLERANCE, expected


@cases()
def reduce_window(model: Model) -> None:
    for dtype, function in (
        ("float32", "MAXIMUM"),
        ("float32", "MUL"),
        ("float64", "MINIMUM"),
        ("int8", "ADD"),
        ("uint8", "MAXIMUM"),
        ("int64", "MUL"),
        ("int16", "ALL"),
        ("bool", "ANY"),
    ):
        kind = Kind(np.dtype(dtype), None, -2, 2) if function == "ALL" else Kind.of(dtype)
        window = [model.constant(numbers, "int64") for numbers in ([2, 3, 1], [1, 2, 1], [2, 1, 1])]
        options = schema.ReduceWindowOptionsT(getattr(schema.ReduceWindowFunction, function))
        initial = model.constant(0 if function == "ANY" else 2, kind)
        model.op("REDUCE_WINDOW", [model.input((4, 6, 17), kind), initial, *window], kind, options)
    model.tolerance = Tolerance(relative=2e-6)


@cases()
def stablehlo_reduce_window(model: Model) -> None:
    """A pool, a running sum as JAX writes it, and a window over an input that is dilated and cropped."""
    for dtype, op, size, stride, input_dilation, dilation, margins in (
        ("float32", "STABLEHLO_MAXIMUM", [3, 3, 1], [2, 2, 1], [1, 1, 1], [1, 1, 1], [1, 1, 0, 1, 0, 0]),
        ("float32", "STABLEHLO_ADD", [1, 1, 17], [1, 1, 1], [1, 1, 1], [1, 1, 1], [0, 0, 0, 0, 16, 0]),
        ("int32", "MINIMUM", [2, 1, 2], [1, 3, 2], [2, 1, 3], [2, 1, 3], [-1, 2, 0, -1, 1, -3]),
        ("bool", "LOGICAL_AND", [1, 2, 1], [1, 1, 1], [1, 1, 1], [1, 1, 1], [0, 0, 1, 0, 0, 0]),
    ):
        kind = Kind.of(dtype)
        options = schema.StablehloReduceWindowOptionsT(size, stride, input_dilation, dilation, margins)
        inputs = [model.input((4, 6, 17), kind), model.input((), kind, True if dtype == "bool" else None)]
        model.op("STABLEHLO_REDUCE_WINDOW", inputs, kind, WithBody(options, "bodySubgraphIndex", body(op, kind)))
    model.tolerance = Tolerance(relative=2e-6, of_largest=2e-6, absolute=1e-6)
