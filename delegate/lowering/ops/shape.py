"""Ops that change only a shape."""

from __future__ import annotations

from ...graph import Node, Op, ops
from ...graph.ops.sizes import Counting, SizeValues
from ..builder import Builder, constant, lowers, position


@lowers(SizeValues)
def size_values(builder: Builder, node: Node[SizeValues]) -> None:
    elements = builder.reshape(builder.view(node.output), (node.output.size,))
    for index, value in enumerate(node.op.values):
        builder.store(elements.take(0, index), constant(value, elements.dtype))


@lowers(Counting)
def counting(builder: Builder, node: Node[Counting]) -> None:
    builder.store(builder.view(node.output), position(node.output.shape, 0))


@lowers(ops.Reshape)
def reshape(builder: Builder, node: Node[Op]) -> None:
    builder.bind(node.output, builder.view(node.inputs[0]))


@lowers(ops.BroadcastTo)
def broadcast_to(builder: Builder, node: Node[Op]) -> None:
    builder.bind(node.output, builder.view(node.inputs[0]).broadcast_to(node.output.shape))
