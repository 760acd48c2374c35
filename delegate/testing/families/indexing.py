"""Ops that take their positions from a tensor of indices."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...dtypes import as_dtype
from ...graph import Quantization, Shape
from ..case import cases
from ..model import Kind, Model, ModelTensor
from .movement import COMMON, WIDTHS, kinds


def _indices(model: Model, shape: Shape, limits: int | Shape, dtype: str = "int32") -> ModelTensor:
    return model.input(shape, Kind(np.dtype(dtype)), lambda rng: rng.integers(0, limits, shape))


@cases(dtypes={**WIDTHS, "bool": ("bool",)})
def gather(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        x = model.input((3, 5, 65), kind)
        model.op("GATHER", [x, _indices(model, (2, 4), 5)], kind, schema.GatherOptionsT(1))
        model.op("GATHER", [x, _indices(model, (3, 17), 65, "int64")], kind, schema.GatherOptionsT(-1, 1))
        model.op("GATHER_ND", [x, _indices(model, (4, 2), (3, 5), "int64")], kind)


@cases()
def gather_at_every_depth(model: Model) -> None:
    x = model.input((3, 5, 16), Kind.of("float32"))
    model.op("GATHER", [x, _indices(model, (), 3, "int16")], x.kind, schema.GatherOptionsT(0))
    model.op("GATHER", [x, model.constant(4)], x.kind, schema.GatherOptionsT(1))
    model.op("GATHER", [x, model.constant([15, 0, 15])], x.kind, schema.GatherOptionsT(2))
    model.op("GATHER", [x, _indices(model, (3, 5, 2), 16)], x.kind, schema.GatherOptionsT(2, -1))
    model.op("GATHER_ND", [x, _indices(model, (2, 33, 3), (3, 5, 16))], x.kind)
    model.op("GATHER_ND", [x, _indices(model, (1,), 3, "int16")], x.kind)


@cases()
def embedding_lookup(model: Model) -> None:
    for kind in kinds(("float32", "int8")):
        model.op("EMBEDDING_LOOKUP", [_indices(model, (5,), 9), model.random_constant((9, 2, 17), kind)], kind)


@cases(dtype=("int8", "uint8", "int4", "int2"))
def embedding_lookup_that_dequantizes(model: Model, dtype: str) -> None:
    for scales in (0.013, np.geomspace(1e-3, 10, 9)):
        table = model.random_constant(
            (9, 68 if dtype == "int2" else 66), Kind.quantized(as_dtype(dtype), Quantization(scales))
        )
        model.op("EMBEDDING_LOOKUP", [_indices(model, (5,), 9), table], Kind.of("float32"))


@cases(dtypes={**COMMON, "bool": ("bool",)})
def scatter_nd(model: Model, dtypes: tuple[str, ...]) -> None:
    """There are more updates than places, so some are added up."""
    for kind in kinds(dtypes):
        rows, elements = model.input((2, 4, 65), kind), model.input((17,), kind)
        model.op("SCATTER_ND", [_indices(model, (2, 4, 1), 5), rows, model.constant([5, 65])], kind)
        model.op("SCATTER_ND", [_indices(model, (17, 2), (3, 4)), elements, model.constant([3, 4])], kind)


@cases(dtypes={**COMMON, "bool": ("bool",)})
def one_hot(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        values = [model.input((), kind), model.random_constant((), kind)]
        for axis, depth, dtype in ((-1, 65, "int32"), (0, 3, "int64")):
            indices = model.input((2, 17), Kind.of(dtype, -2, depth + 1))
            model.op("ONE_HOT", [indices, model.constant(depth), *values], kind, schema.OneHotOptionsT(axis))


@cases()
def stablehlo_gather(model: Model) -> None:
    """Some windows start out of range, and are shifted into it."""
    for position, kind in enumerate(kinds(("float32", "int8", "int16", "int64", "bool"))):
        shape, window_axes, collapsed, indexed, vector_axis, sizes = (
            ((2, 3, 2), [0, 3], [1], [2, 0], 2, [2, 1, 3]),
            ((9, 1), [1, 2], [0], [0], 1, [1, 5, 17]),
            ((3, 17), [], [0, 1, 2], [0, 1, 2], 0, [1, 1, 1]),
        )[position % 3]
        indices = model.input(shape, Kind.of("int64" if position % 2 else "int32", -2, 18 if position % 3 == 0 else 4))
        options = schema.StablehloGatherOptionsT(window_axes, collapsed, indexed, vector_axis, sizes)
        result = model.op("STABLEHLO_GATHER", [model.input((3, 5, 17), kind), indices], kind, options)
        batch = [extent for axis, extent in enumerate(shape) if axis != vector_axis]
        window = [size for axis, size in enumerate(sizes) if axis not in collapsed]
        # TFLite takes the result's rank from the model.
        rank = len(batch) + len(window)
        result.shape = tuple((window if axis in window_axes else batch).pop(0) for axis in range(rank))
