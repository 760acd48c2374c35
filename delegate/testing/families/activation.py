"""Activation functions."""

from __future__ import annotations

import dataclasses

from ai_edge_litert import schema_py_generated as schema

from ...graph import Quantization
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model
from .elementwise import FLOAT, LAST_PLACES, QUANTIZED, sweep

_RELUS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
_SMOOTH = {
    "ELU": LAST_PLACES,
    "HARD_SWISH": LAST_PLACES,
    "TANH": LAST_PLACES,
    "LOGISTIC": dataclasses.replace(LAST_PLACES, absolute=2e-8),  # below -9, LiteRT gives exp(x)
}


@cases(dtype=("float32", *QUANTIZED))
def relu(model: Model, dtype: str) -> None:
    x = sweep(model, Kind.of(dtype, -3, 8))
    for op in _RELUS[:2] if dtype == "int16" else _RELUS:
        for output in (x.kind, Kind.of(dtype, -0.7, 6.5)):
            model.op(op, [x], output)


@cases(dtype=("float32", *QUANTIZED))
def leaky_relu(model: Model, dtype: str) -> None:
    x = sweep(model, Kind.of(dtype))
    for alpha in (0.2, 0, 1.7, -0.3):
        model.op("LEAKY_RELU", [x], Kind.of(dtype, -2, 3), schema.LeakyReluOptionsT(alpha))


@cases(dtype=("float32", *QUANTIZED))
def prelu(model: Model, dtype: str) -> None:
    kind, slopes = Kind.of(dtype), Kind.of("int8" if dtype == "int16" else dtype, -0.5, 1.2)
    x = model.input((2, 5, 7, 19), kind)
    for shape in ((1, 1, 19), (5, 7, 19), (1,)):
        model.op("PRELU", [x, model.random_constant(shape, slopes)], Kind.of(dtype, -3, 3.5))
    model.op("PRELU", [x, model.input((2, 5, 7, 19), slopes)], Kind.of(dtype, -3, 3.5))


@cases(op=_SMOOTH.keys())
def float_activation(model: Model, op: str) -> None:
    model.tolerance = _SMOOTH[op]
    for x in (sweep(model, FLOAT), model.input((5, 205), Kind.of("float32", -20, 20))):
        model.op(op, [x], FLOAT)


@cases(dtype=("float32", *QUANTIZED))
def gelu(model: Model, dtype: str) -> None:
    model.tolerance = Tolerance(relative=1e-6, absolute=1e-6)  # for negative x, 1 + erf and 1 + tanh cancel
    x = sweep(model, Kind.of(dtype))
    for approximate in (False, True):
        model.op("GELU", [x], Kind.of(dtype, -0.2, 3.7), schema.GeluOptionsT(approximate))


@cases(dtype=("uint8", "int8"))
def quantized_hard_swish(model: Model, dtype: str) -> None:
    for reach in (0.5, 2.9, 5, 40):
        model.op("HARD_SWISH", [sweep(model, Kind.of(dtype, -reach, reach * 0.9))], Kind.of(dtype, -0.4, reach * 0.8))


@cases()
def quantized_elu(model: Model) -> None:
    model.op("ELU", [sweep(model, Kind.of("int8"))], Kind.of("int8", -1, 3))


@cases(dtype=QUANTIZED)
def quantized_sigmoidal(model: Model, dtype: str) -> None:
    if dtype == "int16":
        inputs = [Kind.quantized(dtype, Quantization(scale)) for scale in (2**-12, 2**-11, 1.0003 * 2**-12, 3e-5, 7e-4)]
        logistic = tanh = Quantization(2**-15)
    else:
        inputs, middle = [Kind.of(dtype), Kind.of(dtype, -20, 11)], 128 if dtype == "uint8" else 0
        logistic, tanh = Quantization(1 / 256, middle - 128), Quantization(1 / 128, middle)
    for kind in inputs:
        x = sweep(model, kind)
        model.op("LOGISTIC", [x], Kind.quantized(dtype, logistic))
        model.op("TANH", [x], Kind.quantized(dtype, tanh))
