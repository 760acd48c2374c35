"""Pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...graph import Node, ops
from ...graph.op import broadcast_shapes
from ...sizes import example, is_open
from ..builder import Builder, constant, lowers, may_have_elements, position, table_length
from ..expr import Expr, Load, call, clamp, loads, select
from ..optional import combine
from ..primitives import Pool, Reduction
from ..quantization import activation_range
from ..view import View
from ..windows import suits_planes


@lowers(ops.MaxPool)
def max_pool(builder: Builder, node: Node[ops.MaxPool]) -> None:
    x = builder.view(node.inputs[0])
    _finish(builder, node, _pool(builder, node, "maximum", x, x.dtype))


@lowers(ops.AveragePool)
def average_pool(builder: Builder, node: Node[ops.AveragePool]) -> None:
    (x,) = node.inputs
    taps, inside = math.prod(node.op.size), _taps_inside(builder, node)
    counts = constant(taps, np.int32) if node.op.count_padding else inside

    def table(value: Expr) -> Expr:
        return Load(builder.table(broadcast_shapes(*(load.view.shape for load in loads(value))), value))

    if x.quantization is None:
        _finish(builder, node, _pool(builder, node, "sum", builder.view(x), x.dtype) / table(counts.cast(x.dtype)))
        return
    total = _pool(builder, node, "sum", builder.view(x), np.int32)
    if node.op.count_padding:
        total += table((counts - inside) * x.zero_point)
    size = total if x.dtype.kind == "u" else abs(total)
    if taps << 8 * x.dtype.itemsize <= 2**20:
        # Few machines can divide vectors of integers, so multiply floats. The added half keeps the quotient 1 / (2 *
        # count) away from any whole number, which here is more than the two roundings can move it.
        half = table((counts >> 1).cast(np.float32) + 0.5)
        quotient = (size.cast(np.float32) + half) * table(1 / counts.cast(np.float32))
    else:
        quotient = (size + table(counts >> 1)) / counts
    average = quotient.cast(np.int32)
    _finish(builder, node, average if x.dtype.kind == "u" else select(total < 0, -average, average))


@lowers(ops.L2Pool)
def l2_pool(builder: Builder, node: Node[ops.L2Pool]) -> None:
    (x,) = node.inputs
    total = _pool(builder, node, "sum", builder.compute(x.shape, builder.load(x) * builder.load(x)), x.dtype)
    _finish(builder, node, call("sqrt", total / _taps_inside(builder, node).cast(x.dtype)))


def _pool(builder: Builder, node: Node[Any], kind: Reduction, x: View, dtype: DTypeLike) -> Expr:
    windows = node.op.windows(node.inputs[0])
    if not may_have_elements(x):  # only an average that counts its padding can have an empty input
        return constant(0, dtype)
    if not suits_planes(x, windows):
        return Load(_pool_axes(builder, kind, x, windows, dtype))
    planes = builder.reshape(x.move_axis(-1, 1), (x.shape[0] * x.shape[-1], *x.shape[1:-1], 1))
    pooled = _pool_axes(builder, kind, planes, windows, dtype)
    return Load(pooled.take(-1, 0).split_axis(0, x.shape[0], x.shape[-1]).move_axis(1, -1))


def _pool_axes(builder: Builder, kind: Reduction, x: View, windows: Sequence[ops.Window], dtype: DTypeLike) -> View:
    """Pool two spatial axes at a time, from the last. Earlier axes act as the batch, and later ones as channels."""
    shape, result = x.shape, (x.shape[0], *(window.outputs for window in windows), x.shape[-1])
    # If wide windows overlap, pooling one axis at a time lets them share the results of their rows.
    at_once = 1 if all(w.size >= 5 * w.stride and example(w.outputs) >= 5 for w in windows) else 2
    for end in range(len(windows), 0, -at_once):
        start = max(end - at_once, 0)
        pair = (ops.Window(1), *windows[start:end])[-2:]
        batch, channels = math.prod(shape[: start + 1]), math.prod(shape[end + 1 :])
        image = builder.reshape(x, (batch, *(1, *shape[start + 1 : end + 1])[-2:], channels))
        pooled = (batch, pair[0].outputs, pair[1].outputs, channels)
        x = builder.accumulate(Pool, pooled, dtype, kind=kind, input=builder.channels_last(image), windows=pair)
        shape = (*shape[: start + 1], *result[start + 1 :])
    return builder.reshape(x, shape)


def _taps_inside(builder: Builder, node: Node[Any]) -> Expr:
    """The number of taps of each window that lie inside the input, from a table over only the padded axes."""
    (x,), shape = node.inputs, [1] * node.output.rank
    counts = constant(1, np.int32)
    for axis, window in enumerate(node.op.windows(x), start=1):
        paddings = window.before, window.after(x.shape[axis])
        if not is_open(*paddings) and not any(paddings):
            counts *= window.size
            continue
        shape[axis] = window.outputs
        start = position(node.output.shape, axis).cast(np.int64) * window.stride - window.before
        first, end = ((edge - start + (window.dilation - 1)) / window.dilation for edge in (0, x.shape[axis]))
        counts *= (clamp(end, 0, window.size) - clamp(first, 0, window.size)).cast(np.int32)
    table_length(math.prod(shape))
    return Load(builder.table(tuple(shape), counts))


def _finish(builder: Builder, node: Node[Any], value: Expr) -> None:
    output, activation = node.output, node.op.activation
    if output.quantization is None:
        value = clamp(value, *activation.bounds(output.dtype, node.op.finite))
    elif activation is not ops.Activation.NONE:
        value = clamp(value, *activation_range(output, activation))
    builder.define(output, value.cast(output.dtype))


@lowers(ops.ReduceWindow)
def reduce_window(builder: Builder, node: Node[ops.ReduceWindow]) -> None:
    x, initial = map(builder.view, node.inputs)
    op, shape = node.op, node.output.shape
    # Use a stride of 0 along an extent of 1, since the unused step might overflow an offset.
    counts, steps = (*shape, *op.size), (*op.stride, *op.dilation)
    strides = [
        step * stride if is_open(n) or n > 1 else 0
        for n, step, stride in zip(counts, steps, x.strides * 2, strict=True)
    ]
    wide = np.int32 if x.dtype.itemsize < 4 else x.dtype
    body, ordered = Load(x.restride(counts, strides)).cast(wide), op.kind == "product" and x.dtype.kind == "f"
    total = builder.reshape(builder.reduce(op.kind, body, counts, range(x.rank, 2 * x.rank), ordered), shape)
    builder.define(
        node.output, combine(op.kind, Load(builder.reshape(initial, ())).cast(wide), Load(total)).cast(x.dtype)
    )
