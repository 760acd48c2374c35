"""Weights that have a scale for each block of a row."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...dtypes import as_dtype, integer_range
from ...graph import Array, Shape
from ..case import cases
from ..model import Kind, Model, ModelTensor
from .elementwise import FLOAT
from .weighted import TOLERANCE

DTYPES = ("int2", "int4", "int8")


def blockwise(model: Model, dtype: str, shape: Shape, block: int) -> tuple[ModelTensor, Array]:
    """The weights, and the real values that they stand for."""
    weights = model.random_constant(shape, Kind.quantized(as_dtype(dtype), None))
    size = 1 / (-integer_range(dtype)[0] * np.sqrt(shape[1]))
    scales = model.random_constant((shape[0], shape[1] // block), Kind.of("float16", -size, 2 * size))
    weights.blocks = schema.BlockwiseQuantizationT(scales=scales.index, zeroPoints=-1, blockSize=block)
    return weights, np.asarray(weights.values).astype(float) * np.repeat(np.asarray(scales.values), block, axis=1)


@cases(size=[(1, 32, 4, 32), (1, 192, 130, 32), (13, 96, 19, 16), (5, 256, 64, 128)])
def fully_connected_blockwise(model: Model, size: Shape) -> None:
    rows, depth, units, block = size
    x, (weights, _) = model.input((1, rows, depth), FLOAT), blockwise(model, "int4", (units, depth), block)
    bias = model.random_constant((units,), FLOAT)
    model.op("FULLY_CONNECTED", [x, weights, bias], FLOAT, schema.FullyConnectedOptionsT())
    model.op("FULLY_CONNECTED", [x, weights, None], FLOAT, schema.FullyConnectedOptionsT(keepNumDims=True))
    model.tolerance = TOLERANCE


@cases(dtype=DTYPES)
def fully_connected_blockwise_beyond_litert(model: Model, dtype: str) -> None:
    """Its kernel has only int4, and ignores the activation. These rows quantise without loss."""

    def draw(rng: np.random.Generator) -> Array:
        steps = rng.integers(-55, 201, (5, 60))
        steps[:, :2] = -55, 200
        return steps / 64

    weights, real = blockwise(model, dtype, (37, 60), 12)
    options = schema.FullyConnectedOptionsT(fusedActivationFunction=schema.ActivationFunctionType.RELU)
    model.op("FULLY_CONNECTED", [model.input((5, 60), FLOAT, draw), weights, None], FLOAT, options)
    model.expected = lambda x: [np.maximum(x @ real.T, 0)]
    model.tolerance = TOLERANCE


@cases(dtype=DTYPES)
def embedding_lookup_blockwise(model: Model, dtype: str) -> None:
    table, real = blockwise(model, dtype, (9, 96), 32)
    model.op("EMBEDDING_LOOKUP", [model.input((5,), Kind.of("int32", 0, 8)), table], FLOAT)
    if dtype == "int8":  # LiteRT's kernel lacks it
        model.expected = lambda indices: [real[indices]]
