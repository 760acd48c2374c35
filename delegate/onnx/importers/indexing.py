"""Gathers. An index below 0 counts from the end."""

from ...graph import Tensor, ops
from ...graph.op import require
from ..source import Source, imports
from ..terms import Term


@imports("Gather", "GatherElements")
def gather(node: Source) -> Tensor:
    x, indices = node.inputs()
    op, axis = ops.Gather if node.op == "Gather" else ops.GatherElements, node.axis(x.rank, 0)
    if op is ops.Gather and not indices.rank and indices.data is not None:
        index, extent = indices.data.item(), x.shape[axis]
        if -extent <= index < extent:
            return node.take(x, axis, index + extent if index < 0 else index)
    return node.apply(op(axis, negative_indices=True), x, indices)


@imports("GatherND")
def gather_nd(node: Source) -> Tensor:
    return node.apply(ops.GatherNd(node.attribute("batch_dims", 0), negative_indices=True), *node.inputs())


@imports("OneHot")
def one_hot(node: Source) -> Tensor:
    indices, depth, values = Term(node, node.input(0)).cast("int64"), int(node.value(1).item()), node.input(2)
    require(values.shape == (2,), "the values must be those for off and for on")
    off, on = node.split(values, 0, 2)
    indices = (indices < 0).choose(indices + depth, indices)
    return indices.apply(ops.OneHot(depth, node.attribute("axis", -1)), on, off).tensor
