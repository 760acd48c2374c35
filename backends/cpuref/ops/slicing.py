"""Ops that read or replace a regular part of a tensor."""

from __future__ import annotations

import numpy as np

from delegate.errors import ExecutionError
from delegate.graph import Array, Node, ops

from ..table import reference


@reference(ops.Slice)
def slice_(node: Node[ops.Slice], x: Array, offsets: Array | None = None) -> Array:
    op, moves = node.op, [0] * x.ndim if offsets is None else offsets.tolist()
    index = []
    for extent, start, size, step, move in zip(x.shape, op.start, op.size, op.step, moves, strict=True):
        taken = range(start + move, start + move + size * step, step)
        if not (0 <= taken[0] < extent and 0 <= taken[-1] < extent):
            raise ExecutionError(f"the offsets {moves} put the slice out of range for the shape {list(x.shape)}")
        index.append(slice(taken.start, taken.stop if taken.stop >= 0 else None, step))
    return x[(*index, ...)]


@reference(ops.UpdateSlice)
def update_slice(node: Node[ops.UpdateSlice], x: Array, update: Array, offsets: Array) -> Array:
    wanted = offsets.tolist()
    starts = [
        min(max(start, 0), whole - part) for start, whole, part in zip(wanted, x.shape, update.shape, strict=True)
    ]
    if starts != wanted and update.size and not node.op.clamp:
        raise ExecutionError(f"the offsets {wanted} put the update out of range for the shape {list(x.shape)}")
    result = x.copy()
    result[tuple(slice(start, start + part) for start, part in zip(starts, update.shape, strict=True))] = update
    return result


@reference(ops.ReverseSequence)
def reverse_sequence(node: Node[ops.ReverseSequence], x: Array, lengths: Array) -> Array:
    result = x.copy()
    sequences = np.moveaxis(result, (node.op.batch_axis, node.op.axis), (0, 1))
    for sequence, length in zip(sequences, lengths.tolist(), strict=True):
        if not 0 <= length <= len(sequence):
            raise ExecutionError(f"the length {length} is out of range for sequences of {len(sequence)}")
        sequence[:length] = sequence[:length][::-1].copy()
    return result
