"""Convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from delegate.graph import Array, Node, ops

from ..table import reference
from ..windows import taps
from .weighted import Factors, factors, finish, has_wide_sums, output_scales, rescale_sum


@reference(ops.Conv2D, ops.Conv3D)
def conv(node: Node[ops.Conv2D | ops.Conv3D], x: Array, weights: Array, bias: Array | None = None) -> Array:
    x, weights, step = _factors(node, x, weights)
    return _finish(node, _sums(node, x, weights), step, bias)


@reference(ops.IntegerConv2D)
def integer_conv_2d(node: Node[ops.IntegerConv2D], x: Array, weights: Array) -> Array:
    sums = _sums(node, x.astype(np.float64) - node.op.zero_point, np.moveaxis(weights, 0, -2).astype(np.float64))
    return sums.astype(np.int64).astype(np.int32)


def _sums(node: Node[Any], x: Array, weights: Array) -> Array:
    groups = x.shape[-1] // weights.shape[-1]
    total = np.zeros(node.output.shape)
    for tap, seen, is_inside in _taps(node, x):
        pairs = zip(np.split(seen, groups, axis=-1), np.split(weights[tap], groups), strict=True)
        terms = np.concatenate([np.tensordot(inputs, filters, (-1, 1)) for inputs, filters in pairs], axis=-1)
        total += np.where(is_inside, terms, 0)
    return total


@reference(ops.DepthwiseConv2D)
def depthwise_conv_2d(node: Node[ops.DepthwiseConv2D], x: Array, weights: Array, bias: Array | None = None) -> Array:
    x, weights, step = _factors(node, x, weights)
    x = np.repeat(x, node.output.shape[3] // x.shape[3], axis=3)
    total = np.zeros(node.output.shape)
    for tap, seen, is_inside in _taps(node, x):
        total += np.where(is_inside, seen * weights[tap].ravel(), 0)
    return _finish(node, total, step, bias)


@reference(ops.TransposeConv2D, ops.TransposeConv3D)
def transpose_conv(
    node: Node[ops.TransposeConv2D | ops.TransposeConv3D], x: Array, weights: Array, bias: Array | None = None
) -> Array:
    """Each input adds its weighted value to every output that the forward convolution would have read for it."""
    x, weights, step = _factors(node, x, weights)
    windows = node.op.windows(*node.inputs[:2])
    axes = list(zip(windows, node.op.size, strict=True))
    padded = np.zeros((len(x), *(w.before + extent + w.after(extent) for w, extent in axes), node.output.shape[-1]))
    for tap in np.ndindex(*weights.shape[:-2]):
        starts = [index * w.dilation for index, w in zip(tap, windows, strict=True)]
        picks = [slice(start, start + w.outputs * w.stride, w.stride) for start, w in zip(starts, windows, strict=True)]
        padded[(slice(None), *picks)] += np.tensordot(x, weights[tap], (-1, 1))
    total = padded[(slice(None), *(slice(w.before, w.before + extent) for w, extent in axes))]
    return _finish(node, total, step, bias)


def _taps(node: Node[Any], x: Array) -> Iterator[tuple[tuple[int, ...], Array, Array]]:
    """Like `taps`, plus a mask of the positions inside the input: padding must add 0 even with an infinite weight."""
    windows, everywhere = node.op.windows(*node.inputs[:2]), np.ones((1, *x.shape[1:-1], 1), bool)
    for (tap, seen), (_, is_inside) in zip(taps(x, windows), taps(everywhere, windows), strict=True):
        yield tap, seen, is_inside


def _factors(node: Node[Any], x: Array, weights: Array) -> Factors:
    """Like `factors`, with the weights rearranged to [*window, output channels, input channels]."""
    weights = np.moveaxis(weights.transpose(node.op.weight_axes), 0, -2)
    tensors = node.inputs[0], node.inputs[1]
    return factors(x, weights, *tensors, node.op.is_asymmetric(*tensors), axes=x.ndim - 1)


def _finish(node: Node[Any], total: Array, step: Array, bias: Array | None) -> Array:
    def requantize(total: Array) -> Array:
        return rescale_sum(total, output_scales(node), has_wide_sums(node))

    return finish(total, step, bias, node.output, node.op.activation, requantize, node.op.finite)
