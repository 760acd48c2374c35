"""Ops that read or change only a shape."""

from __future__ import annotations

from delegate.graph import Array, Node, Op, ops

from ..table import reference


@reference(ops.Reshape)
def reshape(node: Node[Op], x: Array) -> Array:
    return x.reshape(node.output.shape)
