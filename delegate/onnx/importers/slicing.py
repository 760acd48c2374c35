"""Ops that take a regular part of a tensor."""

import itertools
from collections.abc import Sequence

from ...graph import Tensor, ops
from ...graph.op import normalize_axis, require
from ...graph.types import MAX_ELEMENTS
from ..source import Source, Span, imports
from ..terms import Term


@imports("Slice")
def strided_slice(node: Source) -> Tensor:
    x, starts, ends = node.input(0), node.integers(1, "starts"), node.integers(2, "ends")
    axes, steps = node.integers(3, "axes", range(len(starts))), node.integers(4, default=[1] * len(starts))
    spans = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        extent = x.shape[normalize_axis(axis, x.rank)]
        spans[axis % x.rank] = _span(extent, start, end, step)
    require(len(spans) == len(starts), "an axis is named twice")
    return node.slice(x, spans)


def _span(extent: int, start: int, end: int, step: int) -> Span:
    if step < 0 and end in (2**31 - 1, 2**63 - 1):  # ONNX Runtime reads these as "to the end" in either direction
        end = -(2**63)
    start, end = (bound + extent if bound < 0 else bound for bound in (start, end))
    last = extent if step > 0 else extent - 1
    start, end = min(max(start, 0), last), min(max(end, 0 if step > 0 else -1), last)
    length = max(-((start - end) // step), 0)
    return Span(start, length, step if abs(step) <= MAX_ELEMENTS else 1)


@imports("Split", since=2)
def split(node: Source) -> Sequence[Tensor]:
    """Without sizes, the parts are equal, except that the last may be smaller."""
    x, count = node.input(0), node.output_count
    axis = node.axis(x.rank, 0)
    extent = x.shape[axis]
    part = -(-extent // node.attribute("num_outputs", count))
    sizes = node.integers(1, "split", ()) or (*[part] * (count - 1), extent - part * (count - 1))
    fits = len(sizes) == count and sum(sizes) == extent and all(size >= 0 for size in sizes)
    require(fits, f"{extent} elements do not split into {count} parts of {list(sizes)}")
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [node.slice(x, {axis: Span(start, end - start)}) for start, end in bounds]


@imports("Trilu")
def triangle(node: Source) -> Tensor:
    x = node.input(0)
    require(x.rank >= 2, f"{x} must have rows and columns")
    diagonal = (
        Term(node, node.optional(1) or node.constant(0)).reshape().clamp(-MAX_ELEMENTS, MAX_ELEMENTS).cast("int32")
    )
    kept = diagonals(node, x) >= diagonal if node.attribute("upper", 1) else diagonals(node, x) <= diagonal
    return kept.choose(x, 0).tensor


def diagonals(node: Source, x: Tensor) -> Term:
    """For each element of a matrix, how far it lies above the main diagonal."""
    rows, columns = x.shape[-2:]
    return Term(node, node.positions(columns)) - node.reshape(node.positions(rows), (rows, 1))


@imports("ReverseSequence")
def reverse_sequence(node: Source) -> Tensor:
    op = ops.ReverseSequence(node.attribute("time_axis", 0), node.attribute("batch_axis", 1))
    return node.apply(op, *node.inputs())
