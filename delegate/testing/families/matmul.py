"""Matrix products."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from ...graph import Shape
from ..case import cases
from ..model import Kind, Model
from .weighted import weights_and_bias

DTYPES = ("float32", "uint8", "int8")


@cases(dtype=DTYPES, size=[(1, 1, 1), (1, 256, 130), (13, 37, 19)])
def fully_connected(model: Model, dtype: str, size: Shape) -> None:
    rows, depth, units = size
    x = model.input((rows, depth), Kind.of(dtype))
    weights, bias = weights_and_bias(model, x, (units, depth), 0)
    options = schema.FullyConnectedOptionsT(fusedActivationFunction=schema.ActivationFunctionType.RELU6 * (rows > 1))
    model.op("FULLY_CONNECTED", [x, weights, bias], Kind.of(dtype, -5, 7), options)


@cases(dtype=DTYPES)
def fully_connected_without_bias_keeping_dims(model: Model, dtype: str) -> None:
    x = model.input((2, 1, 3, 2, 8), Kind.of(dtype))
    weights, _ = weights_and_bias(model, x, (5, 8), 0, per_channel=False)
    model.op("FULLY_CONNECTED", [x, weights, None], Kind.of(dtype), schema.FullyConnectedOptionsT(keepNumDims=True))
