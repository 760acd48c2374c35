"""Elementwise arithmetic."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from ...graph import Shape
from ..case import cases
from ..model import Kind, Model

SHAPES = {"same": ((3, 67), (3, 67)), "first_broadcast": ((1, 10, 1), (1, 10, 3)), "scalar": ((2, 5), ())}


@cases(dtype=("float32", "uint8", "int8"), shapes=SHAPES)
def add(model: Model, dtype: str, shapes: tuple[Shape, Shape]) -> None:
    a, b = model.input(shapes[0], Kind.of(dtype)), model.input(shapes[1], Kind.of(dtype, -1, 2))
    model.op("ADD", [a, b], Kind.of(dtype, -5, 5), schema.AddOptionsT())
