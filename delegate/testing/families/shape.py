"""Ops that read or change only a shape."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..model import Kind, Model
from .movement import WIDTHS, in_turn, kinds


@cases(dtype=("float32", "uint8", "int8"))
def reshape(model: Model, dtype: str) -> None:
    x = model.input((2, 3, 4), Kind.of(dtype))
    model.op("RESHAPE", [x, model.constant([4, -1])], x.kind)
    model.op("RESHAPE", [x], x.kind, schema.ReshapeOptionsT(newShape=[24]))
    column = model.input((1, 5, 1, 1), x.kind)
    for axes in ([], [0], [-1, 2, 2]):
        model.op("SQUEEZE", [column], x.kind, schema.SqueezeOptionsT(axes))
    for axis in (0, -1):
        model.op("EXPAND_DIMS", [x, model.constant(axis)], x.kind)


@cases()
def reshape_to_a_computed_shape(model: Model) -> None:
    x = model.input((12,), Kind.of("float32"))
    shape = in_turn(model, [4, 3], [2, 6])
    model.op("RESHAPE", [model.op("ADD", [x, x], x.kind, schema.AddOptionsT()), shape], x.kind)


@cases(dtypes={**WIDTHS, "bool": ("bool",)})
def broadcasts(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        model.op("BROADCAST_TO", [model.input((3, 1), kind), model.constant([2, 3, 65])], kind, version=2)
        model.op("BROADCAST_TO", [model.input((16,), kind), model.constant([3, 16], "int64")], kind, version=2)
        if kind.dtype != "uint8":
            model.op("FILL", [model.constant([2, 17]), model.input((), kind)], kind)


@cases()
def facts_of_a_shape(model: Model) -> None:
    for kind in kinds(("float32", "int32", "int64")):
        x = model.input((2, 1, 5), kind)
        model.op("ZEROS_LIKE", [x], kind)
        model.op("RANK", [x], Kind.of("int32"))
    for dtype in ("int32", "int64"):
        options = schema.ShapeOptionsT(getattr(schema.TensorType, dtype.upper()))
        shape = model.op("SHAPE", [x], Kind.of(dtype), options)
        model.op("BROADCAST_ARGS", [shape, model.constant([7, 1, 3, 1], dtype)], shape.kind)


@cases()
def tensors_from_a_computed_shape(model: Model) -> None:
    x, shape = model.input((3,), Kind.of("float32")), in_turn(model, [2, 1], [4, 3])
    both = model.op("BROADCAST_ARGS", [shape, model.constant([3])], shape.kind)
    model.op("BROADCAST_TO", [x, both], x.kind, version=2)
    model.op("FILL", [shape, model.constant(1.5, "float32")], x.kind)


@cases(dtype=("int32", "int64", "float32"))
def ranges(model: Model, dtype: str) -> None:
    kind, step = Kind.of(dtype), 0.1 if dtype == "float32" else 3
    for bounds in ((0, 17, step), (5, -60, -step), (4, 5, 9)):
        model.op("RANGE", [model.constant(bound, dtype) for bound in bounds], kind)
    model.op(
        "RANGE", [model.constant(2, dtype), in_turn(model, -9, 1, dtype=dtype), model.constant(-step, dtype)], kind
    )
