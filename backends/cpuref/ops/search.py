"""Ops that find elements."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, ops

from ..table import reference


def falling_order(x: Array, axis: int = -1) -> Array:
    """The indices that sort `x` in descending order, with ties in their original order and NaN last."""
    return np.argsort(-x if x.dtype.kind == "f" else ~x, axis, kind="stable")


@reference(ops.ArgMax, ops.ArgMin)
def arg_extremum(node: Node[ops.ArgMax | ops.ArgMin], x: Array) -> Array:
    best = (np.fmax if isinstance(node.op, ops.ArgMax) else np.fmin).reduce(x, node.op.axis, keepdims=True)
    return np.asarray((x == best).argmax(node.op.axis), node.output.dtype)


@reference(ops.TopK)
def top_k(node: Node[ops.TopK], x: Array) -> tuple[Array, Array]:
    indices = falling_order(x)[..., : node.op.k]
    return np.take_along_axis(x, indices, -1), indices.astype(node.op.dtype)


@reference(ops.NonZero)
def non_zero(node: Node[ops.NonZero], x: Array) -> tuple[Array, Array]:
    found, coordinates = np.argwhere(x), np.zeros(node.output.shape, np.int64)
    coordinates[: len(found)] = found
    return coordinates, np.array(len(found), np.int32)
