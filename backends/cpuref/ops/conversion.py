"""Ops that change the element type."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, Tensor, ops
from delegate.graph.ops.elementwise import NARROW_FLOATS

from ..elementwise import widen
from ..quantization import centered, rescale, round_away, saturate
from ..table import reference


@reference(ops.Quantize)
def quantize(node: Node[ops.Quantize], x: Array) -> Array:
    (source,), output = node.inputs, node.output
    if source.quantization:
        return saturate(rescale(centered(x, source), source.scale / output.scale), output)
    scales, zero_points = _channels(output)
    limits = np.iinfo(output.dtype)
    return np.asarray(np.fmin(np.fmax(round_away(x / scales) + zero_points, limits.min), limits.max), output.dtype)


@reference(ops.Dequantize)
def dequantize(node: Node[ops.Dequantize], x: Array) -> Array:
    scales, zero_points = _channels(node.inputs[0])
    return np.asarray((x.astype(np.int32) - zero_points).astype(np.float32) * scales)


@reference(ops.Cast)
def cast(node: Node[ops.Cast], x: Array) -> Array:
    dtype = node.output.dtype
    if x.dtype == dtype:
        return x
    x = x.astype(np.int8) if x.dtype.name in ("int4", "int2") else widen(x).real
    if x.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fits = x < float(limits.max + 1)
        whole = np.where(fits, np.maximum(x, x.dtype.type(limits.min)), 0).astype(dtype)
        return np.where(fits, whole, dtype.type(limits.max))
    if dtype.name in NARROW_FLOATS and (x.dtype.name, dtype.name) != ("float64", "float16"):
        x = x.astype(np.float32)
    return x.astype(dtype)


@reference(ops.Bitcast)
def bitcast(node: Node[ops.Bitcast], x: Array) -> Array:
    return np.frombuffer(x.tobytes(), node.output.dtype).reshape(node.output.shape)


def _channels(tensor: Tensor) -> tuple[Array, Array]:
    """The scales and the zero points, shaped to broadcast against the tensor."""
    quantization = tensor.quantization
    assert quantization
    shape = [-1 if axis == quantization.axis else 1 for axis in range(tensor.rank)]
    scales, zero_points = np.array(quantization.scales, np.float32), np.array(quantization.zero_points, np.int32)
    return scales.reshape(shape), zero_points.reshape(shape)
