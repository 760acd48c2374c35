"""Pools."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...graph import Array, Node, Tensor, ops
from ..builder import Builder, constant, lowers, table_length
from ..expr import Expr, Load, call, clamp, select
from ..optional import combine
from ..primitives import Pool, Reduction
from ..quantization import activation_range
from ..view import View


@lowers(ops.MaxPool)
def max_pool(builder: Builder, node: Node[ops.MaxPool]) -> None:
    x = builder.view(node.inputs[0])
    _finish(builder, node, _pool(builder, node, "maximum", x, x.dtype))


@lowers(ops.AveragePool)
def average_pool(builder: Builder, node: Node[ops.AveragePool]) -> None:
    (x,) = node.inputs
    counts = _counts(node.op.counts, node)
    if x.quantization is None:
        _finish(builder, node, _pool(builder, node, "sum", builder.view(x), x.dtype) / constant(counts, x.dtype))
        return
    total = _pool(builder, node, "sum", builder.view(x), np.int32)
    if node.op.count_padding:
        total += constant((counts - _counts(super(ops.AveragePool, node.op).counts, node)) * x.zero_point, np.int32)
    size = total if x.dtype.kind == "u" else abs(total)
    if counts.max() << 8 * x.dtype.itemsize <= 2**20:
        # Few machines divide vectors of integers. The added half keeps the quotient 1 / (2 * count) away from any
        # whole number, which here is more than the two roundings can move it.
        quotient = (size.cast(np.float32) + constant(counts // 2 + 0.5, np.float32)) * constant(1 / counts, np.float32)
    else:
        quotient = (size + constant(counts // 2, np.int32)) / constant(counts, np.int32)
    average = quotient.cast(np.int32)
    _finish(builder, node, average if x.dtype.kind == "u" else select(total < 0, -average, average))


@lowers(ops.L2Pool)
def l2_pool(builder: Builder, node: Node[ops.L2Pool]) -> None:
    (x,) = node.inputs
    total = _pool(builder, node, "sum", builder.compute(x.shape, builder.load(x) * builder.load(x)), x.dtype)
    _finish(builder, node, call("sqrt", total / constant(_counts(node.op.counts, node), x.dtype)))


def _pool(builder: Builder, node: Node[Any], kind: Reduction, x: View, dtype: DTypeLike) -> Expr:
    """Two spatial axes at a time, from the last. The axes before them act as a batch, those after as channels."""
    windows, shape = node.op.windows(node.inputs[0]), x.shape
    if not x.size:  # only an average that counts its padding has such windows
        return constant(0, dtype)
    for end in range(len(windows), 0, -2):
        start = max(end - 2, 0)
        pair = (ops.Window(1), *windows[start:end])[-2:]
        batch, channels = math.prod(shape[: start + 1]), math.prod(shape[end + 1 :])
        image = builder.reshape(x, (batch, *(1, *shape[start + 1 : end + 1])[-2:], channels))
        pooled = (batch, pair[0].outputs, pair[1].outputs, channels)
        x = builder.accumulate(Pool, pooled, dtype, kind=kind, input=builder.channels_last(image), windows=pair)
        shape = (*shape[: start + 1], *node.output.shape[start + 1 :])
    return Load(builder.reshape(x, shape))


def _counts(per_axis: Callable[[Tensor], list[Array]], node: Node[Any]) -> Array:
    """The taps of each window, as an array that broadcasts to the output and is no larger than it must be."""
    table_length(max(node.output.shape[1:-1]))
    axes = [counts if np.ptp(counts) else counts[:1] for counts in per_axis(node.inputs[0])]
    table_length(math.prod(map(len, axes)))
    return functools.reduce(np.multiply.outer, axes)[..., np.newaxis]


def _finish(builder: Builder, node: Node[Any], value: Expr) -> None:
    output, activation = node.output, node.op.activation
    if output.quantization is None:
        largest = np.finfo(output.dtype).max
        value = clamp(value, *np.clip(activation.value, -largest, largest))
    elif activation is not ops.Activation.NONE:
        value = clamp(value, *activation_range(output, activation))
    builder.define(output, value.cast(output.dtype))


@lowers(ops.ReduceWindow)
def reduce_window(builder: Builder, node: Node[ops.ReduceWindow]) -> None:
    x, initial = map(builder.view, node.inputs)
    op, shape = node.op, node.output.shape
    # A step that is never taken may be too long for any offset.
    counts, steps = (*shape, *op.size), (*op.stride, *op.dilation)
    strides = [step * stride if n > 1 else 0 for n, step, stride in zip(counts, steps, x.strides * 2, strict=True)]
    wide = np.int32 if x.dtype.itemsize < 4 else x.dtype
    body, ordered = Load(x.restride(counts, strides)).cast(wide), op.kind == "product" and x.dtype.kind == "f"
    total = builder.reshape(builder.reduce(op.kind, body, counts, range(x.rank, 2 * x.rank), ordered), shape)
    builder.define(
        node.output, combine(op.kind, Load(builder.reshape(initial, ())).cast(wide), Load(total)).cast(x.dtype)
    )
