"""Ops that change only a shape."""

from __future__ import annotations

from ...graph import Node, Op, ops
from ..builder import Builder, lowers


@lowers(ops.Reshape)
def reshape(builder: Builder, node: Node[Op]) -> None:
    builder.bind(node.output, builder.view(node.inputs[0]))


@lowers(ops.BroadcastTo)
def broadcast_to(builder: Builder, node: Node[Op]) -> None:
    builder.bind(node.output, builder.view(node.inputs[0]).broadcast_to(node.output.shape))
