"""Leaves out the channels of a quantised network that the next convolution multiplies only by zeros.

Pruning leaves such channels, and so does training with weight decay, once the weights are rounded to integers. Float
networks keep them, since zero times infinity is not zero.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ...graph import Array, Graph, Node, Quantization, Tensor, TensorType, ops
from ...graph.rewriting import Accepts, Links

_MULTIPLE = 16  # keep a multiple of this many channels; fewer would only leave vector lanes empty


def drop_unused_channels(graph: Graph, accepts: Accepts = lambda _: True) -> Graph:
    """Visit the nodes last to first, since dropping a channel's weights can leave earlier channels unused."""
    links, current = Links(graph), {node: node for node in graph.nodes}
    for reader in reversed(graph.nodes):
        kept = _used_channels(current[reader]) if _mixes_all_channels(reader) else None
        if kept is None or not (makers := _makers(reader.inputs[0], links)):
            continue
        x, new = makers[0].inputs[0], []
        for node in makers:
            axis = node.op.weight_axes[0]
            operands = x, _taken(node.inputs[1], kept, axis), *(_taken(bias, kept, 0) for bias in node.inputs[2:])
            x = _taken(node.output, kept, 3)
            new.append(dataclasses.replace(node, inputs=operands, outputs=(x,)))
        _, weights, *bias = current[reader].inputs
        new.append(dataclasses.replace(current[reader], inputs=(x, _taken(weights, kept, 3), *bias)))
        if all(map(accepts, new)):
            current.update(zip((*makers, reader), new, strict=True))
    nodes = list(current.values())
    return graph if nodes == graph.nodes else Graph.of(graph.inputs, nodes, graph.outputs)


def _has_integer_constants(node: Node[Any]) -> bool:
    x, weights, *biases = node.inputs
    are_plain = weights.data is not None and all(bias.data is not None and bias.rank == 1 for bias in biases)
    return are_plain and x.dtype.kind in "iu" and weights.dtype.kind in "iu"


def _mixes_all_channels(node: Node[Any]) -> bool:
    is_convolution = isinstance(node.op, ops.Conv2D) and _has_integer_constants(node)
    return is_convolution and node.inputs[1].shape[3] == node.inputs[0].shape[3]


def _keeps_channels_apart(node: Node[Any]) -> bool:
    is_depthwise = isinstance(node.op, ops.DepthwiseConv2D) and _has_integer_constants(node)
    return is_depthwise and node.output.shape[3] == node.inputs[0].shape[3]


def _used_channels(convolution: Node[Any]) -> Array | None:
    """The input channels with nonzero weights, padded to a multiple of _MULTIPLE. None if that is all of them."""
    weights = convolution.inputs[1]
    assert weights.data is not None
    is_unused = (weights.data == weights.zero_point).all((0, 1, 2))
    count = max(-(-int((~is_unused).sum()) // _MULTIPLE), 1) * _MULTIPLE
    return np.sort(np.argsort(is_unused, kind="stable")[:count]) if count < len(is_unused) else None


def _makers(x: Tensor, links: Links) -> list[Node[Any]]:
    """The convolution, and any depthwise ones after it, that compute `x`. Empty if a result has a second reader."""
    later: list[Node[Any]] = []
    while links.uses(x) == 1 and (node := links.producers.get(x)):
        if _mixes_all_channels(node):
            return [node, *later]
        if not _keeps_channels_apart(node):
            break
        later, x = [node, *later], node.inputs[0]
    return []


def _taken(tensor: Tensor, channels: Array, axis: int) -> Tensor:
    shape, steps = (*tensor.shape[:axis], len(channels), *tensor.shape[axis + 1 :]), tensor.quantization
    if steps and steps.per_channel and steps.axis == axis:
        steps = Quantization(np.take(steps.scales, channels), np.take(steps.zero_points, channels), axis)
    data = None if tensor.data is None else tensor.data.take(channels, axis)
    return Tensor(tensor.name, TensorType(shape, tensor.dtype, steps), data)
