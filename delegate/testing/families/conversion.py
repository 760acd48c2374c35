"""Ops that change the element type. All of them are exact."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...dtypes import as_dtype
from ...graph import Quantization
from ..case import cases
from ..model import Kind, Model
from .elementwise import BOOL, FLOAT, QUANTIZED, plain, sweep

_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
_CASTABLE = (*_INTEGERS, "float16", "float32", "float64", "bool", "complex64")


def _per_channel(dtype: str, axis: int, count: int) -> Kind:
    zero_points = np.arange(count) * (dtype != "int16")
    return Kind.quantized(dtype, Quantization(np.geomspace(0.003, 0.4, count), zero_points, axis))


@cases(dtype=QUANTIZED)
def quantize(model: Model, dtype: str) -> None:
    kind = Kind.of(dtype, -3, 2)
    assert kind.quantization
    halves = ((np.arange(-150, 150) + 0.5) * kind.quantization.scales[0]).astype(np.float32)
    values = np.concatenate([halves, np.nextafter(halves, np.float32(0)), [0, -0.0, 1e-40, 1e4, -1e4]])
    model.op("QUANTIZE", [model.input(values.shape, FLOAT, values)], kind)
    x = model.input((3, 5, 17), FLOAT)
    for output in (kind, _per_channel(dtype, 1, 5), _per_channel(dtype, 2, 17)):
        model.op("QUANTIZE", [x], output)


@cases(dtype=(*QUANTIZED, "int32"))
def requantize(model: Model, dtype: str) -> None:
    kind = Kind(np.dtype(dtype), Quantization(1e-5), -(10**6), 10**6) if dtype == "int32" else Kind.of(dtype)
    assert kind.quantization
    x = model.input((1031,), kind)
    for output in {"int16": ("int8", "int16"), "int32": ("int8", "int16")}.get(dtype, QUANTIZED):
        model.op("QUANTIZE", [x], Kind.of(output, -3, 5))
    (scale,), (zero_point,) = kind.quantization.scales, kind.quantization.zero_points
    twin, shift = {"uint8": ("int8", -128), "int8": ("uint8", 128), "int16": ("int32", 0)}.get(dtype, ("int16", 0))
    model.op("QUANTIZE", [x], Kind.quantized(twin, Quantization(scale, zero_point + shift)))
    model.op("QUANTIZE", [x], Kind.quantized(twin, Quantization(scale, 3)))


@cases(dtype=QUANTIZED)
def dequantize(model: Model, dtype: str) -> None:
    model.op("DEQUANTIZE", [model.input((4, 257), Kind.of(dtype))], FLOAT)
    if dtype != "int16":
        model.op("DEQUANTIZE", [model.input((3, 5, 17), _per_channel(dtype, 1, 5))], FLOAT)


@cases()
def dequantize_every_float16(model: Model) -> None:
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values[np.isnan(values)] = np.nan
    model.op("DEQUANTIZE", [model.input(values.shape, Kind.of("float16"), values)], FLOAT, version=3)


@cases(kind={"float16": Kind.of("float16"), "int8": _per_channel("int8", 0, 3)})
def dequantize_weights(model: Model, kind: Kind) -> None:
    weights = model.op("DEQUANTIZE", [model.random_constant((3, 17), kind)], FLOAT, version=3)
    model.op("ADD", [model.input((3, 17), FLOAT), weights], FLOAT, schema.AddOptionsT())


@cases(dtype=("int4", "int2"))
def unpack_weights(model: Model, dtype: str) -> None:
    """The last byte is not full."""
    for op, quantization in ("DEQUANTIZE", Quantization([0.1, 0.7, 3])), ("CAST", None):
        weights = model.op(op, [model.random_constant((3, 17), Kind.quantized(as_dtype(dtype), quantization))], FLOAT)
        model.op("ADD", [model.input((3, 17), FLOAT), weights], FLOAT, schema.AddOptionsT())


@cases(dtype=_CASTABLE)
def cast(model: Model, dtype: str) -> None:
    x = model.input((67,), BOOL) if dtype == "bool" else sweep(model, plain(dtype))
    for output in _CASTABLE:
        model.op("CAST", [x], Kind(np.dtype(output)))


@cases()
def cast_quantized(model: Model) -> None:
    model.op("CAST", [sweep(model, Kind.of("uint8"))], FLOAT)
    model.op("CAST", [model.input((67,), plain("float32", 0, 255))], Kind.of("uint8"))


@cases()
def bitcast(model: Model) -> None:
    for source, shape, target in (
        ("float32", (67,), "int32"),
        ("uint32", (3, 17), "uint8"),
        ("int64", (), "int16"),
        ("int8", (19, 4), "uint32"),
        ("int32", (2,), "int64"),
    ):
        model.op("BITCAST", [model.input(shape, plain(source))], plain(target))


@cases()
def fake_quant(model: Model) -> None:
    """The last node's levels are 0.5 apart, so its inputs at odd quarters are ties."""
    kind = Kind.of("float32")
    special = model.input((36,), kind, [np.nan, np.inf, -np.inf, -0.0, *np.arange(-4, 4, 0.25)])
    for low, high, bits, x in (-3.1, 2.3, 8, None), (0.4, 3, 16, None), (-2, 1.5, 3, special):
        model.op("FAKE_QUANT", [x or model.input((3, 67), kind)], kind, schema.FakeQuantOptionsT(low, high, bits))
