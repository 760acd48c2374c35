"""Elementwise comparisons, and selection by a bool condition."""

from __future__ import annotations

from ..case import cases
from ..model import Kind, Model
from .elementwise import BOOL, FLOAT, QUANTIZED, broadcast_pairs, every_pair, plain

_RELATIONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")


@cases(dtype=("float32", "float16", "int32", "int64"))
def compare(model: Model, dtype: str) -> None:
    operands = every_pair(model, plain(dtype), plain(dtype))
    for op in _RELATIONS:
        model.op(op, operands, BOOL)


@cases(dtype=QUANTIZED)
def compare_quantized(model: Model, dtype: str) -> None:
    right = Kind.of(dtype, -0.3, 0.4)
    a, b = every_pair(model, Kind.of(dtype, -1, 2), right)
    for op in _RELATIONS:
        model.op(op, [a, b], BOOL)
    model.op("GREATER", [a, model.constant(77, right)], BOOL)


@cases()
def compare_bool(model: Model) -> None:
    operands = [model.input((3, 67), BOOL), model.input((67,), BOOL)]
    for op in _RELATIONS[:2]:
        model.op(op, operands, BOOL)


@cases()
def compare_broadcast(model: Model) -> None:
    for operands in broadcast_pairs(model, FLOAT, FLOAT):
        model.op("GREATER", operands, BOOL)


@cases(dtype=("float32", "float16", "bool", "uint8", "int16", "int64"))
def select(model: Model, dtype: str) -> None:
    kind = Kind.of(dtype)
    a, b = model.input((5, 67), kind), model.input((5, 67), kind)
    for shape in ((5, 67), (5,), ()):
        model.op("SELECT", [model.input(shape, BOOL), a, b], kind)
    model.op("SELECT_V2", [model.input((2, 1, 67), BOOL), model.input((5, 1), kind), model.input((), kind)], kind)


@cases()
def select_single(model: Model) -> None:
    model.op("SELECT_V2", [model.input((1,), BOOL), model.input((), FLOAT), model.input((1, 1), FLOAT)], FLOAT)
