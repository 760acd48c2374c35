"""Pools, and their inverses MaxUnpool and Col2Im."""

import functools
import itertools
import math
from collections.abc import Sequence

from ...graph import Tensor, ops
from ...graph.op import require_rank
from ...sizes import greatest
from ..source import Source, Span, imports
from ..terms import Term
from .attributes import Margins, Sliding, forward_margins, read_margins, read_sliding, same_padding


@imports("MaxPool", widens=True)
def max_pool(node: Source) -> Sequence[Tensor]:
    x, sliding, _, margins = _window(node, node.input(0))
    by_columns = node.attribute("storage_order", 0)
    floats = node.cast(x, "float32") if x.dtype.itemsize == 1 else x  # our pools take no unquantised integers
    image = node.move_axis(floats, 1, -1)
    peak = Term(node, node.apply(ops.MaxPool(*sliding, margins, finite=False), image))
    if floats is x:  # our op ignores NaN, and so gives -inf for a window of only NaN
        peak = (peak > -math.inf).choose(peak, _sample(node, image, sliding, margins))
    result = node.move_axis(peak.tensor, -1, 1)
    indices = [_places_of(node, result, floats, sliding, margins, by_columns)] if node.wants(1) else []
    return node.cast(result, x.dtype), *indices


def _sample(node: Source, image: Tensor, sliding: Sliding, margins: Margins) -> Tensor:
    """One element of each window, to tell NaN from -inf. Uses the mean if that tap would ever be in the padding."""
    mean, spans = ops.AveragePool(*sliding, margins, finite=False), {}
    for axis, window in enumerate(mean.windows(image), start=1):
        spans[axis] = Span(-window.before % window.dilation, window.outputs, window.stride)
        if spans[axis].start + (window.outputs - 1) * window.stride >= image.shape[axis]:
            return node.apply(mean, image)
    return node.slice(image, spans)


def _places_of(node: Source, peak: Tensor, x: Tensor, sliding: Sliding, margins: Margins, by_columns: int) -> Tensor:
    """For each window, the flat index in the whole input of its first maximum."""
    whole, order = node.input(0), (0, 1, *reversed(range(2, x.rank))) if by_columns else tuple(range(x.rank))
    places = node.transpose(node.reshape(node.positions(whole.size), [whole.shape[axis] for axis in order]), order)
    places, *_ = _window(node, places)
    is_nan = Term(node, peak).is_nan()
    pad = ops.Pad(((0, 0), (0, 0), *margins))
    x, places, found = node.apply(pad, x), node.apply(pad, places, -1), Term(node, node.constant(-1, "int32"))
    for tap in reversed(list(itertools.product(*map(range, sliding.size)))):
        axes = zip(tap, sliding.dilation, peak.shape[2:], sliding.stride, strict=True)
        spans = {2 + axis: Span(i * dilation, count, stride) for axis, (i, dilation, count, stride) in enumerate(axes)}
        value, place = (Term(node, node.slice(each, spans)) for each in (x, places))
        found = ((place >= 0) & (value >= peak).apply(ops.Or(), is_nan)).choose(place, found)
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
    """Dilate and pad each tap's values to the size of the image, and add them up."""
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
    x, sliding, asked, margins = _window(node, x)
    count_padding = bool(node.attribute("count_include_pad", 0))
    counts_overhang = node.opset < 19 and not node.attribute("ceil_mode", 0)  # as ONNX Runtime's older kernel does
    if count_padding and asked != margins and not counts_overhang:
        x, count_padding = node.apply(ops.Pad(((0, 0), (0, 0), *asked)), x), False
        margins = tuple((0, after - counted) for (_, after), (_, counted) in zip(margins, asked, strict=True))
    return node.apply_channels_last(ops.AveragePool(*sliding, margins, count_padding=count_padding, finite=False), x)


@imports("LpPool", "GlobalLpPool", since=2, widens=True)
def lp_pool(node: Source) -> Tensor:
    x, order = node.input(0), node.attribute("p", 2)
    powers = abs(Term(node, x)).apply(ops.Pow(), order)
    if node.op == "GlobalLpPool":
        sums = powers.apply(ops.Sum(tuple(range(2, x.rank)), keep_dims=True))
    else:
        x, sliding, _, margins = _window(node, powers.tensor)
        means = node.apply_channels_last(ops.AveragePool(*sliding, margins, count_padding=True, finite=False), x)
        sums = Term(node, means) * math.prod(sliding.size)
    return sums.apply(ops.Pow(), 1 / order).tensor


@imports("GlobalAveragePool", widens=True)
def global_average_pool(node: Source) -> Tensor:
    x = node.input(0)
    return node.apply(ops.Mean(tuple(range(2, x.rank)), keep_dims=True), x)


@imports("GlobalMaxPool", widens=True)
def global_max_pool(node: Source) -> Tensor:
    x = node.input(0)
    peak = node.apply(ops.ReduceMax(tuple(range(2, x.rank)), keep_dims=True), x)
    if not math.prod(x.shape[2:]):
        return peak
    last = node.slice(x, {axis: Span(x.shape[axis] - 1, 1) for axis in range(2, x.rank)})
    return Term(node, last).is_nan().choose(last, peak).tensor  # the one NaN that ONNX Runtime keeps


def _window(node: Source, x: Tensor) -> tuple[Tensor, Sliding, Margins, Margins]:
    """The input, the window, the requested padding, and that padding plus the last window's overhang.

    ONNX Runtime rounds the number of steps up in `ceil_mode`, and otherwise towards zero. So a window that is longer
    than the input by less than a stride still gives one output. Its SAME rules ignore dilation.
    """
    sliding, rounds_up = read_sliding(node, x, node.attribute("kernel_shape")), node.attribute("ceil_mode", 0)
    x, given = forward_margins(node, x, same_padding(x, sliding.stride, sliding.size))
    asked, margins = [], []
    for axis, (before, after) in enumerate(given):
        extent, span, stride = x.shape[2 + axis], sliding.spans[axis], sliding.stride[axis]
        room = extent + before + after - span
        overhang = -room % stride if rounds_up or room < 0 else 0
        overhang *= after + overhang < span  # a last window that would start past the input is left out
        if span > sliding.size[axis] and after < 0:  # only a dilated window could reach what negative padding cuts off
            cut = -after if node.op == "AveragePool" else max(-after - overhang, 0)
            x, after = node.slice(x, {2 + axis: Span(0, extent - cut)}), after + cut
        asked.append((before, greatest(after, 0)))
        margins.append((before, greatest(after + overhang, 0)))
    return x, sliding, tuple(asked), tuple(margins)
