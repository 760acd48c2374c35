"""Convolutions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...graph import Node, Shape, ops
from ...graph.ops import Window
from ...sizes import example, is_open
from ..builder import Builder, lowers, may_have_elements, unrolled
from ..expr import Constant, Expr, Load, map_views
from ..primitives import Conv, DepthwiseConv, meets_padding_unsafely
from ..view import View
from ..windows import suits_planes, window_view
from .weighted import Factor, contract, finish, input_factor, output_scales, rescale_sum, reshaped

_LANES = 16  # in a wide vector
_MOST_PHASES = 32  # each phase of a transposed convolution is a kernel to compile
_ADDING_BYTES = 128  # summing this many bytes of weights costs as much as storing and adding a result
_MOST_OVERLAPS = 32  # storing whole windows takes this many times the output's memory
_MOST_TAPS_IN_PLANES = 16  # with more taps, the depthwise kernel repays the two transpositions that it needs


@lowers(ops.Conv2D, ops.Conv3D, ops.DepthwiseConv2D)
def conv(builder: Builder, node: Node[Any]) -> None:
    x, weights = _factors(builder, node)
    total = _convolve(builder, x, weights, node.op.windows(*node.inputs[:2]))
    builder.define(node.output, _finish(builder, node, x, total))


@lowers(ops.IntegerConv2D)
def integer_conv_2d(builder: Builder, node: Node[ops.IntegerConv2D]) -> None:
    image, kernel = map(builder.view, node.inputs)
    x, windows = Factor(image, node.op.zero_point), node.op.windows(*node.inputs)
    builder.define(node.output, _convolve(builder, x, Factor(kernel), windows))


@lowers(ops.TransposeConv2D, ops.TransposeConv3D)
def transpose_conv(builder: Builder, node: Node[Any]) -> None:
    """Outputs a whole number of strides apart use the same taps, so each such phase is an ordinary convolution."""
    x, weights = _factors(builder, node)
    axes = list(zip(node.op.windows(*node.inputs[:2]), node.op.size, strict=True))
    if all(w.size == w.span == w.stride and w.reach == extent and not w.before for w, extent in axes):
        _tile(builder, node, x, weights)
        return
    count = math.prod(min(w.stride, extent) for w, extent in axes)
    if _suits_overlapping(weights.view, axes, count) and x.view.size and all(w.dilation == 1 for w, _ in axes):
        _overlap_and_add(builder, node, x, weights)
        return
    unrolled(count, "phases of a transposed convolution")
    x, choices = _padded_for_all(builder, x, weights, list(itertools.starmap(phases_of, axes)))
    for phases in itertools.product(*choices):
        image, kernel, output = x.view, weights.view, builder.view(node.output)
        for axis, phase in enumerate(phases, start=1):
            image, kernel = image.slice(axis, *phase.inputs), kernel.slice(axis, *phase.taps)
            output = output.slice(axis, *phase.outputs)
        total: Expr = Constant(0, np.float32 if image.dtype.kind == "f" else np.int32)
        if may_have_elements(image) and kernel.size:
            windows = [phase.window for phase in phases]
            total = _convolve(builder, replace(x, view=image), replace(weights, view=kernel), windows)
        builder.store(output, _finish(builder, node, x, total))


class _Run(NamedTuple):
    start: int
    length: int
    step: int


class _Phase(NamedTuple):
    """Along one axis: some outputs of a transposed convolution, and the convolution that gives them."""

    outputs: _Run
    taps: _Run
    inputs: _Run
    window: Window


def phases_of(forward: Window, extent: int) -> list[_Phase]:
    return [_phase(forward, extent, first) for first in range(min(forward.stride, extent))]


def _phase(forward: Window, extent: int, first: int) -> _Phase:
    """Output o takes tap t from input (o + before - t * dilation) / stride, wherever that is a whole number."""
    stride, dilation, origin = forward.stride, forward.dilation, first + forward.before
    common = math.gcd(stride, dilation)
    last = max((tap for tap in range(forward.size) if (origin - tap * dilation) % stride == 0), default=-1)
    outputs = _Run(first, -((first - extent) // stride), stride)
    taps = _Run(last, last // (stride // common) + 1, -stride // common)
    start = (origin - last * dilation) // stride
    window = Window(taps.length, 1, dilation // common, max(-start, 0), outputs.length)
    return _Phase(outputs, taps, _Run(max(start, 0), max(forward.outputs - max(start, 0), 0), 1), window)


def _padded_for_all(
    builder: Builder, x: Factor, weights: Factor, choices: list[list[_Phase]]
) -> tuple[Factor, list[list[_Phase]]]:
    """Pad the image once for all the phases, instead of once for each."""
    image, kernel, phases = x.view, weights.view, list(itertools.chain(*choices))
    is_finite = kernel.dtype.kind != "f" or (kernel.is_constant and np.isfinite(kernel.array()).all())
    if x.offset is not None or not is_finite or is_open(*image.shape) or not all(p.taps.length for p in phases):
        return x, choices
    paddings, moved = [], []
    for own, extent in zip(choices, image.shape[1:], strict=False):
        starts = [phase.inputs.start - phase.window.before for phase in own]
        before = max(-min(starts), 0)
        paddings.append((before, max(*(n + p.window.reach - extent for n, p in zip(starts, own, strict=True)), 0)))
        moved.append(
            [
                p._replace(inputs=_Run(n + before, p.window.reach, 1), window=replace(p.window, before=0))
                for n, p in zip(starts, own, strict=True)
            ]
        )
    padded = builder.pad(builder.channels_last(image), [(0, 0), *paddings, (0, 0)], Constant(x.zero_point, image.dtype))
    return replace(x, view=padded), moved


def _suits_overlapping(kernel: View, axes: Sequence[tuple[Window, int]], phases: int) -> bool:
    """Whether to use overlap-and-add: if the phases are too many, or would leave much of each vector empty.

    Overlap-and-add is slow too if its blocks are short, unless the sums are deep enough to hide that.
    """
    channels, *window, depth = map(example, kernel.shape)
    if math.prod(window) > _MOST_OVERLAPS * phases:
        return False
    is_narrow = phases > 1 and 2 * channels <= _LANES
    if phases > _MOST_PHASES or (is_narrow and (2 * axes[-1][0].stride * channels >= _LANES or depth >= 2 * _LANES)):
        return True
    # For each useful product, the phases also multiply the image's padding and the spare lanes.
    padding = math.prod(example(extent) / max(example(w.outputs) * w.stride, 1) for w, extent in axes)
    wasted = padding * (channels + -channels % _LANES) / channels - 1
    return phases > 1 and wasted * depth * kernel.dtype.itemsize > _ADDING_BYTES


def _whole_windows(builder: Builder, x: Factor, weights: Factor) -> View:
    """What each input adds to the output, by one pointwise convolution: [batch, *inputs, *window, channels]."""
    channels, *sizes, depth = weights.view.shape
    rank = len(sizes)
    kernel = reshaped(builder, weights.view.move_axis(0, rank), (math.prod(sizes) * channels, *[1] * rank, depth))
    total = _convolve(builder, x, replace(weights, view=kernel), [Window(1, outputs=n) for n in x.view.shape[1:-1]])
    return builder.compute((*x.view.shape[:-1], kernel.shape[0]), total).split_axis(-1, *sizes, channels)


def _overlap_and_add(builder: Builder, node: Node[Any], x: Factor, weights: Factor) -> None:
    """Cut the output and each window into blocks of one stride. Block b of input i's window adds to block i + b."""
    windows, sums = node.op.windows(*node.inputs[:2]), _whole_windows(builder, x, weights)
    rank, channels = len(windows), sums.shape[-1]
    overlaps = [-(-w.size // w.stride) for w in windows]
    blocks = [-(-(w.before + extent) // w.stride) for w, extent in zip(windows, node.op.size, strict=True)]
    around = [(m - 1, max(count - w.outputs, 0)) for w, m, count in zip(windows, overlaps, blocks, strict=True)]
    within = [(0, -w.size % w.stride) for w in windows]
    padded = builder.pad(sums, [(0, 0), *around, *within, (0, 0)], Constant(0, sums.dtype))
    shape, strides, shift = [padded.shape[0]], [padded.strides[0]], 0
    for axis, (window, m, count) in enumerate(zip(windows, overlaps, blocks, strict=True), start=1):
        per_input, per_tap = padded.strides[axis], padded.strides[axis + rank]
        shape += count, m, window.stride
        strides += per_input, window.stride * per_tap - per_input, per_tap
        shift += (m - 1) * per_input
    terms = padded.restride((*shape, channels), (*strides, 1), shift)
    total = builder.reduce("sum", Load(terms), terms.shape, range(2, 3 * rank, 3))
    extents = (count * w.stride for w, count in zip(windows, blocks, strict=True))
    total = builder.reshape(total, (shape[0], *extents, channels))
    for axis, (window, extent) in enumerate(zip(windows, node.op.size, strict=True), start=1):
        total = total.slice(axis, window.before, extent)
    builder.define(node.output, _finish(builder, node, x, Load(total)))


def _tile(builder: Builder, node: Node[Any], x: Factor, weights: Factor) -> None:
    """For windows that tile the output exactly, and so only have to be placed side by side."""
    sums, rank = _whole_windows(builder, x, weights), x.view.rank - 2
    interleaved = sums.transpose([0, *(axis + shift for axis in range(1, rank + 1) for shift in (0, rank)), -1])
    if x.scale is not None:
        x = replace(x, scale=map_views(x.scale, lambda view: builder.reshape(view, view.shape + (1,) * rank)))
    builder.bind(node.output, builder.compute(interleaved.shape, _finish(builder, node, x, Load(interleaved))))


def _factors(builder: Builder, node: Node[Any]) -> tuple[Factor, Factor]:
    """The two operands, with the weights as [output channels, *window, input channels]."""
    x, weights = node.inputs[:2]
    return (
        input_factor(builder, builder.view(x), x, weights, node.op.is_asymmetric(x, weights), axes=x.rank - 1),
        Factor(builder.view(weights).transpose(node.op.weight_axes), weights.zero_point),
    )


def _convolve(builder: Builder, x: Factor, weights: Factor, windows: Sequence[Window]) -> Expr:
    shape = (x.view.shape[0], *(window.outputs for window in windows), weights.view.shape[0])
    if len(windows) == 3 and meets_padding_unsafely(x.view, weights.view, windows[:1]):
        return _convolve_without_padded_planes(builder, x.view, weights.view, windows, shape)
    if len(windows) == 3:
        planes = _convolve(builder, *_fold_depth(builder, x.view, weights.view, windows[0]), windows[1:])
        assert isinstance(planes, Load)
        return Load(planes.view.split_axis(0, *shape[:2]))
    if weights.view.shape[3] == 1 < x.view.shape[3]:  # one channel per group is depthwise, whichever op says so
        return _convolve_depthwise(builder, x, weights, windows, shape)
    x, windows = _ready(builder, x, windows)
    return contract(builder, Conv, shape, x, weights, summed=(1, 2, 3), windows=windows)


def _convolve_depthwise(builder: Builder, x: Factor, weights: Factor, windows: Sequence[Window], shape: Shape) -> Expr:
    image, kernel = x.view, weights.view.take(3, 0)
    image = builder.reshape(image.insert_axis(-1, shape[3] // image.shape[3]), (*image.shape[:3], shape[3]))
    is_light = (
        image.dtype.kind == "f" and 0 < math.prod(kernel.shape[1:]) <= _MOST_TAPS_IN_PLANES and may_have_elements(image)
    )
    if is_light and suits_planes(image, windows) and not meets_padding_unsafely(image, kernel, windows):
        paddings = [(w.before, w.after(extent)) for w, extent in zip(windows, image.shape[1:3], strict=True)]
        planes = builder.pad(image.move_axis(3, 1), [(0, 0), (0, 0), *paddings], Constant(0, image.dtype))
        seen = window_view(planes.move_axis(1, 3), windows).move_axis(3, 1)
        total = builder.reduce("sum", Load(seen) * Load(kernel.insert_axis(1).insert_axis(1)), seen.shape, (4, 5))
        return Load(total.take(5, 0).take(4, 0).move_axis(1, 3))
    x, windows = _ready(builder, replace(x, view=image), windows)
    weights = replace(weights, view=kernel.move_axis(0, 2))
    return contract(builder, DepthwiseConv, shape, x, weights, summed=(0, 1), windows=windows)


def _convolve_without_padded_planes(
    builder: Builder, volume: View, kernel: View, windows: Sequence[Window], shape: Shape
) -> Expr:
    """Skip a 3-D convolution's depth padding, by convolving each run of output planes with only its valid taps."""
    result, depth, first = View.empty(shape, volume.dtype), windows[0], 0
    for taps, planes in itertools.groupby(np.flatnonzero(row).tolist() for row in depth.covers(volume.shape[1])):
        window = replace(depth, size=len(taps), before=0, outputs=len(list(planes)))
        total: Expr = Constant(0, volume.dtype)
        if taps:
            seen = volume.slice(1, first * depth.stride + taps[0] * depth.dilation - depth.before, window.reach)
            total = _convolve(
                builder, Factor(seen), Factor(kernel.slice(1, taps[0], len(taps))), (window, *windows[1:])
            )
        builder.store(result.slice(1, first, window.outputs), total)
        first += window.outputs
    return Load(result)


def _fold_depth(builder: Builder, volume: View, kernel: View, window: Window) -> tuple[Factor, Factor]:
    """Turn a 3-D convolution into a 2-D one: output planes join the batch, and depth taps the channels."""
    batch, depth, height, width, channels = volume.shape
    paddings = [(0, 0), (window.before, window.after(depth)), (0, 0), (0, 0), (0, 0)]
    padded = builder.pad(volume, paddings, Constant(0, volume.dtype))
    seen = padded.slice(1, 0, window.outputs, window.stride)
    seen = seen.insert_axis(4, window.size, window.dilation * padded.strides[1])
    images = builder.reshape(seen, (batch * window.outputs, height, width, window.size * channels))
    kernel = kernel.move_axis(1, 3)
    return Factor(images), Factor(reshaped(builder, kernel, (*kernel.shape[:3], window.size * channels)))


def _ready(builder: Builder, x: Factor, windows: Sequence[Window]) -> tuple[Factor, tuple[Window, ...]]:
    """Make the image's channels dense. Pad it now if its zero point is dynamic, since the primitives cannot."""
    image, (rows, columns) = x.view, windows
    skips_rows = rows.size == 1 < rows.stride and not is_open(*image.shape) and rows.covers(image.shape[1]).all()
    if skips_rows and rows.outputs and example(image.strides[3]) != 1:  # skipped rows need not be transposed
        image, windows = image.slice(1, 0, rows.outputs, rows.stride), (replace(rows, stride=1), columns)
    image = builder.channels_last(image)
    if x.offset is not None:
        paddings = [(w.before, w.after(extent)) for w, extent in zip(windows, image.shape[1:3], strict=True)]
        image = builder.pad(image, [(0, 0), *paddings, (0, 0)], x.offset.cast(np.int8))
        windows = [replace(window, before=0) for window in windows]
    return replace(x, view=image), tuple(windows)


def _finish(builder: Builder, node: Node[Any], x: Factor, total: Expr) -> Expr:
    def requantize(total: Expr) -> Expr:
        return rescale_sum(total, output_scales(node))

    return finish(builder, node, x, total, node.op.activation, requantize, node.op.finite)
