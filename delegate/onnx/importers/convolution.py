"""Convolutions. A 1-D convolution becomes a 2-D one over an image of one row."""

import math
from collections.abc import Callable

from ...graph import Op, Shape, Tensor, ops
from ...graph.op import require, require_rank
from ...sizes import greatest, least
from ..source import Source, Span, imports
from ..terms import Term
from .attributes import Margins, Sliding, auto_pad, forward_margins, read_margins, read_sliding, same_padding, share_out
from .integers import dequantized_from, integer_convolution


@imports("Conv", widens=True)
def convolution(node: Source) -> Tensor:
    """If both operands were dequantised, it is computed from their integers."""
    x, weights, bias = node.input(0), node.input(1), node.optional(2)
    image, filters = dequantized_from(node, x), dequantized_from(node, weights, 0)
    if image is None or filters is None or x.rank == 5:
        return _convolve(node, *_forward(node, x, weights), weights, bias)
    sums = convolve_integers(node, image.stored, image.zero_point, filters.stored, filters.zero_point)
    result = sums.cast("float32") * (Term(node, image.scale) * node.along(filters.scale, 1, x.rank))
    return (result + node.along(bias, 1, x.rank) if bias else result).tensor


def convolve_integers(
    node: Source, x: Tensor, x_zero: Tensor | None, weights: Tensor, weights_zero: Tensor | None
) -> Term:
    """The int32 sums of a convolution of 8-bit operands, minus their zero points."""
    require_rank(x, 3, 4)
    x, sliding, margins = _forward(node, x, weights)
    op = ops.IntegerConv2D(*_attributes(sliding, margins))

    def sums(image: Tensor, filters: Tensor) -> Tensor:
        return integer_convolution(node, op, image, x_zero, filters, weights_zero).tensor

    return Term(node, _channels_last(node, sums, x, weights, (0, 2, 3, 1)))


def _forward(node: Source, x: Tensor, weights: Tensor) -> tuple[Tensor, Sliding, Margins]:
    sliding, groups = _sliding(node, x, weights), node.attribute("group", 1)
    require(x.shape[1] == groups * weights.shape[1], f"{weights} in {groups} group(s) do not fit {x}")
    needed = same_padding(x, sliding.stride, sliding.spans)
    needed = [greatest(n, least(n + 1, 0)) for n in needed]  # ONNX Runtime's Conv adds 1 to a negative padding
    x, margins = forward_margins(node, x, needed)
    return x, sliding, tuple((before, greatest(after, 0)) for before, after in margins)


def _convolve(
    node: Source, x: Tensor, sliding: Sliding, margins: Margins, weights: Tensor, bias: Tensor | None
) -> Tensor:
    groups, attributes = x.shape[1] // weights.shape[1], _attributes(sliding, margins)
    if x.rank == 5:
        biases = node.split(bias, 0, groups) if bias else [None] * groups
        operands = zip(node.split(x, 1, groups), node.split(weights, 0, groups), biases, strict=True)
        return node.join([_apply(node, ops.Conv3D(*attributes), (2, 3, 4, 1, 0), *each) for each in operands], 1)
    if groups == x.shape[1] > 1:
        return _apply(node, ops.DepthwiseConv2D(*attributes), (1, 2, 3, 0), x, weights, bias)
    return _apply(node, ops.Conv2D(*attributes), (0, 2, 3, 1), x, weights, bias)


@imports("ConvTranspose", widens=True)
def transposed_convolution(node: Source) -> Tensor:
    x, weights, bias = node.input(0), node.input(1), node.optional(2)
    sliding, groups = _sliding(node, x, weights), node.attribute("group", 1)
    require(
        x.shape[1] == weights.shape[0] and x.shape[1] % groups == 0, f"{weights} in {groups} group(s) do not fit {x}"
    )
    axes = list(zip(x.shape[2:], sliding.stride, sliding.spans, strict=True))
    added = node.attribute("output_padding", (0,) * len(axes))
    whole = [(n - 1) * stride + span + more for (n, stride, span), more in zip(axes, added, strict=True)]
    margins = read_margins(node, [max(full - n * stride, 0) for full, (n, stride, _) in zip(whole, axes, strict=True)])
    # any output that the windows do not cover goes at the end
    if asked := node.attribute("output_shape", ())[-len(axes) :]:
        margins = share_out([max(full - n, 0) for full, n in zip(whole, asked, strict=True)], auto_pad(node))
    size = asked or tuple(full - before - after for full, (before, after) in zip(whole, margins, strict=True))
    if groups > 1:
        return _as_forward_convolution(node, x, weights, bias, sliding, margins, size)
    attributes = _attributes(sliding, margins)
    if x.rank == 5:
        return _apply(node, ops.TransposeConv3D(*attributes, size=size), (2, 3, 4, 1, 0), x, weights, bias)
    return _apply(node, ops.TransposeConv2D(*attributes, size=(1, *size)[-2:]), (1, 2, 3, 0), x, weights, bias)


def _as_forward_convolution(
    node: Source, x: Tensor, weights: Tensor, bias: Tensor | None, sliding: Sliding, margins: Margins, size: Shape
) -> Tensor:
    """Our transposed ops have no groups, so dilate the input by the stride, flip the weights, and convolve."""
    groups, (inputs, outputs, *window) = node.attribute("group"), weights.shape
    by_group = node.reshape(weights, (groups, inputs // groups, outputs, math.prod(window)))
    turned = node.reshape(
        node.move_axis(node.reverse(by_group, 3), 2, 1), (groups * outputs, inputs // groups, *window)
    )
    spaced = node.move_axis(node.apply(ops.Dilate((1, *sliding.stride, 1)), node.move_axis(x, 1, -1), 0), -1, 1)
    axes = zip(sliding.spans, margins, size, spaced.shape[2:], strict=True)
    padding = tuple((span - 1, max(before + wanted - extent, 0)) for span, (before, _), wanted, extent in axes)
    result = _convolve(node, spaced, sliding._replace(stride=(1,) * len(size)), padding, turned, bias)
    return node.slice(result, {2 + axis: Span(margins[axis][0], extent) for axis, extent in enumerate(size)})


def _sliding(node: Source, x: Tensor, weights: Tensor) -> Sliding:
    require_rank(x, 3, 4, 5)
    require_rank(weights, x.rank)
    size = weights.shape[2:]
    require(node.attribute("kernel_shape", size) == size, f"kernel_shape is not that of {weights}")
    return read_sliding(node, x, size)


def _attributes(sliding: Sliding, margins: Margins) -> tuple[Shape, Shape, Margins]:
    if len(margins) == 1:
        return (1, *sliding.stride), (1, *sliding.dilation), ((0, 0), *margins)
    return sliding.stride, sliding.dilation, margins


def _apply(node: Source, op: Op, order: tuple[int, ...], x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    return _channels_last(node, lambda *operands: node.apply(op, *operands, *filter(None, [bias])), x, weights, order)


def _channels_last(
    node: Source, compute: Callable[[Tensor, Tensor], Tensor], x: Tensor, weights: Tensor, weight_order: tuple[int, ...]
) -> Tensor:
    is_row = x.rank == 3
    if is_row:
        x, weights = (node.reshape(each, (*each.shape[:2], 1, each.shape[2])) for each in (x, weights))
    result = node.move_axis(compute(node.move_axis(x, 1, -1), node.transpose(weights, weight_order)), -1, 1)
    return node.reshape(result, (*result.shape[:2], result.shape[3])) if is_row else result
