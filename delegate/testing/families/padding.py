"""Padding."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..model import Kind, Model
from .movement import WIDTHS, in_turn, kinds


@cases(dtypes=WIDTHS)
def pad(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        image, row = model.input((2, 3, 4, 17), kind), model.input((64,), kind)
        model.op("PAD", [image, model.constant([[0, 0], [1, 2], [0, 1], [0, 0]])], kind)
        model.op("PAD", [row, model.constant([[0, 0]], "int64")], kind)
        model.op("PADV2", [row, model.constant([[16, 1]]), model.input((), kind)], kind)


@cases()
def pad_every_axis(model: Model) -> None:
    x = model.input((1, 2, 3, 2, 5), Kind.of("float32"))
    paddings = model.constant([[1, 0], [0, 1], [2, 1], [0, 3], [3, 70]])
    model.op("PADV2", [x, paddings, model.constant([float("-inf")], "float32")], x.kind)


@cases()
def pad_by_a_computed_amount(model: Model) -> None:
    x = model.input((2, 3), Kind.of("int8"))
    model.op("PAD", [x, in_turn(model, [[1, 0], [0, 2]], [[0, 0], [3, 1]])], x.kind)


@cases(dtypes=WIDTHS)
def mirror_pad(model: Model, dtypes: tuple[str, ...]) -> None:
    reflect, symmetric = (schema.MirrorPadOptionsT(mode) for mode in (0, 1))
    for kind in kinds(dtypes):
        image, row = model.input((1, 3, 4, 16), kind), model.input((2, 65), kind)
        model.op("MIRROR_PAD", [image, model.constant([[0, 0], [2, 1], [0, 3], [0, 0]])], kind, reflect)
        model.op("MIRROR_PAD", [row, model.constant([[0, 0], [65, 15]], "int64")], kind, symmetric)


@cases()
def dilate(model: Model) -> None:
    for kind, steps in zip(
        kinds(("float32", "int8", "int16", "int64")), ([2, 3, 1], [1, 1, 2], [3, 1, 4], [1, 1, 1]), strict=True
    ):
        model.op("DILATE", [model.input((2, 3, 17), kind), model.constant(steps), model.input((), kind)], kind)


@cases()
def stablehlo_pad(model: Model) -> None:
    """Negative paddings crop, also within the gaps that dilation makes."""
    for dtype, before, after, between in (
        ("float32", [1, 0, 2], [0, 2, 1], [0, 0, 0]),
        ("int8", [0, -1, -4], [1, 1, -2], [0, 1, 2]),
        ("int16", [-1, 0, 0], [0, -2, 0], [0, 0, 0]),
        ("int64", [0, -4, 0], [0, 3, 0], [1, 0, 0]),
    ):
        (kind,) = kinds((dtype,))
        inputs = [model.input((2, 3, 17), kind), model.input((), kind)]
        model.op("STABLEHLO_PAD", inputs, kind, schema.StablehloPadOptionsT(before, after, between))
