"""Ops that read or change only a shape."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..model import Kind, Model


@cases(dtype=("float32", "uint8", "int8"))
def reshape(model: Model, dtype: str) -> None:
    x = model.input((2, 3, 4), Kind.of(dtype))
    model.op("RESHAPE", [x, model.constant([4, -1])], x.kind)
    model.op("RESHAPE", [x], x.kind, schema.ReshapeOptionsT(newShape=[24]))
    column = model.input((1, 5, 1, 1), x.kind)
    for axes in ([], [0], [-1, 2, 2]):
        model.op("SQUEEZE", [column], x.kind, schema.SqueezeOptionsT(axes))


@cases()
def reshape_to_a_computed_shape(model: Model) -> None:
    x = model.input((12,), Kind.of("float32"))
    shapes = iter([[4, 3], [2, 6]])
    shape = model.input((2,), Kind.of("int32"), lambda _: next(shapes))
    model.op("RESHAPE", [model.op("ADD", [x, x], x.kind, schema.AddOptionsT()), shape], x.kind)
