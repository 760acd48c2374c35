"""Reductions and running sums."""

import math
from collections.abc import Callable

import numpy as np

from ...graph import Op, Tensor, ops
from ...graph.op import normalize_axis
from ...graph.ops.elementwise import is_float
from ...sizes import is_open
from ..source import Source, Span, imports
from ..terms import Term

# For each op: what is applied to each element first, the reduction, and what is applied to its result.
_PARTS: dict[str, tuple[Op | None, Callable[..., Op], Op | None]] = {
    "ReduceSum": (None, ops.Sum, None),
    "ReduceMean": (None, ops.Mean, None),
    "ReduceProd": (None, ops.ReduceProd, None),
    "ReduceL1": (ops.Abs(), ops.Sum, None),
    "ReduceL2": (ops.Square(), ops.Sum, ops.Sqrt()),
    "ReduceSumSquare": (ops.Square(), ops.Sum, None),
    "ReduceLogSum": (None, ops.Sum, ops.Log()),
}


@imports(*_PARTS, widens=True)
def reduce(node: Source) -> Tensor:
    x, (before, reduction, after) = node.input(0), _PARTS[node.op]
    dtype = x.dtype
    if reduction is ops.Mean and not x.size:  # ONNX Runtime's mean of no elements is 0
        reduction = ops.Sum
    x = node.cast(x, "float64") if after and not is_float(dtype) else x
    x = reduced(node, reduction(*_attributes(node)), node.apply(before, x) if before else x)
    return node.cast(node.apply(after, x) if after else x, dtype)


def reduced(node: Source, op: Op, x: Tensor) -> Tensor:
    """Apply a sum or a product. Our ops take only int32 and int64, so other integers go through int64 and wrap."""
    is_taken = is_float(x.dtype) or x.dtype.name in ("int32", "int64")
    return node.apply(op, x) if is_taken else node.cast(node.apply(op, node.cast(x, "int64")), x.dtype)


@imports("ReduceMax", "ReduceMin", widens=True)
def extremum(node: Source) -> Tensor:
    """As in ONNX Runtime, a NaN in first place is the result, and any other NaN is ignored."""
    x, attributes, greatest = node.input(0), _attributes(node), node.op == "ReduceMax"
    if x.dtype == bool:
        return node.apply((ops.ReduceAny if greatest else ops.ReduceAll)(*attributes), x)
    op = (ops.ReduceMax if greatest else ops.ReduceMin)(*attributes)
    if not is_float(x.dtype):
        return node.apply(op, x)
    shape, axes = op.infer(x).shape, op.reduced(x)
    start = -math.inf if greatest else math.inf  # our ops start from the largest finite number instead
    if not op.count(x):
        return node.broadcast(node.constant(start, x.dtype), shape)
    first = Term(node, node.slice(x, dict.fromkeys(axes, Span(0, 1)))).reshape(*shape)
    if is_open(*x.shape):  # a window has a fixed size, so a second pass looks for a finite element
        is_number = Term(node, x) > start if greatest else Term(node, x) < start
        result = is_number.apply(ops.ReduceAny(*attributes)).choose(node.apply(op, x), start)
    else:
        size, ones = tuple(n if axis in axes else 1 for axis, n in enumerate(x.shape)), (1,) * x.rank
        window = ops.ReduceWindow("maximum" if greatest else "minimum", size, ones, ones)
        result = Term(node, x).apply(window, start).reshape(*shape)
    return first.is_nan().choose(first, result).tensor


@imports("ReduceLogSumExp", widens=True)
def log_sum_exp(node: Source) -> Tensor:
    """Subtract the maximum first, so that nothing overflows. Clamp it, so that infinities make no NaN."""
    x, (axes, keep_dims) = node.input(0), _attributes(node)
    x = x if is_float(x.dtype) else node.cast(x, "float64")
    limit = float(np.finfo(x.dtype).max)
    peak = node.apply(ops.Clamp(-limit, limit), node.apply(ops.ReduceMax(axes, keep_dims=True), x))
    total = node.apply(ops.Sum(axes, keep_dims), node.apply(ops.Exp(), node.apply(ops.Sub(), x, peak)))
    return node.apply(ops.Add(), node.apply(ops.Log(), total), node.reshape(peak, total.shape))


@imports("CumSum", widens=True)
def cumulative_sum(node: Source) -> Tensor:
    (axis,) = node.integers(1)
    op = ops.CumSum(axis, bool(node.attribute("exclusive", 0)), bool(node.attribute("reverse", 0)))
    return reduced(node, op, node.input(0))


@imports("CumProd", widens=True)
def cumulative_product(node: Source) -> Tensor:
    """A scan by doubling: each step multiplies by a copy shifted twice as far as the last."""
    x, backwards = node.input(0), node.attribute("reverse", 0)
    axis = normalize_axis(node.integers(1)[0], x.rank)

    def shifted(x: Tensor, distance: int) -> Tensor:
        margins = tuple((distance * (index == axis), 0) for index in range(x.rank))
        return node.slice(node.apply(ops.Pad(margins), x, 1), {axis: Span(0, x.shape[axis])})

    x, distance = node.reverse(x, axis) if backwards else x, 1
    x = shifted(x, 1) if node.attribute("exclusive", 0) else x
    while distance < x.shape[axis]:
        x, distance = node.apply(ops.Mul(), x, shifted(x, distance)), 2 * distance
    return node.reverse(x, axis) if backwards else x


def _attributes(node: Source) -> tuple[tuple[int, ...] | None, bool]:
    """The axes, and whether they are kept."""
    none_means = () if node.attribute("noop_with_empty_axes", 0) else None
    return node.integers(1, "axes", ()) or none_means, bool(node.attribute("keepdims", 1))
