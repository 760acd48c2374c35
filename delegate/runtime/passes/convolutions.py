"""Moves into a convolution's own attributes what a converter wrote as nodes around it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ...graph import Graph, Node, Tensor, ops
from ...graph.ops.weighted import is_dynamic_range
from .rewriting import Axes, Links, keeps_quantization, rearrange, replace_nodes

ValueT = TypeVar("ValueT")
_CONVOLUTIONS = (ops.Conv2D, ops.DepthwiseConv2D, ops.Conv3D)


def fold_paddings(graph: Graph) -> Graph:
    """Zeros that are added to a convolution's input become its own padding."""
    return replace_nodes(graph, _without_pad)


def restore_dilations(graph: Graph) -> Graph:
    """A convolution between SpaceToBatch and BatchToSpace is a dilated one."""
    return replace_nodes(graph, _dilated)


def _without_pad(node: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    origin = links.origin(node.inputs[0]) if isinstance(node.op, _CONVOLUTIONS) else None
    if origin is None or not _adds_zeros(pad := origin.node) or not _can_skip_zeros(node):
        return None
    added = _spatial(dict(enumerate(pad.op.paddings)), origin.axes, neutral=(0, 0))
    if added is None:
        return None
    padding = tuple((own[0] + more[0], own[1] + more[1]) for own, more in zip(_margins(node), added, strict=True))
    nodes, x = rearrange(pad.inputs[0], origin.axes, pad.name)
    op = dataclasses.replace(node.op, padding=padding)
    return [*nodes, dataclasses.replace(node, op=op, inputs=(x, *node.inputs[1:]))]


def _dilated(merge: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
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
    nodes, x = rearrange(split.inputs[0], start.axes, split.name)
    inputs = (x, *node.inputs[1:])
    y = Tensor(node.name, node.output.type.with_shape(op.infer(*inputs).shape))
    return [*nodes, Node(op, inputs, (y,), node.name), *rearrange(y, middle.axes, merge.name, merge.output)[0]]


def _keeps_order(axes: Axes) -> bool:
    named = [axis for axis in axes if axis is not None]
    return axes[0] == 0 and named == sorted(named)


def _spatial(values: dict[int, ValueT], axes: Axes, neutral: ValueT) -> list[ValueT] | None:
    """From values by axis of another tensor to a convolution's spatial axes; None if some other axis has one."""
    spatial = axes[1:-1]
    if any(value != neutral for axis, value in values.items() if axis not in spatial):
        return None
    return [neutral if axis is None else values.get(axis, neutral) for axis in spatial]


def _margins(node: Node[Any]) -> list[tuple[int, int]]:
    """A convolution's padding, spelled out."""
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
    """Not if a weight may be infinite, since 0 times that is NaN; nor if the input's range sets its scale."""
    x, weights = node.inputs[:2]
    if x.dtype.kind != "f":
        return True
    return not is_dynamic_range(x, weights) and weights.data is not None and bool(np.isfinite(weights.data).all())
