"""Ops that put the same elements in another order, and join tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from delegate.graph import Array, Node, Tensor, ops

from ..quantization import round_away, saturate
from ..table import reference


@reference(ops.Transpose)
def transpose(node: Node[ops.Transpose], x: Array) -> Array:
    return x.transpose(node.op.order)


@reference(ops.Concatenate)
def concatenate(node: Node[ops.Concatenate], *parts: Array) -> Array:
    output = node.output
    pairs = zip(parts, node.inputs, strict=True)
    return np.concatenate(
        [_rescaled(part, x, output) if node.op.rescales(x, output) else part for part, x in pairs], node.op.axis
    )


def _rescaled(values: Array, x: Tensor, output: Tensor) -> Array:
    scale = np.float32(x.scale) * (np.float32(1) / np.float32(output.scale))
    return saturate(round_away(values.astype(np.float32) * scale + np.float32(-x.zero_point) * scale), output)


@reference(ops.MatrixDiag)
def matrix_diag(node: Node[ops.MatrixDiag], x: Array) -> Array:
    return np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], np.zeros((), x.dtype))


@reference(ops.SpaceToBatch)
def space_to_batch(node: Node[ops.SpaceToBatch], x: Array) -> Array:
    paddings = [(0, 0), *node.op.paddings, *[(0, 0)] * (x.ndim - 1 - len(node.op.block))]
    padded = np.pad(x, paddings, constant_values=np.array(node.output.zero_point).astype(x.dtype))
    return np.concatenate([padded[phase] for phase in _phases(node.op.block)])


@reference(ops.BatchToSpace)
def batch_to_space(node: Node[ops.BatchToSpace], x: Array) -> Array:
    block, shape = node.op.block, node.output.shape
    extents = [extent * size for extent, size in zip(x.shape[1:], block, strict=False)]
    whole = np.empty((shape[0], *extents, *shape[1 + len(block) :]), x.dtype)
    for phase, batch in zip(_phases(block), x.reshape(-1, shape[0], *x.shape[1:]), strict=True):
        whole[phase] = batch
    kept = (slice(before, extent - after) for extent, (before, after) in zip(extents, node.op.crops, strict=True))
    return whole[(slice(None), *kept)]


def _phases(block: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """For each position within a block, the index that picks it from every block."""
    for position in np.ndindex(*block):
        yield (slice(None), *(slice(start, None, size) for start, size in zip(position, block, strict=True)))
