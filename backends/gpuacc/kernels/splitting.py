"""Splits a primitive whose outputs each take too many steps, so that the work of every work-item is bounded.

A display's watchdog kills a long kernel, and Mesa's llvmpipe cuts off a work-item's loops after 65,535 iterations.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

from delegate.lowering import (
    Accumulator,
    Attention,
    BlockwiseMatMul,
    Call,
    Conv,
    DepthwiseConv,
    Load,
    MatMul,
    Pool,
    Primitive,
    Reduce,
    Reduction,
    Scan,
    Scatter,
    View,
    map_views,
    walk,
)
from delegate.lowering.expr import call, with_accumulator
from delegate.lowering.optional import expand_primitives

from ..target import Target
from .kernel import COMBINING_FUNCTIONS
from .reduce import ResumedReduce
from .scan import ResumedScan

_LOOPING_FUNCTIONS = {"sqrt": 8, "remainder": 80}  # functions that loop internally, and how many steps each counts as
_SHARERS = 64  # work-items that share the steps of one query on a GPU, if its groups are that large


def bounded(primitive: Primitive, target: Target) -> Iterator[Primitive]:
    """Halve the primitive repeatedly, until each part is within the target's `step_limit`."""
    steps, cost = _steps(primitive, target)
    if steps == 1 or steps * cost <= target.step_limit:
        yield primitive
        return
    for part in _parts(primitive):
        yield from bounded(part, target)


def _steps(primitive: Primitive, target: Target) -> tuple[int, int]:
    """The sequential steps for one output, and the cost of each step."""
    calls = (expr for expr in walk(*primitive.expressions) if isinstance(expr, Call))
    cost = 1 + sum(_LOOPING_FUNCTIONS.get(expr.function, 0) for expr in calls)
    match primitive:
        case Reduce():
            return math.prod(primitive.extents), cost
        case Scan():
            return primitive.output.shape[-1], 1
        case Scatter(add=True) if primitive.output.rank:
            return primitive.output.shape[0], cost
        case Pool():
            return math.prod(window.size for window in primitive.windows), 1
        case Conv() | DepthwiseConv() | MatMul() | BlockwiseMatMul():
            return primitive.macs // primitive.output.size, 1
        case Attention():
            steps = primitive.keys.shape[-2] * (primitive.keys.shape[-1] + primitive.values.shape[-1])
            return steps // (1 if target.is_cpu else min(_SHARERS, target.group_limit)), 1
    return 1, 1


def _parts(primitive: Primitive) -> list[Primitive]:
    match primitive:
        case Reduce():
            return _split_reduction(primitive)
        case Scan():
            return _split_scan(primitive)
        case Scatter():
            return _split_output(primitive, 0)
        case Conv() | DepthwiseConv() | Pool() if any(window.size > 1 for window in primitive.windows):
            return _split_window(primitive)
        case Conv() if primitive.groups > 1:
            return _split_groups(primitive)
        case Conv() | MatMul():
            axis = -1 if isinstance(primitive, Conv) else -2
            parts = (
                primitive.replace(input=primitive.input.slice(-1, *half), weights=primitive.weights.slice(axis, *half))
                for half in _halves(primitive.input.shape[-1])
            )
            return _combined("sum", *parts)
    return expand_primitives([primitive])


def _halves(extent: int) -> list[tuple[int, int]]:
    """(start, length) of two parts. The first length is a power of two, so that no vector is split."""
    first = 1 << (extent - 1).bit_length() - 1
    return [(0, first), (first, extent - first)]


def _combined(kind: Reduction, first: Primitive, second: Primitive) -> list[Primitive]:
    """Two parts of one accumulation. The second adds in the first's result, and then applies the epilogue."""
    accumulator = Accumulator(first.accumulator_type)
    partial = View.empty(first.output.shape, accumulator.dtype)
    total = call(COMBINING_FUNCTIONS[kind], Load(partial), accumulator)
    value = with_accumulator(second.value, total)
    return [first.replace(output=partial, value=accumulator), second.replace(value=value)]


def _split_reduction(whole: Reduce) -> list[Primitive]:
    axis = next(axis for axis, extent in enumerate(whole.extents) if extent > 1)

    def part(start: int, length: int) -> Reduce:
        body = map_views(whole.body, lambda view: view.slice(whole.output.rank + axis, start, length))
        return whole.replace(body=body, extents=(*whole.extents[:axis], length, *whole.extents[axis + 1 :]))

    first, second = (part(*half) for half in _halves(whole.extents[axis]))
    if not whole.ordered:
        return _combined(whole.kind, first, second)
    partial = View.empty(whole.output.shape, whole.body.dtype)
    fields = {field.name: getattr(second, field.name) for field in dataclasses.fields(Reduce)}
    return [first.replace(output=partial, value=Accumulator(partial.dtype)), ResumedReduce(**fields, start=partial)]


def _split_scan(whole: Scan) -> list[Primitive]:
    first, second = (
        whole.replace(input=whole.input.slice(-1, *half), output=whole.output.slice(-1, *half))
        for half in _halves(whole.output.shape[-1])
    )
    start = first.output.take(-1, first.output.shape[-1] - 1)
    return [
        first,
        ResumedScan(output=second.output, value=whole.value, nodes=whole.nodes, input=second.input, start=start),
    ]


def _split_output(whole: Primitive, axis: int) -> list[Primitive]:
    def part(start: int, length: int) -> Primitive:
        return whole.map_views(lambda view: view.slice(axis, start, length))

    return [part(*half) for half in _halves(whole.output.shape[axis])]


def _split_window(whole: Conv | DepthwiseConv | Pool) -> list[Primitive]:
    axis = next(axis for axis, window in enumerate(whole.windows) if window.size > 1)
    window = whole.windows[axis]

    def part(start: int, size: int) -> Primitive:
        windows = list(whole.windows)
        windows[axis] = dataclasses.replace(window, size=size, before=window.before - start * window.dilation)
        if isinstance(whole, Pool):
            return whole.replace(windows=tuple(windows))
        weights = whole.weights.slice(axis + isinstance(whole, Conv), start, size)
        return whole.replace(windows=tuple(windows), weights=weights)

    return _combined(whole.kind if isinstance(whole, Pool) else "sum", *(part(*x) for x in _halves(window.size)))


def _split_groups(whole: Conv) -> list[Primitive]:
    channels, columns = whole.weights.shape[3], whole.output.shape[3] // whole.groups

    def part(start: int, groups: int) -> Conv:
        taken = start * columns, groups * columns
        return whole.replace(
            input=whole.input.slice(3, start * channels, groups * channels),
            weights=whole.weights.slice(0, *taken),
            output=whole.output.slice(3, *taken),
            value=map_views(whole.value, lambda view: view.slice(3, *taken)),
        )

    return [part(*half) for half in _halves(whole.groups)]
