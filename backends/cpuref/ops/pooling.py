"""Pools."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from delegate.graph import Array, Node, ops

from ..quantization import activate, activation_range
from ..table import reference
from ..windows import taps


@reference(ops.MaxPool)
def max_pool(node: Node[ops.MaxPool], x: Array) -> Array:
    return _finish(node, _combine(node, np.fmax, x, start=-np.inf))


@reference(ops.AveragePool)
def average_pool(node: Node[ops.AveragePool], x: Array) -> Array:
    total, count = _combine(node, np.add, x), _combine(node, np.add, np.ones_like(x))
    if node.op.count_padding:
        size = math.prod(node.op.size)
        total, count = total + (size - count) * node.inputs[0].zero_point, np.array(size)
    if x.dtype.kind == "f":
        return _finish(node, total / count)
    return _finish(node, np.sign(total) * ((np.abs(total) + count // 2) // count))


@reference(ops.L2Pool)
def l2_pool(node: Node[ops.L2Pool], x: Array) -> Array:
    return _finish(node, np.sqrt(_combine(node, np.add, x * x) / _combine(node, np.add, np.ones_like(x))))


def _combine(node: Node[Any], function: np.ufunc, x: Array, start: float = 0) -> Array:
    """Reduce each window with `function`. It works in float64, where sums of these integers are exact."""
    seen = (values for _, values in taps(x.astype(np.float64), node.op.windows(node.inputs[0]), start))
    return functools.reduce(function, seen, np.array(start))


def _finish(node: Node[Any], values: Array) -> Array:
    output, activation = node.output, node.op.activation
    if output.quantization is not None:
        return np.asarray(np.clip(values, *activation_range(output, activation)), output.dtype)
    largest = np.finfo(output.dtype).max if node.op.finite else np.inf
    return activate(np.clip(values, -largest, largest).astype(output.dtype), activation)


@reference(ops.ReduceWindow)
def reduce_window(node: Node[ops.ReduceWindow], x: Array, initial: Array) -> Array:
    op, result = node.op, np.full(node.output.shape, initial.reshape(()))
    if op.kind in ("minimum", "maximum") and result.size and set(op.stride + op.dilation) == {1}:  # windows may be huge
        function, windows = np.fmin if op.kind == "minimum" else np.fmax, sliding_window_view(x, op.size)
        best = function.reduce(windows, tuple(range(x.ndim, 2 * x.ndim)))
        return np.where(best < result if op.kind == "minimum" else best > result, best, result)
    for tap in np.ndindex(op.size):
        axes = zip(tap, op.dilation, op.stride, result.shape, strict=True)
        values = x[tuple(slice(i * step, i * step + n * stride, stride) for i, step, stride, n in axes)]
        if op.kind in ("sum", "product"):
            result = result + values if op.kind == "sum" else result * values
        else:
            result = np.where(values < result if op.kind == "minimum" else values > result, values, result)
    return result
