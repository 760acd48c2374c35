"""Reductions and running sums."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...graph import Shape
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model, ModelTensor

NUMBERS = ("float32", "uint8", "int8", "int16", "int32", "int64")
TOLERANCE = Tolerance(relative=2e-6, of_largest=2e-6, absolute=1e-6)  # a few hundred terms, in any order

Layout = tuple[Shape, tuple[int, ...], bool]  # shape, axes, keep_dims
LAYOUTS: tuple[Layout, ...] = (
    ((1, 7, 7, 83), (1, 2), True),
    ((5, 64), (-1,), False),
    ((3, 4, 2, 5, 3), (3, 0, -2), False),
    ((9, 21), (0, 1), False),
    ((2, 3), (), True),
)


def reduce(model: Model, op: str, x: ModelTensor, axes: tuple[int, ...], output: Kind, keep_dims: bool = False) -> None:
    """Add a reduction over constant axes."""
    model.tolerance = TOLERANCE
    model.op(op, [x, model.constant(axes)], output, schema.ReducerOptionsT(keepDims=keep_dims))


@cases(op={"mean": "MEAN", "sum": "SUM"}, dtype=NUMBERS)
def accumulate(model: Model, op: str, dtype: str) -> None:
    for shape, axes, keep_dims in LAYOUTS:
        output = Kind.of(dtype, -1, 1.3) if op == "MEAN" else Kind.of(dtype, -61, 47)
        reduce(model, op, model.input(shape, Kind.of(dtype)), axes, output, keep_dims)


@cases(dtype=NUMBERS)
def reduce_max_and_min(model: Model, dtype: str) -> None:
    for op, (shape, axes, keep_dims) in zip(itertools.cycle(("REDUCE_MAX", "REDUCE_MIN")), LAYOUTS + LAYOUTS[:2]):
        x = model.input(shape, Kind.of(dtype, -1000, 1000))
        reduce(model, op, x, axes, x.kind, keep_dims)


@cases(dtype=("float32", "int8", "int16", "int32", "int64"))
def reduce_prod(model: Model, dtype: str) -> None:
    for shape, axes in (((67, 3), (1,)), ((2, 19, 2), (0, 2)), ((4,), (0,)), ((16, 1), (1,))):
        reduce(model, "REDUCE_PROD", model.input(shape, Kind.of(dtype)), axes, Kind.of(dtype, -40, 50))


@cases(op={"all": "REDUCE_ALL", "any": "REDUCE_ANY"})
def reduce_logical(model: Model, op: str) -> None:
    for shape, axes, keep_dims in LAYOUTS:
        chance = 0.5 ** (1 / np.prod([shape[axis] for axis in axes]))  # per element, so that half the results are true

        def draw(rng: np.random.Generator, shape: Shape = shape, chance: Any = chance) -> Any:
            return (rng.random(shape) < chance) == (op == "REDUCE_ALL")

        reduce(model, op, model.input(shape, Kind.of("bool"), draw), axes, Kind.of("bool"), keep_dims)


@cases(source={"empty": ((2, 0), (1,)), "scalar": ((), (0,))}, dtype=("float32", "int32"))
def reduce_degenerate(model: Model, source: tuple[Shape, tuple[int, ...]], dtype: str) -> None:
    x = model.input(source[0], Kind.of(dtype))
    for op in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
        reduce(model, op, x, source[1], x.kind)


@cases()
def reduce_not_finite(model: Model) -> None:
    rows = [[np.nan, 1], [1, np.nan], [np.nan, np.nan], [-np.inf, -np.inf], [np.inf, np.inf], [np.inf, -np.inf]]
    x = model.input((len(rows), 2), Kind.of("float32"), rows)
    for op, axes in itertools.product(("SUM", "REDUCE_MAX", "REDUCE_MIN"), ((1,), (0, 1))):
        reduce(model, op, x, axes, x.kind)


@cases()
def sum_with_computed_axes(model: Model) -> None:
    x = model.input((3, 3, 3), Kind.of("int32"))
    model.op("SUM", [x, model.input((1,), Kind.of("int32", -3, 2))], x.kind, schema.ReducerOptionsT())


@cases(dtype=("float32", "int32", "int64"))
def cumsum(model: Model, dtype: str) -> None:
    model.tolerance = TOLERANCE
    x = model.input((3, 1, 67), Kind.of(dtype))
    for axis, exclusive, reverse in ((-1, False, False), (2, True, True), (0, False, True), (1, True, False)):
        model.op("CUMSUM", [x, model.constant(axis)], x.kind, schema.CumsumOptionsT(exclusive, reverse))


@cases()
def mean_to_a_tiny_scale(model: Model) -> None:
    """Keras's LayerNormalization takes the mean of centred values, which calibration finds to be almost 0."""
    for dtype in "int8", "int16":
        x = model.input((9, 4, 6), Kind.of(dtype))
        for op, axes in ("MEAN", (2,)), ("MEAN", (1,)), ("SUM", (2,)):
            reduce(model, op, x, axes, Kind.of(dtype, -1e-6, 1e-6))
