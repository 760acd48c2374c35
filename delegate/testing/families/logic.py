"""Elementwise logic."""

from __future__ import annotations

import numpy as np

from ..case import cases
from ..model import Model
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
