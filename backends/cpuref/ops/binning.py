"""Ops that assign each element to a numbered group."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, ops

from ..table import reference


@reference(ops.Bucketize)
def bucketize(node: Node[ops.Bucketize], x: Array, boundaries: Array) -> Array:
    return np.asarray(np.searchsorted(boundaries, x, side="right"), np.int32)


@reference(ops.Unique)
def unique(node: Node[ops.Unique], x: Array) -> tuple[Array, Array, Array]:
    _, firsts, groups = np.unique(x, return_index=True, return_inverse=True)
    in_order = np.sort(firsts)
    values = np.zeros_like(x)
    values[: len(firsts)] = x[in_order]
    return values, np.searchsorted(in_order, firsts[groups]).astype(np.int32), np.array(len(firsts), np.int32)
