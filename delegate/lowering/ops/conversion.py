"""Ops that change the element type."""

from __future__ import annotations

import functools
import operator

import numpy as np
from numpy.typing import DTypeLike

from ...bit_packing import NARROW_INTEGERS
from ...dtypes import integer_range
from ...graph import Array, DType, Node, Tensor, ops
from ..builder import Builder, along, constant, lowers
from ..elementwise import complex_number, complex_parts
from ..expr import Constant, Expr, Load, call, maximum, minimum, select
from ..narrow_floats import is_narrow_float, narrow, widen
from ..quantization import centered, rescale, saturate
from ..view import View, element_type


@lowers(ops.Quantize)
def quantize(builder: Builder, node: Node[ops.Quantize]) -> None:
    (source,), output = node.inputs, node.output
    x = builder.load(source)
    if source.quantization:
        builder.define(output, _requantize(x, source, output))
        return
    assert output.quantization
    zero_points = np.array(output.quantization.zero_points)
    low, high = (_channels(bound - zero_points, output, np.float32) for bound in integer_range(output.dtype))
    steps = minimum(maximum(x / _channels(np.array(output.quantization.scales), output, np.float32), low), high)
    stored = call("round_away", steps).cast(np.int32) + _channels(zero_points, output, np.int32)
    builder.define(output, stored.cast(output.dtype))


def _requantize(x: Expr, source: Tensor, output: Tensor) -> Expr:
    steps = centered(x, source)
    if source.scale != output.scale or source.dtype == np.int32:
        return saturate(rescale(steps, source.scale / output.scale), output)
    if {source.dtype.name, output.dtype.name} == {"int8", "uint8"}:
        signed, unsigned = sorted((source, output), key=lambda tensor: tensor.dtype.name)
        if unsigned.zero_point - signed.zero_point == 128:
            return (x.bitcast(np.uint8) ^ 0x80).bitcast(output.dtype)
    return saturate(steps, output)


@lowers(ops.Dequantize)
def dequantize(builder: Builder, node: Node[ops.Dequantize]) -> None:
    (x,) = node.inputs
    assert x.quantization
    steps = _stored(builder, x).cast(np.int32) - _channels(np.array(x.quantization.zero_points), x, np.int32)
    builder.define(node.output, steps.cast(np.float32) * _channels(np.array(x.quantization.scales), x, np.float32))


@lowers(ops.Cast)
def cast(builder: Builder, node: Node[ops.Cast]) -> None:
    (x,) = node.inputs
    dtype = node.output.dtype
    if x.dtype == dtype:
        builder.bind(node.output, builder.view(x))
        return
    value = _stored(builder, x)
    value = complex_parts(value)[0] if x.dtype.kind == "c" else widen(value, x.dtype)
    builder.define(node.output, _convert(value, dtype))


def _convert(x: Expr, dtype: DType) -> Expr:
    if dtype.kind == "b":
        return call("not_equal", x, 0)
    if dtype.kind == "c":
        return complex_number(x.cast(np.float32), Constant(0, np.float32))
    if is_narrow_float(dtype):
        return narrow(x if (x.dtype.name, dtype.name) == ("float64", "float16") else x.cast(np.float32), dtype)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        low, high = integer_range(dtype)
        return select(x < float(high + 1), maximum(x, float(low)).cast(dtype), high)
    return x.cast(dtype)


@lowers(ops.Bitcast)
def bitcast(builder: Builder, node: Node[ops.Bitcast]) -> None:
    view, dtype = builder.view(node.inputs[0]), element_type(node.output.dtype)
    old, new = (np.dtype(f"u{side.itemsize}") for side in (view.dtype, dtype))
    if old.itemsize > new.itemsize:
        shifts = constant(8 * np.arange(0, old.itemsize, new.itemsize), old)
        bits = (_unsigned(view.insert_axis(-1)) >> shifts).cast(new)
    elif old.itemsize < new.itemsize:
        pieces = (_unsigned(view.take(-1, i)).cast(new) << (8 * old.itemsize * i) for i in range(view.shape[-1]))
        bits = functools.reduce(operator.or_, pieces)
    else:
        bits = _unsigned(view)
    builder.define(node.output, bits.bitcast(dtype))


def _unsigned(view: View) -> Expr:
    return Load(view).cast(np.uint8) if view.dtype == bool else Load(view).bitcast(f"u{view.dtype.itemsize}")


def _stored(builder: Builder, x: Tensor) -> Expr:
    """Load the stored values, sign-extending an int4 or int2 from the lowest bits of its byte."""
    spare = 8 - NARROW_INTEGERS.get(x.dtype.name, 8)
    return (builder.load(x).bitcast(np.int8) << spare) >> spare if spare else builder.load(x)


def _channels(values: Array, tensor: Tensor, dtype: DTypeLike) -> Expr:
    """A constant with one value per scale, shaped to broadcast against the tensor."""
    assert tensor.quantization
    if (values == values[0]).all():
        return constant(values[0], dtype)
    return along(values, tensor.quantization.axis, tensor.rank, dtype)
