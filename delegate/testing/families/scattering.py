"""Ops that write rows at positions given by a tensor. There are more updates than positions, so some collide."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...graph import Shape
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model, WithBody
from .movement import in_turn, kinds
from .stablehlo import body

PRODUCTS = Tolerance(relative=2e-6)
"""A backend that has no multiplying scatter multiplies the factors in another order."""


@cases(dtype=("float32", "int32"))
def unsorted_segments(model: Model, dtype: str) -> None:
    """A negative index drops its row, and the last segment stays empty."""
    (kind,) = kinds((dtype,))
    x, segments = model.input((2, 9, 150), kind), model.input((2, 9), Kind.of("int32", -2, 3))
    for function in "SUM", "PROD", "MIN", "MAX":
        model.op(f"UNSORTED_SEGMENT_{function}", [x, segments, model.constant(5)], kind)
    inputs = [model.input((17,), kind), model.input((17,), segments.kind), in_turn(model, [4], [6])]
    model.op("UNSORTED_SEGMENT_MAX", inputs, kind)
    model.tolerance = PRODUCTS


@cases()
def segment_sum(model: Model) -> None:
    floats, integers = kinds(("float32", "int32"))
    model.op("SEGMENT_SUM", [model.input((5, 67), floats), in_turn(model, [0, 0, 1, 2, 2], [0, 1, 1, 1, 1])], floats)
    model.op("SEGMENT_SUM", [model.input((4, 2, 3), integers), model.constant([0, 1, 1, 2])], integers)


@cases()
def sparse_to_dense(model: Model) -> None:
    for position, kind in enumerate(kinds(("float32", "int32", "int64", "int8", "uint8"))):
        index = Kind.of("int64" if position % 2 else "int32", 0, 2)
        indices, shape, values = (((17, 2), [3, 4], (17,)), ((4,), [67], ()), ((), [3], ()))[position % 3]
        inputs = [model.input(indices, index), model.constant(shape, index), model.input(values, kind)]
        model.op("SPARSE_TO_DENSE", [*inputs, model.input((), kind)], kind, schema.SparseToDenseOptionsT())


@cases()
def embedding_lookup_sparse(model: Model) -> None:
    kind = Kind.of("float32")
    rows = [[0, 0, 0], [0, 0, 1], [0, 2, 0], [1, 1, 0], [1, 1, 1]], [[0, 1, 0], [1, 0, 0], *[[1, 2, 1]] * 3]
    inputs = [
        model.input((5,), Kind.of("int32", 0, 8)),
        in_turn(model, *rows),
        model.constant([2, 3, 2]),
        model.input((5,), Kind.of("float32", 0.5, 2)),
        model.random_constant((9, 2, 17), kind),
    ]
    for combiner in range(3):
        model.op("EMBEDDING_LOOKUP_SPARSE", inputs, kind, schema.EmbeddingLookupSparseOptionsT(combiner))
    model.tolerance = Tolerance(of_largest=1e-6)


class Layout(NamedTuple):
    """The shapes and axis attributes of one STABLEHLO_SCATTER."""

    x: Shape
    indices: Shape
    updates: Shape
    window_axes: Shape
    inserted_axes: Shape
    indexed_axes: Shape
    vector_axis: int


ROWS = Layout((3, 2, 17), (9, 1), (9, 2, 17), (1, 2), (0,), (0,), 1)
ELEMENTS = Layout((3, 2), (2, 17), (17,), (), (0, 1), (1, 0), 0)
WINDOWS = Layout((3, 4, 5), (2, 2, 3), (2, 2, 3, 3), (0, 3), (0,), (2, 0), 1)
SCATTERS = {
    "float32": [("float32", op, ROWS) for op in ("", "ADD", "MULTIPLY", "MINIMUM", "MAXIMUM")],
    "windows": [("float32", "", WINDOWS), ("int32", "ADD", WINDOWS), ("int64", "MAXIMUM", ELEMENTS)],
    "narrow": [
        ("int8", "ADD", ROWS),
        ("uint8", "MINIMUM", ROWS),
        ("int16", "MULTIPLY", ROWS),
        ("bool", "ADD", ROWS),
        ("bool", "", ROWS),
        ("float16", "MAXIMUM", ROWS),
    ],
}


@cases(nodes=SCATTERS)
def stablehlo_scatter(model: Model, nodes: list[tuple[str, str, Layout]]) -> None:
    """Some windows lie wholly or partly out of range."""
    for dtype, op, layout in nodes:
        (kind,) = kinds((dtype,))
        indices = model.input(layout.indices, Kind(np.dtype("int64" if layout is WINDOWS else "int32"), None, -1, 3))
        axes = map(list, (layout.window_axes, layout.inserted_axes, layout.indexed_axes))
        options = schema.StablehloScatterOptionsT(False, *axes, layout.vector_axis)
        called = WithBody(options, "updateComputationSubgraphIndex", body(op and f"STABLEHLO_{op}", kind))
        inputs = [model.input(layout.x, kind), indices, model.input(layout.updates, kind)]
        model.op("STABLEHLO_SCATTER", inputs, kind, called)
    model.tolerance = PRODUCTS
