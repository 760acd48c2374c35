"""Convolutions."""

from __future__ import annotations

from typing import Any

import numpy as np

from delegate.graph import Array, Node, ops

from ..quantization import activate, rescale, saturate, wrap_int32
from ..table import reference
from ..windows import taps
from .weighted import factors, output_scales, with_bias


@reference(ops.Conv2D)
def conv_2d(node: Node[ops.Conv2D], x: Array, weights: Array, bias: Array | None = None) -> Array:
    x, weights = factors(node, x, weights)
    groups = x.shape[3] // weights.shape[3]
    total = np.zeros(node.output.shape)
    for (row, column), seen in taps(x, node.op.windows(*node.inputs[:2])):
        pairs = zip(np.split(seen, groups, axis=3), np.split(weights[:, row, column], groups), strict=True)
        total += np.concatenate([np.tensordot(inputs, filters, (3, 1)) for inputs, filters in pairs], axis=3)
    return _finish(node, with_bias(total, bias))


@reference(ops.DepthwiseConv2D)
def depthwise_conv_2d(node: Node[ops.DepthwiseConv2D], x: Array, weights: Array, bias: Array | None = None) -> Array:
    x, weights = factors(node, x, weights)
    x = np.repeat(x, weights.shape[3] // x.shape[3], axis=3)
    total = np.zeros(node.output.shape)
    for (row, column), seen in taps(x, node.op.windows(*node.inputs[:2])):
        total += seen * weights[0, row, column]
    return _finish(node, with_bias(total, bias))


def _finish(node: Node[Any], total: Array) -> Array:
    x, weights, output = *node.inputs[:2], node.output
    if output.dtype == np.float32:
        return activate(total.astype(np.float32), node.op.activation)
    scales = output_scales(node)
    if x.dtype == np.uint8:  # the older kernels multiply the two scales in float32
        scales = np.array(float(np.float32(x.scale * weights.scale)) / output.scale)
    return saturate(rescale(wrap_int32(total.astype(np.int64)), scales), output, node.op.activation)
