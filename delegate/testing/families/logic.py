"""Elementwise logic."""

from __future__ import annotations

import numpy as np

from ..case import cases
from ..model import Kind, Model
from .elementwise import BOOL, every_pair, given, plain


@cases()
def logical(model: Model) -> None:
    a, b = model.input((3, 67), BOOL), model.input((3, 1), BOOL)
    model.op("LOGICAL_AND", [a, b], BOOL)
    model.op("LOGICAL_OR", [b, a], BOOL)
    model.op("LOGICAL_NOT", [a], BOOL)


@cases(dtype=("int8", "uint8", "int16", "uint16", "int32", "uint32"))
def bitwise(model: Model, dtype: str) -> None:
    kind = plain(dtype)
    a, b = every_pair(model, kind, kind)
    model.op("BITWISE_XOR", [a, b], kind)
    for counts in (b, given(model, np.arange(36), kind)):
        model.op("RIGHT_SHIFT", [a, counts], kind)


@cases()
def stablehlo_logic(model: Model) -> None:
    for dtype in "int8", "int16", "int32":
        kind = Kind.quantized(dtype, None)
        x, counts = model.input((67,), kind), model.input((67,), Kind(kind.dtype, None, 0, 8 * kind.dtype.itemsize - 1))
        model.op("STABLEHLO_SHIFT_LEFT", [x, counts], kind)
        model.op("STABLEHLO_AND", [x, model.input((67,), kind)], kind)
    truth = Kind.of("bool")
    model.op("STABLEHLO_AND", [model.input((17,), truth), model.input((17,), truth)], truth)
