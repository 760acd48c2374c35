"""Ops that find elements."""

from collections.abc import Sequence

from ...graph import Tensor, ops
from ...graph.op import require, require_rank
from ...graph.ops.elementwise import is_float
from ..source import Source, Span, imports
from ..terms import Term


@imports("ArgMax", "ArgMin")
def arg_extremum(node: Source) -> Tensor:
    x = _searchable(node, node.input(0))
    axis = node.axis(x.rank, 0)
    op, last = (ops.ArgMax if node.op == "ArgMax" else ops.ArgMin)(axis), x.shape[axis] - 1
    if node.attribute("select_last_index", 0):
        index = node.apply(ops.Sub(), last, node.apply(op, node.reverse(x, axis)))
    else:
        index = node.apply(op, x)
    if is_float(x.dtype):  # ONNX Runtime starts from the first element, and nothing compares as better than a NaN
        index = Term(node, node.take(x, axis, 0)).is_nan().choose(0, index).tensor
    return node.reshape(index, (*x.shape[:axis], 1, *x.shape[axis + 1 :])) if node.attribute("keepdims", 1) else index


@imports("TopK")
def top_k(node: Source) -> Sequence[Tensor]:
    """For the smallest elements, reverse the order. ~x does that for every integer, without overflow."""
    x = node.input(0)
    axis, (k,) = node.axis(x.rank, -1), node.integers(1, default=None) or (node.attribute("k"),)
    node.attribute("sorted", 1)  # ignored: a sorted result is valid either way
    keys = _searchable(node, x)
    if not node.attribute("largest", 1):
        keys = node.apply(ops.Neg() if is_float(x.dtype) else ops.Not(), keys)
    indices = node.move_axis(node.add(ops.TopK(k, "int64"), node.move_axis(keys, axis, -1))[1], -1, axis)
    return node.apply(ops.GatherElements(axis), x, indices), indices


@imports("NonZero")
def non_zero(node: Source) -> Tensor:
    return node.move_axis(_places(node, node.input(0)), 0, 1)


@imports("Compress")
def compress(node: Source) -> Tensor:
    x, axis, condition = node.input(0), node.attribute("axis", None), node.input(1)
    require_rank(condition, 1)
    x, axis = (node.reshape(x, [x.size]), 0) if axis is None else (x, node.axis(x.rank))
    condition = node.slice(condition, {0: Span(0, min(condition.size, x.shape[axis]))})  # extra conditions are ignored
    return node.apply(ops.Gather(axis), x, node.take(_places(node, condition), 1, 0))


@imports("Unique")
def unique(node: Source) -> Sequence[Tensor]:
    """The outputs are the values, each one's first index, each element's index among them, and their counts."""
    x = node.reshape(node.input(0), [node.input(0).size])
    require(node.attribute("axis", None) is None or node.input(0).rank == 1, "only single elements can be unique")
    values, inverse, count = node.add(ops.Unique(), _searchable(node, x))
    inverse, values = node.scope.keep(inverse), node.first_rows(values, count)
    if node.attribute("sorted", 1):
        order = node.reverse(node.add(ops.TopK(values.size, "int32"), values)[1], 0)
        ranks = node.apply(ops.UpdateRows(), order, order, node.positions(values.size))
        values, inverse = node.apply(ops.Gather(), values, order), node.apply(ops.Gather(), ranks, inverse)
    places, zeros = node.positions(x.size), node.zeros(values.shape, "int32")
    firsts = node.apply(ops.UpdateRows(), zeros, node.reverse(inverse, 0), node.reverse(places, 0))
    counts = node.apply(ops.UpdateRows("sum"), zeros, inverse, node.broadcast(node.constant(1, "int32"), x.shape))
    return node.cast(values, x.dtype), *(node.cast(each, "int64") for each in (firsts, inverse, counts))


def _places(node: Source, x: Tensor) -> Tensor:
    """A row of coordinates for each element that is not 0."""
    return node.first_rows(*node.add(ops.NonZero(), node.cast(x, bool)))


def _searchable(node: Source, x: Tensor) -> Tensor:
    return node.cast(x, "float32") if is_float(x.dtype) and x.dtype.itemsize < 4 else x
