"""Convolutions. One over a single axis becomes one over an image of one row."""

import numpy as np

from ...errors import UnsupportedError
from ...graph import Op, Shape, Tensor, ops
from ...graph.op import require, require_rank
from ..source import Source, imports
from .attributes import Margins, Sliding, auto_pad, forward_margins, read_margins, read_sliding, share_out


@imports("Conv", widens=True)
def convolution(node: Source) -> Tensor:
    x, weights, sliding = _operands(node)
    groups = node.attribute("group", 1)
    require(x.shape[1] == groups * weights.shape[1], f"{weights} in {groups} group(s) do not fit {x}")
    attributes = _attributes(sliding, forward_margins(node, x, sliding))
    if x.rank == 5:
        node.expect("group", 1)
        return _apply(node, ops.Conv3D(*attributes), (2, 3, 4, 1, 0))
    if groups == x.shape[1] > 1:
        return _apply(node, ops.DepthwiseConv2D(*attributes), (1, 2, 3, 0))
    return _apply(node, ops.Conv2D(*attributes), (0, 2, 3, 1))


@imports("ConvTranspose", widens=True)
def transposed_convolution(node: Source) -> Tensor:
    x, _, sliding = _operands(node)
    node.expect("group", 1)
    extents, stride = np.array(x.shape[2:]), np.array(sliding.stride)
    whole = (extents - 1) * stride + sliding.spans + node.attribute("output_padding", 0)
    margins = read_margins(node, (whole - extents * stride).tolist())
    size = (whole - np.sum(margins, axis=1)).tolist()
    if asked := node.attribute("output_shape", None):
        size, margins = asked, share_out((whole - asked).tolist(), auto_pad(node))
    falls_short = not asked and auto_pad(node).startswith("SAME") and (size != extents * stride).any()
    if falls_short or any(before < 0 for before, _ in margins):
        raise UnsupportedError("an output that is larger than the windows cover, where runtimes disagree")
    margins = tuple((before, max(after, 0)) for before, after in margins)
    if x.rank == 5:
        return _apply(node, ops.TransposeConv3D(*_attributes(sliding, margins), size=tuple(size)), (2, 3, 4, 1, 0))
    return _apply(node, ops.TransposeConv2D(*_attributes(sliding, margins), size=(1, *size)[-2:]), (1, 2, 3, 0))


def _operands(node: Source) -> tuple[Tensor, Tensor, Sliding]:
    x, weights = node.input(0), node.input(1)
    require_rank(x, 3, 4, 5)
    require_rank(weights, x.rank)
    size = weights.shape[2:]
    require(node.attribute("kernel_shape", size) == size, f"kernel_shape is not that of {weights}")
    return x, weights, read_sliding(node, x, size)


def _attributes(sliding: Sliding, margins: Margins) -> tuple[Shape, Shape, Margins]:
    if len(margins) == 1:
        return (1, *sliding.stride), (1, *sliding.dilation), ((0, 0), *margins)
    return sliding.stride, sliding.dilation, margins


def _apply(node: Source, op: Op, weight_order: tuple[int, ...]) -> Tensor:
    x, weights, *bias = node.inputs()
    is_row = x.rank == 3
    if is_row:
        x, weights = (node.reshape(each, (*each.shape[:2], 1, each.shape[2])) for each in (x, weights))
    result = node.apply_channels_last(op, x, node.apply(ops.Transpose(weight_order), weights), *bias)
    return node.reshape(result, (*result.shape[:2], result.shape[3])) if is_row else result
