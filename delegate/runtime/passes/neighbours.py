"""Folds into an op's attributes the activation, padding or dilation that a converter wrote as separate nodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ...graph import Node, ops
from ...graph.ops.convolution import Convolution
from ...graph.ops.elementwise import is_quantized
from ...graph.ops.weighted import is_dynamic_range
from ...graph.rewriting import Axes, Links, NewNodes, for_each_node, keeps_quantization

ValueT = TypeVar("ValueT")
_CONVOLUTIONS = (ops.Conv2D, ops.DepthwiseConv2D, ops.Conv3D)
_ACTIVATIONS = {activation.value: activation for activation in ops.Activation}
_WITH_ACTIVATION = (Convolution, ops.FullyConnected, ops.Add, ops.Sub, ops.Mul)


@for_each_node
def fold_activations(clamp: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    """A clamp becomes the fused activation of the node before it."""
    if not isinstance(clamp.op, ops.Clamp) or not keeps_quantization(clamp):
        return None
    (x,) = clamp.inputs
    node, activation = links.producers.get(x), _ACTIVATIONS.get((clamp.op.low, clamp.op.high))
    if node is None or activation is None or links.uses(x) > 1 or not isinstance(node.op, _WITH_ACTIVATION):
        return None
    if node.op.activation is not ops.Activation.NONE or not (x.dtype == "float32" or is_quantized(x)):
        return None
    return [Node(dataclasses.replace(node.op, activation=activation), node.inputs, clamp.outputs, node.name)]


@for_each_node
def fold_paddings(node: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    """Zeros that are added to a convolution's input become its own padding."""
    origin = links.origin(node.inputs[0]) if isinstance(node.op, _CONVOLUTIONS) else None
    if origin is None or not _adds_zeros(pad := origin.node) or not _can_skip_zeros(node):
        return None
    added = _spatial(dict(enumerate(pad.op.paddings)), origin.axes, neutral=(0, 0))
    if added is None:
        return None
    padding = tuple((own[0] + more[0], own[1] + more[1]) for own, more in zip(_margins(node), added, strict=True))
    new = NewNodes(node.name)
    x = new.rearrange(pad.inputs[0], origin.axes, pad.name)
    return [
        *new.nodes,
        Node(dataclasses.replace(node.op, padding=padding), (x, *node.inputs[1:]), node.outputs, node.name),
    ]


@for_each_node
def restore_dilations(merge: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    """A convolution between SpaceToBatch and BatchToSpace is a dilated one."""
    middle = links.origin(merge.inputs[0]) if isinstance(merge.op, ops.BatchToSpace) else None
    if middle is None or not middle.private or not isinstance((node := middle.node).op, _CONVOLUTIONS):
        return None
    start = links.origin(node.inputs[0])
    if start is None or not isinstance((split := start.node).op, ops.SpaceToBatch):
        return None
    exact = keeps_quantization(split) and keeps_quantization(merge) and split.inputs[0].size and _can_skip_zeros(node)
    if not exact or set(node.op.stride) != {1} or not (_keeps_order(start.axes) and _keeps_order(middle.axes)):
        return None
    merged_axes = tuple(middle.axes.index(axis) if axis in middle.axes else None for axis in range(node.output.rank))
    before = _spatial(dict(enumerate(zip(split.op.block, split.op.paddings, strict=True), 1)), start.axes, (1, (0, 0)))
    after = _spatial(dict(enumerate(zip(merge.op.block, merge.op.crops, strict=True), 1)), merged_axes, (1, (0, 0)))
    if before is None or after is None or (block := [size for size, _ in before]) != [size for size, _ in after]:
        return None
    # One step of the convolution, and so each element of its own padding, is a whole block of the original.
    padding = tuple(
        (added[0] + size * own[0] - cropped[0], added[1] + size * own[1] - cropped[1])
        for own, (size, added), (_, cropped) in zip(_margins(node), before, after, strict=True)
    )
    if any(count < 0 for pair in padding for count in pair):
        return None
    dilation = tuple(step * size for step, size in zip(node.op.dilation, block, strict=True))
    op = dataclasses.replace(node.op, dilation=dilation, padding=padding)
    new = NewNodes(merge.name)
    x = new.rearrange(split.inputs[0], start.axes, split.name)
    new.rearrange(new.apply(op, x, *node.inputs[1:], name=node.name, like=node.output), middle.axes)
    return new.ending_in(merge.output)


def _keeps_order(axes: Axes) -> bool:
    named = [axis for axis in axes if axis is not None]
    return axes[0] == 0 and named == sorted(named)


def _spatial(values: dict[int, ValueT], axes: Axes, neutral: ValueT) -> list[ValueT] | None:
    """Map values by axis of another tensor to a convolution's spatial axes. None if another axis is not neutral."""
    spatial = axes[1:-1]
    if any(value != neutral for axis, value in values.items() if axis not in spatial):
        return None
    return [neutral if axis is None else values.get(axis, neutral) for axis in spatial]


def _margins(node: Node[Any]) -> list[tuple[int, int]]:
    """A convolution's padding as (before, after) pairs."""
    if not isinstance(node.op.padding, str):
        return list(node.op.padding)
    x, weights = node.inputs[:2]
    pairs = zip(node.op.windows(x, weights), x.shape[1:-1], strict=True)
    return [(window.before, window.after(extent)) for window, extent in pairs]


def _adds_zeros(node: Node[Any]) -> bool:
    if not isinstance(node.op, ops.Pad) or node.op.mode != "constant" or not keeps_quantization(node):
        return False
    x, *values = node.inputs
    return x.size > 0 and all(value.data is not None and value.data.item() == x.zero_point for value in values)


def _can_skip_zeros(node: Node[Any]) -> bool:
    """Whether padding may be skipped. Not if a weight may be infinite (0 × inf is NaN), or with dynamic range."""
    x, weights = node.inputs[:2]
    if x.dtype.kind != "f":
        return True
    return not is_dynamic_range(x, weights) and weights.data is not None and bool(np.isfinite(weights.data).all())
