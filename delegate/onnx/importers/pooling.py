"""Pools, and the ops that put their windows back."""

import functools
import itertools
import math
from collections.abc import Sequence

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ...graph.op import require_rank
from ..source import Source, Span, imports
from ..terms import Term
from .attributes import Margins, Sliding, auto_pad, forward_margins, read_margins, read_sliding


@imports("MaxPool", widens=True)
def max_pool(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    sliding, _, margins = _window(node, x)
    by_columns = node.attribute("storage_order", 0)
    floats = node.cast(x, "float32") if x.dtype.itemsize == 1 else x  # our pools take no plain integers
    greatest = node.apply_channels_last(ops.MaxPool(*sliding, margins), floats)
    indices = [_places_of(node, greatest, floats, sliding, margins, by_columns)] if node.wants(1) else []
    return node.cast(greatest, x.dtype), *indices


def _places_of(
    node: Source, greatest: Tensor, x: Tensor, sliding: Sliding, margins: Margins, by_columns: int
) -> Tensor:
    """For each window, the place in all of x of its first element that is the greatest."""
    order = (0, 1, *reversed(range(2, x.rank))) if by_columns else tuple(range(x.rank))
    places = node.transpose(node.reshape(node.positions(x.size), [x.shape[axis] for axis in order]), order)
    pad = ops.Pad(((0, 0), (0, 0), *margins))
    x, places, found = node.apply(pad, x), node.apply(pad, places, -1), Term(node, node.constant(-1, "int32"))
    for tap in reversed(list(itertools.product(*map(range, sliding.size)))):
        axes = zip(tap, sliding.dilation, greatest.shape[2:], sliding.stride, strict=True)
        spans = {2 + axis: Span(i * dilation, count, stride) for axis, (i, dilation, count, stride) in enumerate(axes)}
        value, place = (Term(node, node.slice(each, spans)) for each in (x, places))
        found = ((place >= 0) & (value >= greatest).apply(ops.Or(), found < 0)).choose(place, found)
    return found.cast("int64").tensor


@imports("MaxUnpool")
def max_unpool(node: Source) -> Tensor:
    x, indices = node.input(0), node.input(1)
    sliding, rank = read_sliding(node, x, node.attribute("kernel_shape")), x.rank - 2
    axes = zip(x.shape[2:], sliding.stride, sliding.size, read_margins(node, [0] * rank), strict=True)
    covered = (*x.shape[:2], *((n - 1) * stride + size - sum(margin) for n, stride, size, margin in axes))
    shape, rows = node.integers(2, default=covered), node.reshape(node.cast(indices, "int32"), [x.size])
    flat = node.apply(ops.UpdateRows(), node.zeros([math.prod(shape)], x.dtype), rows, node.reshape(x, [x.size]))
    return node.reshape(flat, shape)


@imports("Col2Im", widens=True)
def fold_windows(node: Source) -> Tensor:
    """Each tap of the windows is spread out over the image, and they are added up."""
    x, size, window = node.input(0), node.integers(1), node.integers(2)
    require_rank(x, 3)
    shape = x.shape[0], x.shape[1] // math.prod(window), *size
    sliding, margins = read_sliding(node, node.zeros(shape, x.dtype), window), read_margins(node, [0] * len(size))
    padded = [n + sum(margin) for n, margin in zip(size, margins, strict=True)]
    counts = [(n - span) // stride + 1 for n, span, stride in zip(padded, sliding.spans, sliding.stride, strict=True)]
    by_tap, terms = node.reshape(x, (*shape[:2], math.prod(window), *counts)), []
    for number, tap in enumerate(itertools.product(*map(range, window))):
        spaced = node.apply(ops.Dilate((1, 1, *sliding.stride)), node.take(by_tap, 2, number), 0)
        axes = zip(tap, sliding.dilation, padded, spaced.shape[2:], strict=True)
        around = ((i * dilation, n - own - i * dilation) for i, dilation, n, own in axes)
        terms.append(node.apply(ops.Pad(((0, 0), (0, 0), *around)), spaced))
    total = functools.reduce(functools.partial(node.apply, ops.Add()), terms)
    return node.slice(total, {2 + axis: Span(margins[axis][0], n) for axis, n in enumerate(size)})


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
