"""Reductions and running sums."""

import math
from collections.abc import Callable

import numpy as np

from ...graph import Op, Tensor, ops
from ...graph.op import require
from ...graph.ops.elementwise import is_float
from ..source import Source, imports

# What is done to each element, the reduction, and what is done to its result.
_STAGES: dict[str, tuple[Op | None, Callable[..., Op], Op | None]] = {
    "ReduceSum": (None, ops.Sum, None),
    "ReduceMean": (None, ops.Mean, None),
    "ReduceProd": (None, ops.ReduceProd, None),
    "ReduceL1": (ops.Abs(), ops.Sum, None),
    "ReduceL2": (ops.Square(), ops.Sum, ops.Sqrt()),
    "ReduceSumSquare": (ops.Square(), ops.Sum, None),
    "ReduceLogSum": (None, ops.Sum, ops.Log()),
}


@imports(*_STAGES, widens=True)
def reduce(node: Source) -> Tensor:
    x, (before, reduction, after) = node.input(0), _STAGES[node.op]
    for op in filter(None, (before, reduction(*_attributes(node)), after)):
        x = node.apply(op, x)
    return x


@imports("ReduceMax", "ReduceMin", widens=True)
def extremum(node: Source) -> Tensor:
    x, attributes, greatest = node.input(0), _attributes(node), node.op == "ReduceMax"
    if x.dtype == bool:
        return node.apply((ops.ReduceAny if greatest else ops.ReduceAll)(*attributes), x)
    result = node.apply((ops.ReduceMax if greatest else ops.ReduceMin)(*attributes), x)
    if not is_float(x.dtype):
        return result
    start = -math.inf if greatest else math.inf  # where our ops start from the last finite number
    return node.apply(
        ops.Select(), node.apply(ops.ReduceAll(*attributes), node.apply(ops.Equal(), x, start)), start, result
    )


@imports("ReduceLogSumExp", widens=True)
def log_sum_exp(node: Source) -> Tensor:
    """The greatest element is taken out first, so that nothing overflows. Clamping it lets infinities through."""
    x, (axes, keep_dims) = node.input(0), _attributes(node)
    require(is_float(x.dtype), f"{x} must hold floats")
    limit = float(np.finfo(x.dtype).max)
    peak = node.apply(ops.Clamp(-limit, limit), node.apply(ops.ReduceMax(axes, keep_dims=True), x))
    total = node.apply(ops.Sum(axes, keep_dims), node.apply(ops.Exp(), node.apply(ops.Sub(), x, peak)))
    return node.apply(ops.Add(), node.apply(ops.Log(), total), node.reshape(peak, total.shape))


@imports("CumSum", widens=True)
def cumulative_sum(node: Source) -> Tensor:
    (axis,) = node.integers(1)
    op = ops.CumSum(axis, bool(node.attribute("exclusive", 0)), bool(node.attribute("reverse", 0)))
    return node.apply(op, node.input(0))


def _attributes(node: Source) -> tuple[tuple[int, ...] | None, bool]:
    """The axes, and whether they are kept."""
    none_means = () if node.attribute("noop_with_empty_axes", 0) else None
    return node.integers(1, "axes", ()) or none_means, bool(node.attribute("keepdims", 1))
