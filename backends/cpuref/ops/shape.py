"""Ops that read or change only a shape."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, Op, ops

from ..table import reference


@reference(ops.Reshape)
def reshape(node: Node[Op], x: Array) -> Array:
    return x.reshape(node.output.shape)


@reference(ops.BroadcastTo)
def broadcast_to(node: Node[Op], x: Array) -> Array:
    return np.broadcast_to(x, node.output.shape)
