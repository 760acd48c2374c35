"""Leaves a float image with its channels first, where a convolution or a pool would transpose it there and back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from delegate.fields import dataclass
from delegate.graph import Graph, Node, Op, Tensor, ops
from delegate.graph.ops import Window
from delegate.graph.ops.elementwise import Elementwise
from delegate.graph.rewriting import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Links, for_each_node, need, plane_by_plane
from delegate.lowering import Accumulator, Builder, Expr, Load, Pool, View
from delegate.lowering.builder import LOWERINGS, lowers, spread
from delegate.lowering.expr import clamp
from delegate.lowering.ops.convolution import phases_of
from delegate.lowering.passes import recast
from delegate.sizes import is_open

from ..codegen.vector import FLOAT32, power_of_two
from ..kernels.planes import PlaneWindows, best_tile, suits_planes
from ..target import Target

_WINDOWED = ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv2D, ops.MaxPool, ops.AveragePool
_MOST_PHASES = 8  # as kernels, and as columns of one kernel
_TRANSPOSING_CYCLES = 6  # for a vector
_WINOGRAD_GAIN = 2.5


@dataclass(frozen=True, eq=False, repr=False)
class ReadAsPlanes(Op):
    """A convolution whose result is wanted with its channels first."""

    convolution: Any
    target: Target


def with_planes(graph: Graph, target: Target) -> Graph:
    """Mark the convolutions whose results are transposed, and pool each plane of a transposed image on its own."""

    def rule(node: Node[Any], links: Links) -> Sequence[Node[Any]]:
        need(isinstance(node.op, _WINDOWED))
        x, *weights = node.inputs
        need(x.rank == 4 and all(tensor.dtype == FLOAT32 for tensor in node.inputs))
        need(not is_open(*x.shape, *node.output.shape) and x.size and node.output.size)
        if weights:
            is_filter = x.shape[3] == node.output.shape[3] == 1  # that keeps the reference's order of summation
            need(weights[0].data is not None and not is_filter and _is_read_as_planes(node.output, links))
            return [replace(node, op=ReadAsPlanes(node.op, target))]
        need(x in links.producers and links.producers[x].op == TO_CHANNELS_LAST)
        need(suits_planes(node.op.windows(x), target) and node.output.shape[2] > 2)
        return plane_by_plane(node)

    return for_each_node(rule)(graph) if target.has_masks else graph


def _is_read_as_planes(x: Tensor, links: Links) -> bool:
    """Whether the tensor only goes, perhaps through elementwise ops, into transpositions to channels first."""
    while len(links.readers[x]) == 1 and (reader := links.readers[x][0]) and isinstance(reader.op, Elementwise):
        x = reader.output
    return x.shape[-1] == 1 or all(reader and reader.op == TO_CHANNELS_FIRST for reader in links.readers[x])


def is_of_planes(pool: Pool, target: Target) -> bool:
    """Whether a pool has one channel, in dense rows that the kernel for planes can take."""
    x = pool.input
    if x.dtype != FLOAT32 or is_open(*x.shape, *x.strides, *pool.output.shape, *pool.output.strides):
        return False
    return x.shape[3] == x.strides[2] == 1 and pool.output.shape[2] > 2 and suits_planes(pool.windows, target)


def pool_in_planes(pool: Pool) -> PlaneWindows:
    """The same pool, as one group of one channel."""
    return recast(pool.map_views(lambda view: view.move_axis(3, 1).insert_axis(1)), PlaneWindows)


@lowers(ReadAsPlanes)
def convolution(builder: Builder, marked: Node[ReadAsPlanes]) -> None:
    """Lower it in planes if that is expected to be faster, and otherwise as usual."""
    node, target = replace(marked, op=marked.op.convolution), marked.op.target
    items, height, width, channels = node.output.shape
    result = View.empty((items, channels, height, width), FLOAT32)
    parts = _parts(builder, node, result, target)
    if parts and sum(best_tile(part, target).cycles for part in parts) < _cycles_otherwise(node, parts, target):
        for part in parts:
            builder.emit(part)
        builder.bind(node.output, result.move_axis(1, 3))
    else:
        LOWERINGS[type(node.op)](builder, node)


def _parts(builder: Builder, node: Node[Any], result: View, target: Target) -> list[PlaneWindows]:
    """The convolution as primitives that write to the planes of `result`, or none if the kernel cannot take it."""
    source, weights, *biases = node.inputs
    image, kernel = builder.view(source).move_axis(3, 1), builder.view(weights).transpose(node.op.weight_axes)
    groups = image.shape[1] // kernel.shape[3]
    value: Expr = Accumulator(FLOAT32)
    for bias in biases:
        value += Load(builder.reshape(builder.view(bias), (groups, bias.size // groups, 1, 1)))
    value = clamp(value, *node.op.activation.bounds(FLOAT32, node.op.finite))
    if image.strides[3] != 1 or not np.isfinite(kernel.array()).all():
        return []
    parts: list[PlaneWindows] = []
    for x, kernels, windows, output in _phases(node, image, kernel, result):
        is_short = len(parts) < _MOST_PHASES and len(kernels) <= _MOST_PHASES
        if not (is_short and x.size and kernels[0].size and suits_planes(windows, target)):
            return []
        if all(w.size == 1 and w.covers(n).all() for w, n in zip(windows, x.shape[2:], strict=True)):
            x, windows, output = _in_long_rows(builder, x, windows, output)
        x, output = (view.split_axis(1, groups, view.shape[1] // groups) for view in (x, output))
        stacked = np.stack([each.array().swapaxes(1, 3) for each in kernels], -1)
        parts.append(
            PlaneWindows(
                output=output,
                value=spread(value, output.shape),
                kind="sum",
                input=x,
                weights=View.constant(stacked).split_axis(0, *output.shape[1:3]),
                windows=windows,
            )
        )
    return parts


def _in_long_rows(
    builder: Builder, x: View, windows: Sequence[Window], output: View
) -> tuple[View, tuple[Window, ...], View]:
    """For a pointwise convolution: only the pixels that it reads, and if possible each plane as one row."""
    rows, columns = windows
    x = x.slice(2, 0, rows.outputs, rows.stride).slice(3, 0, columns.outputs, columns.stride)
    x = builder.dense(x) if columns.stride > 1 else x
    flat_x, flat_output = (view.reshape((*view.shape[:2], 1, math.prod(view.shape[2:]))) for view in (x, output))
    x, output = (flat_x, flat_output) if flat_x and flat_output else (x, output)
    return x, tuple(Window(1, outputs=n) for n in x.shape[2:]), output


def _phases(
    node: Node[Any], image: View, kernel: View, result: View
) -> Iterator[tuple[View, list[View], tuple[Window, ...], View]]:
    """Plain convolutions, each as its input, weights for each of some neighbouring columns, windows and output."""
    windows = node.op.windows(*node.inputs[:2])
    if not isinstance(node.op, ops.TransposeConv2D):
        yield image, [kernel], windows, result
        return
    rows, columns = map(phases_of, windows, node.op.size)
    is_alike = len({(phase.inputs, phase.window) for phase in columns}) == 1
    for row in rows:
        x, taps, output = image.slice(2, *row.inputs), kernel.slice(1, *row.taps), result.slice(2, *row.outputs)
        for phases in [columns] if is_alike else [[phase] for phase in columns]:
            first, kernels = phases[0], [taps.slice(2, *phase.taps) for phase in phases]
            own = output if is_alike else output.slice(3, *first.outputs)
            yield x.slice(3, *first.inputs), kernels, (row.window, first.window), own


def _cycles_otherwise(node: Node[Any], parts: list[PlaneWindows], target: Target) -> float:
    """Estimate the cycles of the usual kernels, with their two transpositions. The factors were fitted on a Zen 5."""
    (_, groups, channels, *_), outputs, windows = parts[0].input.shape, parts[0].output.shape[2], parts[0].windows
    (x, weights, *_), products, results = node.inputs, sum(part.macs for part in parts), node.output.size
    if min(channels, outputs) >= target.lanes and all((w.size, w.stride, w.dilation) == (3, 1, 1) for w in windows):
        products = int(products / _WINOGRAD_GAIN)
    if channels == 1 < groups:  # vectors run across the groups, and storing a result costs as much as transposing it
        outputs, results = outputs * groups, 2 * results
    if isinstance(node.op, ops.TransposeConv2D):
        results *= 2  # a further pass sorts the phases
        if 2 * outputs <= target.lanes or windows[1].size == 1 or channels >= 8 * target.lanes:  # all taps at once
            outputs, products = weights.size // channels, x.size * weights.size // channels
    lanes = min(outputs + -outputs % target.lanes, 2 * power_of_two(outputs))
    slowness = 1.8 * windows[1].stride if channels == 1 < groups else 1.8 if outputs < target.lanes else 1.3
    moved = x.size * (x.shape[3] > 1) + results * (node.output.shape[3] > 1)
    return (products / 2 * lanes / outputs * slowness + moved * _TRANSPOSING_CYCLES) / target.lanes
