"""Mathematical functions of one element."""

from __future__ import annotations

import dataclasses

from ..case import cases
from ..model import Kind, Model
from .elementwise import FLOAT, HALF_LAST_PLACE, LAST_PLACES, plain, sweep

_EXACT = {
    "float32": ("ABS", "NEG", "SIGN", "SQUARE", "FLOOR", "CEIL", "ROUND", "SQRT", "RSQRT"),
    "float64": ("SIGN",),
    "float16": ("NEG", "FLOOR", "ROUND"),
    "int8": ("NEG",),
    "int16": ("ABS", "NEG"),
    "int32": ("ABS", "NEG", "SIGN"),
    "int64": ("NEG",),
}


@cases(dtype=_EXACT.keys())
def exact_unary(model: Model, dtype: str) -> None:
    x = sweep(model, plain(dtype))
    for op in _EXACT[dtype]:
        model.op(op, [x], x.kind)


@cases(op=("EXP", "LOG", "SIN", "COS"))
def float_function(model: Model, op: str) -> None:
    model.tolerance = LAST_PLACES
    model.op(op, [sweep(model, FLOAT)], FLOAT)
    for shape in ((), (15,), (4, 16), (5, 205)):
        model.op(op, [model.input(shape, plain("float32", -80, 80))], FLOAT)


@cases()
def float16_function(model: Model) -> None:
    model.tolerance = HALF_LAST_PLACE
    x = sweep(model, plain("float16"))
    for op in ("SIN", "COS"):
        model.op(op, [x], x.kind)


@cases(dtype=("int8", "int16"))
def quantized_function(model: Model, dtype: str) -> None:
    x = sweep(model, Kind.of(dtype))
    for op, low, high in (("ABS", 0, 3.3), ("EXP", 0, 41), ("LOG", -3, 1.5)):
        model.op(op, [x], Kind.of(dtype, low, high))
    model.op("ABS", [x], x.kind)


@cases(dtype=("int8", "int16"))
def quantized_root(model: Model, dtype: str) -> None:
    kind = Kind.of(dtype, -1, 7)
    assert kind.quantization
    x = sweep(model, dataclasses.replace(kind, low=kind.quantization.zero_points[0]))
    model.op("SQRT", [x], Kind.of(dtype, 0, 2.5))
    model.op("RSQRT", [x], Kind.of(dtype, 0, 4.1))
