"""Elementwise arithmetic."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...graph import Quantization
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model, ModelTensor
from .elementwise import FLOAT, LAST_PLACES, QUANTIZED, broadcast_pairs, every_pair, plain, sweep
from .movement import in_turn, kinds

_ACTIVATIONS = range(4)


def _options(op: str, activation: int = 0, **fields: Any) -> Any:
    """The options of the ops that have any."""
    if op not in ("ADD", "SUB", "MUL", "DIV"):
        return None
    return getattr(schema, f"{op.title()}OptionsT")(fusedActivationFunction=activation, **fields)


def _divisors(model: Model, kind: Kind, count: int = 67) -> ModelTensor:
    """An input of small and large divisors of both signs, none of them zero."""
    zero = kind.quantization.zero_points[0] if kind.quantization else 0

    def draw(rng: np.random.Generator) -> Any:
        values = np.append(zero + np.array([1, 2, 3, -2, -7]), kind.random((count - 5,), rng))
        return np.where((values == zero) | (values == -1), zero + 5, values)

    return model.input((count,), kind, draw)


@cases(op=("ADD", "SUB", "MUL"), dtype=("float32", "int8"))
def broadcast(model: Model, op: str, dtype: str) -> None:
    for operands in broadcast_pairs(model, Kind.of(dtype), Kind.of(dtype, -1, 2)):
        model.op(op, operands, Kind.of(dtype, -5, 5), _options(op))


@cases(op=("ADD", "SUB", "MUL", "DIV"))
def float_arithmetic(model: Model, op: str) -> None:
    operands = every_pair(model, FLOAT, FLOAT)
    for activation in _ACTIVATIONS:
        model.op(op, operands, FLOAT, _options(op, activation))
    model.op(op, [operands[1], operands[1]], FLOAT, _options(op))


@cases(op=("ADD", "SUB", "MUL"), dtype=QUANTIZED)
def quantized_arithmetic(model: Model, op: str, dtype: str) -> None:
    right = Kind.of(dtype, -1, 2)
    a, b = every_pair(model, Kind.of(dtype), right)
    for activation in _ACTIVATIONS:
        model.op(op, [a, b], Kind.of(dtype, -5, 7), _options(op, activation))
    scalar = model.constant([right.high - 9], right)
    for operands in ([a, scalar], [scalar, a]):
        model.op(op, operands, Kind.of(dtype, -5, 7), _options(op))


@cases(op=("ADD", "SUB"))
def power_of_two_scales(model: Model, op: str) -> None:
    coarse, fine = (Kind.quantized("int16", Quantization(2.0**exponent)) for exponent in (-11, -13))
    a, b = model.input((1031,), coarse), model.input((1031,), fine)
    for operands in ([a, b], [b, a]):
        for enabled in (True, False):
            model.op(op, operands, coarse, _options(op, potScaleInt16=enabled))


@cases(dtype=QUANTIZED)
def quantized_div(model: Model, dtype: str) -> None:
    left, right = Kind.of(dtype), Kind.of(dtype, -1, 2)
    a, b = model.input((301, 1), left), _divisors(model, right)
    for activation in (0, 1):
        model.op("DIV", [a, b], Kind.of(dtype, -3, 3), _options("DIV", activation))
    model.op("DIV", [a, b], Kind.of(dtype, -900, 900), _options("DIV"))  # LiteRT's final shift overruns 31 bits
    model.op("DIV", [a, model.constant(right.high, right)], Kind.of(dtype, -3, 3), _options("DIV"))
    model.op("DIV", [model.constant(left.high, left), b], Kind.of(dtype, -3, 3), _options("DIV"))


@cases(dtype=("float32", "int32", "int8"))
def squared_difference(model: Model, dtype: str) -> None:
    operands = every_pair(model, Kind.of(dtype, -900, 700), Kind.of(dtype, -300, 500))
    model.op("SQUARED_DIFFERENCE", operands, Kind.of(dtype, 0, 9e5))


@cases(dtype=("int16", "int32", "int64", "uint32"))
def integer_arithmetic(model: Model, dtype: str) -> None:
    kind = plain(dtype, 0 if dtype == "uint32" else -170, 170)
    operands = [model.input((5, 1), kind), model.input((67,), kind)]
    for op in {"int16": ("ADD", "MUL"), "uint32": ("MUL",)}.get(dtype, ("ADD", "SUB", "MUL")):
        for activation in (0, 2, 3) if dtype != "uint32" else (0, 3):
            model.op(op, operands, kind, _options(op, activation))


@cases(dtype=("int8", "int16", "int32", "int64"))
def integer_division(model: Model, dtype: str) -> None:
    kind = plain(dtype)
    operands = [model.input((33, 1), kind), _divisors(model, kind)]
    for op in {"int32": ("DIV", "FLOOR_DIV", "FLOOR_MOD"), "int64": ("FLOOR_MOD",)}.get(
        dtype, ("FLOOR_DIV", "FLOOR_MOD")
    ):
        model.op(op, operands, kind, _options(op))


@cases()
def least_integer_over_minus_one(model: Model) -> None:
    kind = plain("int32")
    dividends = in_turn(model, [-(2**31), -(2**31), 1 - 2**31, 2**31 - 1])
    model.op("DIV", [dividends, in_turn(model, [-1, 1, -1, -1])], kind, _options("DIV"))


@cases()
def float_floor_division(model: Model) -> None:
    """Quotients just above and just below whole numbers, where float32 division alone has the wrong floor."""
    tenths = np.arange(-40, 41) / 10
    divisors = [0.1, -0.1, 0.3, -0.7, 1, -2, 1e30, np.inf]
    model.op("FLOOR_DIV", [model.input((81, 1), FLOAT, tenths), model.input((8,), FLOAT, divisors)], FLOAT)
    model.op("FLOOR_DIV", [model.input((33, 1), FLOAT), _divisors(model, FLOAT)], FLOAT)
    model.op("FLOOR_MOD", every_pair(model, FLOAT, FLOAT), FLOAT)


@cases(dtype=("float32", "float16", "uint8", "int8", "int16", "int32", "int64"))
def extrema(model: Model, dtype: str) -> None:
    kind = Kind.of(dtype, -99, 99)
    operands = every_pair(model, kind, kind)
    for op in ("MAXIMUM", "MINIMUM"):
        model.op(op, operands, kind)


@cases(dtype=("float32", "int32"))
def add_n(model: Model, dtype: str) -> None:
    kind = Kind.of(dtype, -99, 99)
    model.op("ADD_N", [model.input((3, 23), kind) for _ in range(3)], kind)


@cases()
def float16_arithmetic(model: Model) -> None:
    half = Kind.of("float16")
    operands = every_pair(model, half, half)
    for op in ("ADD", "MUL"):
        model.op(op, operands, half, _options(op))


@cases()
def complex_mul(model: Model) -> None:
    kind = Kind.of("complex64")
    model.tolerance = Tolerance(relative=2e-7)  # NumPy may fuse a product into the sum
    model.op("MUL", [model.input((3, 1), kind), model.input((19,), kind)], kind, _options("MUL"))


@cases()
def float_pow(model: Model) -> None:
    model.tolerance = dataclasses.replace(LAST_PLACES, relative=2e-6)  # OpenCL allows 16 units in the last place
    model.op("POW", every_pair(model, FLOAT, FLOAT), FLOAT)
    x = sweep(model, FLOAT)
    for exponent in (2, 3, 7, 0.5, -1, 0):
        model.op("POW", [x, model.constant(exponent, FLOAT)], FLOAT)


@cases()
def integer_pow(model: Model) -> None:
    base = model.input((17, 1), plain("int32", -8, 8))
    for exponent in (model.input((9,), plain("int32", 0, 10)), model.constant(3), model.constant([0, 5, 9])):
        model.op("POW", [base, exponent], base.kind)


@cases(dtype=("float32", "float64"))
def atan2(model: Model, dtype: str) -> None:
    model.tolerance = LAST_PLACES if dtype == "float32" else Tolerance(relative=2e-15)
    kind = Kind.of(dtype)
    y = sweep(model, kind)
    for x in (y, model.input((131,), kind), model.constant(np.full(131, -0.0), kind)):
        model.op("ATAN2", [y, x], kind)


@cases(dtypes={"floats": ("float16", "float32", "float64"), "integers": ("int8", "uint16", "int32", "int64", "bool")})
def stablehlo_arithmetic(model: Model, dtypes: tuple[str, ...]) -> None:
    """Infinity is not clamped, a minimum or maximum with NaN gives its first operand, and integers always wrap."""
    for kind in kinds(dtypes):
        a, b = model.input((2, 17), kind), model.input((2, 17), kind)
        if kind.dtype.kind == "f":
            a.values, b.values = kind.random((2, 34), model.rng)
            a.values[:3], b.values[:3] = (np.nan, 1, np.inf), (1, np.nan, 2)
        for op in "ADD", "MULTIPLY", "MAXIMUM", "MINIMUM":
            model.op(f"STABLEHLO_{op}", [a, b], kind)
