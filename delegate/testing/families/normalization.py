"""Ops that scale each element by a statistic of its row."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...graph import Quantization
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model

DTYPES = ("float32", "uint8", "int8")
TOLERANCE = Tolerance(relative=4e-6)  # a sum of up to a thousand positive terms, in any order
FLOAT = Kind.of("float32")
ROWS = {(2, 3, 1): 1, (1, 1001): 9, (19, 3): 100, (2, 1, 2, 64): 4}  # the magnitude of the values, by shape
SOFTMAX_TYPES = {name: (name, name) for name in (*DTYPES, "int16")} | {"int8_to_int16": ("int8", "int16")}


def result(dtype: str, scale: float, zero_point: int) -> Kind:
    """The Kind of an output. `zero_point` is counted from the type's smallest value."""
    return FLOAT if dtype == "float32" else Kind.quantized(dtype, Quantization(scale, np.iinfo(dtype).min + zero_point))


@cases(dtypes=SOFTMAX_TYPES)
def softmax(model: Model, dtypes: tuple[str, str]) -> None:
    model.tolerance = Tolerance(TOLERANCE.relative, absolute=1e-37)  # a device may flush subnormal numbers
    source, dtype = dtypes
    output = result(dtype, 2**-15, 2**15) if source == "int16" else result(dtype, 256.0 ** -np.dtype(dtype).itemsize, 0)
    for (shape, size), beta in zip(ROWS.items(), (1, 1, 0.7, 2.5), strict=True):
        model.op("SOFTMAX", [model.input(shape, Kind.of(source, -size, size))], output, schema.SoftmaxOptionsT(beta))


@cases()
def softmax_after_a_large_mask(model: Model) -> None:
    for mask in 1e5, 1e9, 3.4e38:
        x = model.input((4, 19), Kind.of("int16", -mask, 0), lambda rng: rng.choice([0, 0, 1, -3, -32767], (4, 19)))
        model.op("SOFTMAX", [x], result("int16", 2**-15, 2**15), schema.SoftmaxOptionsT(1))


@cases(dtype=DTYPES)
def log_softmax(model: Model, dtype: str) -> None:
    model.tolerance = Tolerance(1e-6, absolute=TOLERANCE.relative)
    for shape, size in ROWS.items():
        model.op("LOG_SOFTMAX", [model.input(shape, Kind.of(dtype, -size, size))], result(dtype, 1 / 16, 255))


@cases(dtype=DTYPES)
def l2_normalization(model: Model, dtype: str) -> None:
    model.tolerance = TOLERANCE
    kind = Kind.of(dtype)
    zero = kind.quantization.zero_points[0] if kind.quantization else 0
    small = model.input((67, 2), kind, np.stack(np.divmod(np.arange(67), 8), -1) + zero)
    for x in (small, *(model.input(shape, kind) for shape in list(ROWS)[1::2])):
        model.op("L2_NORMALIZATION", [x], result(dtype, 1 / 128, 128), schema.L2NormOptionsT())


@cases()
def local_response_normalization(model: Model) -> None:
    model.tolerance = TOLERANCE
    for channels, radius in ((67, 2), (3, 20), (16, 0)):
        options = schema.LocalResponseNormalizationOptionsT(radius, bias=2, alpha=0.3, beta=0.75)
        model.op("LOCAL_RESPONSE_NORMALIZATION", [model.input((2, 1, 3, channels), FLOAT)], FLOAT, options)


@cases()
def normalization_not_finite(model: Model) -> None:
    model.tolerance = TOLERANCE
    rows = [[-np.inf, 1], [-np.inf, -np.inf], [np.inf, 1], [np.nan, 1], [1, np.nan], [3e38, -3e38], [0.0, 0]]
    x = model.input((len(rows), 2), FLOAT, rows)
    model.op("SOFTMAX", [x], FLOAT, schema.SoftmaxOptionsT(beta=1))
    model.op("LOG_SOFTMAX", [x], FLOAT)
    model.op("L2_NORMALIZATION", [x], FLOAT, schema.L2NormOptionsT())
