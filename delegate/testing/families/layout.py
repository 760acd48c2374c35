"""Ops that put the same elements in another order, and join or repeat tensors."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..model import Kind, Model
from .movement import COMMON, WIDTHS, in_turn, kinds


@cases(dtypes={**WIDTHS, "bool": ("bool",)})
def transpose(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        for shape, order in (((17, 64), (1, 0)), ((2, 3, 5, 16), (0, 3, 1, -2)), ((2, 1, 3, 4, 65), (3, 2, 1, 0, 4))):
            model.op("TRANSPOSE", [model.input(shape, kind), model.constant(order)], kind)


@cases()
def transpose_in_a_computed_order(model: Model) -> None:
    x = model.input((2, 3, 4), Kind.of("float32"))
    model.op("TRANSPOSE", [x, in_turn(model, [2, 0, 1], [1, 0, 2])], x.kind)


@cases(dtypes={**WIDTHS, "others": ("bool", "uint32")})
def concatenation_and_pack(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        a, b, c = (model.input((2, extent), kind) for extent in (15, 64, 17))
        model.op(
            "CONCATENATION", [a, b, model.random_constant((2, 1), kind), c], kind, schema.ConcatenationOptionsT(-1)
        )
        model.op("CONCATENATION", [b, b], kind, schema.ConcatenationOptionsT(0))
        if kind.dtype != "bool":
            model.op("PACK", [c, model.input((2, 17), kind), c], kind, schema.PackOptionsT(3, -1))
            model.op("PACK", [model.input((), kind)], kind, schema.PackOptionsT(1, 0))


@cases()
def concatenation_with_an_empty_input(model: Model) -> None:
    parts = [model.input((rows, 2), Kind.of("float32")) for rows in (1, 0, 2)]
    model.op("CONCATENATION", parts, parts[0].kind, schema.ConcatenationOptionsT(0))


@cases()
def concatenation_that_rescales(model: Model) -> None:
    ranges = ((-4.3, 3.9), (0, 6), (-20, 11), (-0.1, 0.2))
    parts = [model.input((256,), Kind.of("uint8", low, high), range(256)) for low, high in ranges]
    model.op("CONCATENATION", parts, parts[0].kind, schema.ConcatenationOptionsT(0))


@cases(dtypes={**COMMON, "bool": ("bool",)})
def tile(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        model.op("TILE", [model.input((2, 1, 17), kind), model.constant([2, 3, 4])], kind)
        model.op("TILE", [model.input((3, 64), kind), model.constant([2, 1], "int64")], kind)


@cases(dtypes=COMMON)
def between_space_and_depth(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        for shape, size in (((2, 4, 6, 36), 2), ((1, 3, 6, 9), 3)):
            x = model.input(shape, kind)
            model.op("SPACE_TO_DEPTH", [x], kind, schema.SpaceToDepthOptionsT(size))
            model.op("DEPTH_TO_SPACE", [x], kind, schema.DepthToSpaceOptionsT(size))


@cases(dtypes=WIDTHS)
def between_space_and_batch(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        for shape, block, margins in (((12, 3, 4, 17), (2, 3), ((1, 0), (2, 3))), ((3, 6, 64), (3,), ((0, 0),))):
            inputs = [model.input(shape, kind), model.constant(block), model.constant(margins)]
            model.op("SPACE_TO_BATCH_ND", inputs, kind)
            model.op("BATCH_TO_SPACE_ND", inputs, kind)


@cases(dtypes=WIDTHS)
def matrix_diag(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        for shape in (1,), (2, 3, 16), (2, 67):
            model.op("MATRIX_DIAG", [model.input(shape, kind)], kind)


@cases()
def matrix_set_diag(model: Model) -> None:
    shapes = (2, 3, 67), (17, 16), (2, 1, 4, 4)
    for position, kind in enumerate(kinds(("float32", "int32", "int64", "int16", "int8", "uint8"))):
        shape = shapes[position % 3]
        model.op("MATRIX_SET_DIAG", [model.input(shape, kind), model.input((*shape[:-2], min(shape[-2:])), kind)], kind)
