"""Sparse constants."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from ...graph import Quantization, Shape
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model, ModelTensor

_SUM_ERROR = 2e-6


def _sparse(model: Model, shape: Shape, kind: Kind, block: tuple[int, int] = (1, 1)) -> ModelTensor:
    """A sparse constant in which a third of the blocks are nonzero. Blocks span the first and the last axis."""
    grid = (shape[0] // block[0], *shape[1:-1], shape[-1] // block[1])
    kept = model.rng.random(grid).reshape(-1, grid[-1]) < 1 / 3
    blocked = {axis: size for axis, size in zip((0, len(shape) - 1), block, strict=True) if size > 1}
    compressed = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT([0, *kept.sum(axis=1).cumsum().tolist()]),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(kept.nonzero()[1].tolist()),
    )
    levels = [schema.DimensionMetadataT(denseSize=extent) for extent in (*grid[:-1], *blocked.values())]
    levels.insert(len(shape) - 1, compressed)
    tensor = model.random_constant((int(kept.sum()), *block), kind)
    tensor.shape, tensor.sparsity = shape, schema.SparsityParametersT(list(range(len(levels))), list(blocked), levels)
    return tensor


@cases(dtype=("float32", "float16", "int8"))
def densify(model: Model, dtype: str) -> None:
    kind = Kind.of(dtype)
    for shape, block in (((5, 7), (1, 1)), ((6, 2, 3, 12), (2, 4))):
        model.op("DENSIFY", [_sparse(model, shape, kind, block)], kind)


@cases()
def sparse_weights(model: Model) -> None:
    model.tolerance = Tolerance(of_largest=_SUM_ERROR)
    kind = Kind.of("float32")
    rows, image = model.input((3, 32), kind), model.input((1, 4, 5, 8), kind)
    for block in ((1, 1), (1, 4)):
        inputs = [rows, _sparse(model, (17, 32), kind, block), model.random_constant((17,), kind)]
        model.op("FULLY_CONNECTED", inputs, kind, schema.FullyConnectedOptionsT(), version=8)
    weights = model.op("DENSIFY", [_sparse(model, (16, 1, 1, 8), kind, (4, 1))], kind)
    options = schema.Conv2DOptionsT(strideW=1, strideH=1)
    model.op("CONV_2D", [image, weights, model.random_constant((16,), kind)], kind, options)


@cases(dtype=("int8", "float32"), scales={"per_tensor": 0.011, "per_channel": np.linspace(0.004, 0.02, 33)})
def sparse_int8_weights(model: Model, dtype: str, scales: ArrayLike) -> None:
    model.tolerance = Tolerance(of_largest=_SUM_ERROR)
    x = model.input((40, 48), Kind.of(dtype))
    weights = _sparse(model, (33, 48), Kind(np.dtype(np.int8), Quantization(scales), -127, 127), (1, 16))
    bias = x.kind
    if x.kind.quantization:
        bias = Kind(np.dtype(np.int32), Quantization(np.multiply(scales, x.kind.quantization.scales)), -999, 999)
    inputs = [x, weights, model.random_constant((33,), bias)]
    model.op("FULLY_CONNECTED", inputs, Kind.of(dtype, -9, 8), schema.FullyConnectedOptionsT(), version=8)
