"""Ops that find elements."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...graph import Shape
from ..case import cases
from ..model import Kind, Model, ModelTensor

EDGES = (np.nan, -np.inf, -1.5, -0.0, 0.0, 1e-30, 2, np.inf)


def with_ties(model: Model, shape: Shape, dtype: str) -> ModelTensor:
    """An input with only a few distinct values, including the type's smallest and largest."""
    if dtype in ("float32", "bool"):
        values = np.array(EDGES if dtype == "float32" else (False, True))
    else:
        limits = np.iinfo(dtype)
        values = np.array([limits.min, limits.min + 1, 0, 0, 1, 99, limits.max - 1, limits.max], dtype)
    return model.input(shape, Kind.of(dtype), lambda rng: rng.choice(values, shape))


def arg(model: Model, op: str, x: ModelTensor, axis: int, dtype: str) -> None:
    """Add an ARG_MAX or an ARG_MIN."""
    options = schema.ArgMaxOptionsT if op == "ARG_MAX" else schema.ArgMinOptionsT
    index_type = getattr(schema.TensorType, dtype.upper())
    model.op(op, [x, model.constant(axis, dtype)], Kind.of(dtype), options(index_type))


@cases(dtype=("float32", "uint8", "int8", "int32", "bool"))
def arg_max_and_min(model: Model, dtype: str) -> None:
    for op, index_type in (("ARG_MAX", "int64"), ("ARG_MIN", "int32")):
        arg(model, op, with_ties(model, (5, 2, 67), dtype), 1, index_type)
        arg(model, op, model.input((19, 21), Kind.of(dtype)), -1, index_type)
    arg(model, "ARG_MAX", model.input((40000,), Kind.of(dtype), np.arange(40000) // 35000), 0, "int32")


@cases(dtype=("float32", "uint8", "int8", "int16", "int32", "int64"))
def top_k(model: Model, dtype: str) -> None:
    for x, k, index_type in (
        (with_ties(model, (2, 3, 17), dtype), 17, "int32"),
        *((with_ties(model, (3, 9), dtype), k, "int32") for k in (1, 2, 8)),
        (with_ties(model, (2, 70), dtype), 40, "int32"),
        (with_ties(model, (2, 2100), dtype), 3, "int32"),
        (model.input((2, 701), Kind.of(dtype, -500, 500)), 33, "int32"),
        (model.input((1001,), Kind.of(dtype, -500, 500)), 5, "int16"),
    ):
        model.node("TOPK_V2", [x, model.constant(k)], [x.kind, Kind(np.dtype(index_type))])


@cases()
def top_k_computed(model: Model) -> None:
    x = model.input((3, 64), Kind.of("float32"))
    model.node("TOPK_V2", [x, model.input((), Kind.of("int32", 1, 64))], [x.kind, Kind.of("int32")])


@cases(dtype=("bool", "float32", "uint8", "int8", "uint32", "int32", "int64"))
def where(model: Model, dtype: str) -> None:
    model.op("WHERE", [with_ties(model, (3, 5, 7), dtype)], Kind.of("int64"))


@cases()
def where_none_or_all(model: Model) -> None:
    for value in (False, True):
        model.op("WHERE", [model.input((64,), Kind.of("bool"), [value] * 64)], Kind.of("int64"))
