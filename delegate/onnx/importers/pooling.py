"""Pools."""

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ..source import Source, imports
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
    x = node.input(0)
    sliding, asked, margins = _window(node, x)
    count_padding = bool(node.attribute("count_include_pad", 0))
    if count_padding and asked != margins:
        raise UnsupportedError("count_include_pad with a window that ceil_mode lets overhang, where runtimes disagree")
    return node.apply_channels_last(ops.AveragePool(*sliding, margins, count_padding=count_padding), x)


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
