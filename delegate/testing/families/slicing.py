"""Ops that read or replace a regular part of a tensor."""

from __future__ import annotations

from types import EllipsisType

from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..model import Kind, Model, ModelTensor
from .movement import COMMON, WIDTHS, in_turn, kinds


def _strided(model: Model, x: ModelTensor, *index: int | slice | EllipsisType | None) -> ModelTensor:
    """x[index], as the converter writes it."""
    options, entries = schema.StridedSliceOptionsT(), []
    for position, item in enumerate(index):
        bit = 1 << position
        if isinstance(item, slice):
            options.beginMask |= bit * (item.start is None)
            options.endMask |= bit * (item.stop is None)
            entries.append((item.start or 0, item.stop or 0, item.step or 1))
        elif isinstance(item, int):
            options.shrinkAxisMask |= bit
            entries.append((item, item + 1, 1))
        else:
            options.newAxisMask |= bit * (item is None)
            options.ellipsisMask |= bit * (item is Ellipsis)
            entries.append((0, 0, 1))
    return model.op("STRIDED_SLICE", [x, *map(model.constant, zip(*entries, strict=True))], x.kind, options)


@cases(dtypes={**WIDTHS, "others": ("bool", "uint32")})
def slices(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        x = model.input((3, 4, 70), kind)
        model.op("SLICE", [x, model.constant([1, 0, 5]), model.constant([-1, 3, 64])], kind)
        model.op("SLICE", [x, model.constant([0, 3, 55], "int64"), model.constant([2, 1, -1], "int64")], kind)
        _strided(model, x, slice(None, None, -1), -2, slice(1, 99, 4))


@cases()
def strided_slice_masks(model: Model) -> None:
    x = model.input((3, 4, 5, 6), Kind.of("float32"))
    _strided(model, x, ..., 2)
    _strided(model, x, None, 1, ..., None, slice(-2, -99, -2))
    _strided(model, x, slice(-99, 2), None)
    _strided(model, x, 0, -1, 2, 3)
    _strided(model, x, slice(2, 1))
    _strided(model, x, slice(99, None, -2), slice(None), ..., slice(None, 3))


@cases()
def strided_slice_by_size(model: Model) -> None:
    x = model.input((5, 20), Kind.of("float32"))
    inputs = [x, in_turn(model, [1, 3], [-3, 0]), model.constant([2, 17]), model.constant([1, 2])]
    model.op("STRIDED_SLICE", inputs, x.kind, schema.StridedSliceOptionsT(offset=True))


@cases(dtype=("int8", "float32"))
def slices_at_computed_offsets(model: Model, dtype: str) -> None:
    x = model.input((5, 70), Kind.of(dtype))
    model.op("SLICE", [x, in_turn(model, [3, 0], [0, 5]), model.constant([2, 65])], x.kind)


@cases()
def slices_of_computed_sizes(model: Model) -> None:
    x = model.input((5, 20), Kind.of("float32"))
    begin, end = in_turn(model, [1, 17], [3, -2]), in_turn(model, [3, 2], [9, -99])
    model.op("STRIDED_SLICE", [x, begin, end, model.constant([1, -3])], x.kind, schema.StridedSliceOptionsT())
    model.op("SLICE", [x, in_turn(model, [1, 0], [4, 3]), model.constant([1, -1])], x.kind)


@cases(dtypes=WIDTHS)
def splits(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        x = model.input((2, 3, 96), kind)
        sizes = model.constant([15, 0, -1, 64])
        model.node("SPLIT_V", [x, sizes, model.constant(2)], [kind] * 4, schema.SplitVOptionsT(4))
        if kind.dtype != "int64":
            model.node("SPLIT", [model.constant(-1), x], [kind] * 2, schema.SplitOptionsT(2))
            model.node("UNPACK", [x], [kind] * 3, schema.UnpackOptionsT(3, -2))


@cases(dtypes=WIDTHS)
def reversals(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        x = model.input((4, 3, 65), kind)
        model.op("REVERSE_V2", [x, model.constant([0])], kind)
        model.op("REVERSE_V2", [x, model.constant([2])], kind)
        if kind.dtype != "int8":
            lengths = in_turn(model, [0, 1, 17, 65], [64, 16, 2, -3])
            model.op("REVERSE_SEQUENCE", [x, lengths], kind, schema.ReverseSequenceOptionsT(2, 0))
            model.op(
                "REVERSE_SEQUENCE", [x, model.constant([4, 2, 3], "int64")], kind, schema.ReverseSequenceOptionsT(0, 1)
            )


@cases(dtypes={**COMMON, "8bit": ("int8", "bool")})
def dynamic_update_slice(model: Model, dtypes: tuple[str, ...]) -> None:
    for kind in kinds(dtypes):
        x = model.input((4, 70), kind)
        model.op("DYNAMIC_UPDATE_SLICE", [x, model.input((2, 17), kind), in_turn(model, [1, 3], [-5, 60])], kind)
        model.op("DYNAMIC_UPDATE_SLICE", [x, model.input((1, 64), kind), model.constant([3, 6])], kind)
