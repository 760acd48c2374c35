"""Padding."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, ops

from ..table import reference


@reference(ops.Pad)
def pad(node: Node[ops.Pad], x: Array, value: Array | None = None) -> Array:
    paddings = node.op.paddings
    if node.op.mode != "constant":
        return np.pad(x, paddings, node.op.mode) if paddings else x
    padded = np.full(node.output.shape, node.output.zero_point if value is None else value.reshape(()), x.dtype)
    padded[tuple(slice(before, before + extent) for (before, _), extent in zip(paddings, x.shape, strict=True))] = x
    return padded


@reference(ops.Dilate)
def dilate(node: Node[ops.Dilate], x: Array, value: Array) -> Array:
    result = np.full(node.output.shape, value.reshape(()), x.dtype)
    result[tuple(slice(None, None, step) for step in node.op.steps)] = x
    return result
