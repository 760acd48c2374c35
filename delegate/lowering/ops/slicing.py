"""Ops that read or replace a regular part of a tensor."""

from __future__ import annotations

import numpy as np

from ...graph import Node, ops
from ..builder import Builder, constant, lowers, position
from ..expr import Expr, Load, checked_index, maximum, minimum, select
from .indexing import as_signed, offset_sum


@lowers(ops.Slice)
def slice_(builder: Builder, node: Node[ops.Slice]) -> None:
    x, *offsets = map(builder.view, node.inputs)
    op, part = node.op, x
    if not offsets:
        for axis, (start, size, step) in enumerate(zip(op.start, op.size, op.step, strict=True)):
            part = part.slice(axis, start, size, step)
        builder.bind(node.output, part)
        return
    # The view is the slice at its lowest possible position, and the run adds a non-negative offset.
    message = f"{node}: the offsets put the slice out of range for the shape {list(x.shape)}"
    moves = []
    for axis, (start, size, step) in enumerate(zip(op.start, op.size, op.step, strict=True)):
        span = (size - 1) * step
        lowest = max(-span, 0)
        part = part.slice(axis, lowest, size, step)
        move = as_signed(Load(offsets[0].take(0, axis))).cast(np.int64) + constant(start - lowest, np.int64)
        moves.append(checked_index(move, constant(x.shape[axis] - abs(span), np.int32), message))
    builder.define(node.output, Load(part, Load(builder.compute((), offset_sum(moves, x.strides)))))


@lowers(ops.UpdateSlice)
def update_slice(builder: Builder, node: Node[ops.UpdateSlice]) -> None:
    x, update, offsets = map(builder.view, node.inputs)
    output = builder.view(node.output)
    builder.store(output, Load(x))
    message = f"{node}: the offsets put the update out of range for the shape {list(x.shape)}"

    def start(axis: int) -> Expr:
        wanted, room = as_signed(Load(offsets.take(0, axis))), x.shape[axis] - update.shape[axis]
        if node.op.clamp:
            return minimum(maximum(wanted, 0), constant(room, wanted.dtype)).cast(np.int32)
        return checked_index(wanted, constant(room + 1, np.int32), message)

    offset = builder.compute((), offset_sum(map(start, range(x.rank)), output.strides))
    builder.scatter(output.restride(update.shape, output.strides), Load(offset), Load(update))


@lowers(ops.ReverseSequence)
def reverse_sequence(builder: Builder, node: Node[ops.ReverseSequence]) -> None:
    x, lengths = map(builder.view, node.inputs)
    axis, extent = node.op.axis % x.rank, x.shape[node.op.axis]
    lengths = lengths.split_axis(0, lengths.size, *[1] * (x.rank - 1 - node.op.batch_axis % x.rank))
    message = f"{node}: a length is out of range for sequences of {extent!r}"
    length = Load(builder.compute(lengths.shape, checked_index(Load(lengths), constant(extent + 1, np.int32), message)))
    here = position(x.shape, axis)
    source = select(here < length, length - 1 - here, here)
    builder.define(node.output, Load(x.slice(axis, 0, 1), offset_sum([source], [x.strides[axis]])))
