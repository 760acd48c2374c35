"""Ops that change the element type."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from ...graph import Array, Node, Tensor, ops
from ...graph.types import integer_range
from ..builder import Builder, along, constant, lowers
from ..expr import Expr, call, maximum, minimum
from ..narrow_floats import widen
from ..quantization import centered, rescale, saturate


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
    steps = builder.load(x).cast(np.int32) - _channels(np.array(x.quantization.zero_points), x, np.int32)
    builder.define(node.output, steps.cast(np.float32) * _channels(np.array(x.quantization.scales), x, np.float32))


@lowers(ops.Cast)
def cast(builder: Builder, node: Node[ops.Cast]) -> None:
    (x,) = node.inputs
    builder.define(node.output, widen(builder.load(x), x.dtype).cast(node.output.dtype))


def _channels(values: Array, tensor: Tensor, dtype: DTypeLike) -> Expr:
    """One value for each of the tensor's scales."""
    assert tensor.quantization
    if (values == values[0]).all():
        return constant(values[0], dtype)
    return along(values, tensor.quantization.axis, tensor.rank, dtype)
