"""Reductions and running sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from delegate.graph import Array, Node, ops

from ..quantization import centered, multiply_by_quantized, quantize_multiplier, rescale, saturate, wrap_int32
from ..table import reference


@reference(ops.Sum)
def sum_(node: Node[ops.Sum], x: Array) -> Array:
    rows, source, output = _rows(node, x), node.inputs[0], node.output
    if x.itemsize > 2 or not x.size:
        return np.asarray(rows.sum(-1, np.float64 if x.dtype.kind == "f" else x.dtype), x.dtype)
    return saturate(rescale(wrap_int32(centered(rows, source).sum(-1)), source.scale / output.scale), output)


@reference(ops.Mean)
def mean(node: Node[ops.Mean], x: Array) -> Array:
    rows, source, output = _rows(node, x), node.inputs[0], node.output
    count = rows.shape[-1]
    if x.dtype.kind == "f":
        return np.asarray(rows.sum(-1, np.float64) / count, x.dtype)
    if not count:
        return np.zeros(output.shape, x.dtype)
    if x.itemsize > 2:
        total = rows.sum(-1, np.int64)
        return np.asarray((total - np.fmod(total, count)) // count, x.dtype)
    # The division by the count is folded into the multiplier, which is first shifted left to keep its precision.
    multiplier, shift = map(int, quantize_multiplier(source.scale / output.scale))
    raised = min(count.bit_length() - 1, 31 + shift)
    total = wrap_int32(centered(rows, source).sum(-1))
    return saturate(multiply_by_quantized(total, (multiplier << raised) // count, shift - raised), output)


@reference(ops.ReduceProd)
def reduce_prod(node: Node[ops.ReduceProd], x: Array) -> Array:
    rows, source, output = _rows(node, x), node.inputs[0], node.output
    if x.itemsize > 2:
        return np.asarray(rows.prod(-1, x.dtype))
    multiplier, shift = map(int, quantize_multiplier(node.op.step_scale(source, output)))
    short_multiplier = min((multiplier + 2**15) >> 16, 2**15 - 1)
    product, *factors = np.moveaxis(centered(rows, source), -1, 0)
    for factor in (*factors, 1):
        product = wrap_int32((product * factor * short_multiplier + 2 ** (14 - shift)) >> (15 - shift))
    return saturate(product, output)


@reference(ops.ReduceMax, ops.ReduceMin)
def extremum(node: Node[ops.ReduceMax | ops.ReduceMin], x: Array) -> Array:
    rows = _rows(node, x)
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    function, bound = (np.fmax, limits.min) if isinstance(node.op, ops.ReduceMax) else (np.fmin, limits.max)
    if x.size and len(node.op.reduced(node.inputs[0])) == x.ndim:
        return np.where(np.isnan(rows[..., 0]), rows[..., 0], function.reduce(rows, -1))
    return np.asarray(function.reduce(rows, -1, initial=bound))


@reference(ops.ReduceAll)
def reduce_all(node: Node[ops.ReduceAll], x: Array) -> Array:
    return np.asarray(_rows(node, x).all(-1))


@reference(ops.ReduceAny)
def reduce_any(node: Node[ops.ReduceAny], x: Array) -> Array:
    return np.asarray(_rows(node, x).any(-1))


@reference(ops.CumSum)
def cumsum(node: Node[ops.CumSum], x: Array) -> Array:
    order = slice(None, None, -1 if node.op.reverse else 1)
    terms = np.moveaxis(x, node.op.axis, 0)[order]
    if node.op.exclusive:
        terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
    return np.moveaxis(terms.cumsum(0, x.dtype)[order], 0, node.op.axis)


def _rows(node: Node[Any], x: Array) -> Array:
    """Rearrange `x` to the output's shape plus a last axis that holds the elements of each result."""
    axes = node.op.reduced(node.inputs[0])
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*node.output.shape, node.op.count(node.inputs[0]))
