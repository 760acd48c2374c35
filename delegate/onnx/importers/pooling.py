"""Pools."""

import math

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ..source import Source, imports
from ..terms import Term
from .attributes import Margins, Sliding, auto_pad, forward_margins, read_sliding


@imports("MaxPool", widens=True)
def max_pool(node: Source) -> Tensor:
    x = node.input(0)
    sliding, _, margins = _window(node, x)
    node.attribute("storage_order", 0)  # it concerns only the indices, which are refused
    floats = node.cast(x, "float32") if x.dtype.itemsize == 1 else x  # our pools take no plain integers
    return node.cast(node.apply_channels_last(ops.MaxPool(*sliding, margins), floats), x.dtype)


@imports("AveragePool", widens=True)
def average_pool(node: Source) -> Tensor:
    return average_pool_of(node, node.input(0))


def average_pool_of(node: Source, x: Tensor) -> Tensor:
    """As in PyTorch, `count_include_pad` counts the padding that was asked for, and not what `ceil_mode` adds."""
    sliding, asked, margins = _window(node, x)
    count_padding = bool(node.attribute("count_include_pad", 0))
    if count_padding and asked != margins:
        if max(sliding.dilation) > 1:
            raise UnsupportedError("count_include_pad with a dilated window that overhangs, where runtimes disagree")
        x, count_padding = node.apply(ops.Pad(((0, 0), (0, 0), *asked)), x), False
        margins = tuple((0, after - counted) for (_, after), (_, counted) in zip(margins, asked, strict=True))
    return node.apply_channels_last(ops.AveragePool(*sliding, margins, count_padding=count_padding), x)


@imports("LpPool", "GlobalLpPool", since=2, widens=True)
def lp_pool(node: Source) -> Tensor:
    x, order = node.input(0), node.attribute("p", 2)
    powers = abs(Term(node, x)).apply(ops.Pow(), order)
    if node.op == "GlobalLpPool":
        sums = powers.apply(ops.Sum(tuple(range(2, x.rank)), keep_dims=True))
    else:
        sliding, _, margins = _window(node, x)
        means = node.apply_channels_last(ops.AveragePool(*sliding, margins, count_padding=True), powers.tensor)
        sums = Term(node, means) * math.prod(sliding.size)
    return sums.apply(ops.Pow(), 1 / order).tensor


@imports("GlobalAveragePool", widens=True)
def global_average_pool(node: Source) -> Tensor:
    x = node.input(0)
    return node.apply(ops.Mean(tuple(range(2, x.rank)), keep_dims=True), x)


@imports("GlobalMaxPool", widens=True)
def global_max_pool(node: Source) -> Tensor:
    x = node.input(0)
    return node.apply(ops.ReduceMax(tuple(range(2, x.rank)), keep_dims=True), x)


def _window(node: Source, x: Tensor) -> tuple[Sliding, Margins, Margins]:
    """The window, the padding that was asked for, and that padding with what `ceil_mode` adds at the end."""
    sliding = read_sliding(node, x, node.attribute("kernel_shape"))
    asked = forward_margins(node, x, sliding)
    if not node.attribute("ceil_mode", 0) or auto_pad(node) != "NOTSET":
        return sliding, asked, asked
    margins = []
    for extent, span, stride, (before, after) in zip(x.shape[2:], sliding.spans, sliding.stride, asked, strict=True):
        overhang = (span - extent - before - after) % stride
        starts_inside = after + overhang < span  # a last window that would start past the input is left out
        margins.append((before, after + overhang * starts_inside))
    return sliding, asked, tuple(margins)
