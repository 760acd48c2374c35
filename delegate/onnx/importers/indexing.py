"""Gathers. An index below 0 counts from the end."""

from ...graph import Tensor, ops
from ..source import Source, imports


@imports("Gather", "GatherElements")
def gather(node: Source) -> Tensor:
    op = ops.Gather if node.op == "Gather" else ops.GatherElements
    return node.apply(op(node.attribute("axis", 0), negative_indices=True), *node.inputs())


@imports("GatherND")
def gather_nd(node: Source) -> Tensor:
    return node.apply(ops.GatherNd(node.attribute("batch_dims", 0), negative_indices=True), *node.inputs())
