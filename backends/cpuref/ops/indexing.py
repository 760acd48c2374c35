"""Ops that take their positions from a tensor of indices."""

from __future__ import annotations

import math

import numpy as np

from delegate.errors import ExecutionError
from delegate.graph import Array, Node, Shape, ops

from ..table import reference


@reference(ops.Gather)
def gather(node: Node[ops.Gather], x: Array, indices: Array) -> Array:
    op, axis = node.op, node.op.axis % x.ndim
    indices = checked(indices, x.shape[axis], op.negative_indices)
    result = np.empty(node.output.shape, x.dtype)
    for batch in np.ndindex(x.shape[: op.batch_dims]):
        result[batch] = np.take(x[batch], indices[batch], axis - op.batch_dims)
    return result


@reference(ops.GatherNd)
def gather_nd(node: Node[ops.GatherNd], x: Array, indices: Array) -> Array:
    op, result = node.op, np.empty(node.output.shape, x.dtype)
    for batch in np.ndindex(x.shape[: op.batch_dims]):
        result[batch] = x[(*batch, *_columns(indices[batch], x.shape[op.batch_dims :], op.negative_indices))]
    return result


@reference(ops.GatherElements)
def gather_elements(node: Node[ops.GatherElements], x: Array, indices: Array) -> Array:
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[node.op.axis] = checked(indices, x.shape[node.op.axis], node.op.negative_indices)
    return np.asarray(x[tuple(positions)])


@reference(ops.EmbeddingLookup)
def embedding_lookup(node: Node[ops.EmbeddingLookup], table: Array, indices: Array) -> Array:
    quantization, rows = node.inputs[0].quantization, checked(indices, len(table))
    assert quantization is not None
    scales = np.broadcast_to(np.array(quantization.scales, np.float32), len(table))[rows]
    values = table[rows].astype(np.int8).astype(np.float32)
    return np.asarray(values * scales.reshape(rows.shape + (1,) * (table.ndim - 1)))


@reference(ops.ScatterNd)
def scatter_nd(node: Node[ops.ScatterNd], indices: Array, updates: Array) -> Array:
    result = np.zeros((1, *node.op.shape), updates.dtype)  # the extra axis handles index rows of length 0
    if updates.size:
        rows = indices.reshape(math.prod(indices.shape[:-1]), -1)
        positions = (np.zeros(len(rows), np.int64), *_columns(rows, node.op.shape))
        np.add.at(result, positions, updates.reshape(len(rows), *node.op.shape[rows.shape[1] :]))
    return result.reshape(node.op.shape)


@reference(ops.OneHot)
def one_hot(node: Node[ops.OneHot], indices: Array, on: Array, off: Array) -> Array:
    hot = indices.astype(np.int32)[..., None] == np.arange(node.op.depth)  # TFLite truncates an index to 32 bits
    return np.moveaxis(np.where(hot, on.reshape(()), off.reshape(())), -1, node.op.axis)


def checked(indices: Array, extent: int, negative: bool = False) -> Array:
    """The indices as int64. Raises ExecutionError if any is out of range."""
    for index in (int(indices.min()), int(indices.max())):
        if not (-extent if negative else 0) <= index < extent:
            raise ExecutionError(f"the index {index} is out of range for an extent of {extent}")
    return indices.astype(np.int64)


def _columns(rows: Array, shape: Shape, negative: bool = False) -> list[Array]:
    return [checked(rows[..., axis], shape[axis], negative) for axis in range(rows.shape[-1])]
