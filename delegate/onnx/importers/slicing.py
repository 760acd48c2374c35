"""Ops that take a regular part of a tensor."""

import itertools
from collections.abc import Sequence

import numpy as np

from ...graph import Tensor, ops
from ...graph.op import normalize_axis, require
from ..source import Source, imports


@imports("Slice")
def strided_slice(node: Source) -> Tensor:
    x, starts, ends = node.input(0), node.integers(1, "starts"), node.integers(2, "ends")
    axes, steps = node.integers(3, "axes", range(len(starts))), node.integers(4, default=[1] * len(starts))
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        extent = x.shape[normalize_axis(axis, x.rank)]
        ranges[axis % x.rank] = range(extent)[max(start, -extent) : end : step]  # Python would start before the first
    require(len(ranges) == len(starts), "an axis is named twice")
    return node.slice(x, ranges)


@imports("Split", since=2)
def split(node: Source) -> Sequence[Tensor]:
    """Without sizes, the parts are equal, but for a smaller last one."""
    x, count = node.input(0), node.output_count
    axis = node.axis(x.rank, 0)
    extent = x.shape[axis]
    part = -(-extent // node.attribute("num_outputs", count))
    sizes = node.integers(1, "split", ()) or (*[part] * (count - 1), extent - part * (count - 1))
    fits = len(sizes) == count and sum(sizes) == extent and min(sizes) >= 0
    require(fits, f"{extent} elements do not split into {count} parts of {list(sizes)}")
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [node.slice(x, {axis: range(start, end)}) for start, end in bounds]


@imports("Trilu")
def triangle(node: Source) -> Tensor:
    x, (diagonal,) = node.input(0), node.integers(1, default=[0])
    require(x.rank >= 2, f"{x} must have rows and columns")
    above = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    kept = above >= diagonal if node.attribute("upper", 1) else above <= diagonal
    return node.apply(ops.Select(), node.constant(kept), x, 0)
