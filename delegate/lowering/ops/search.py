"""Ops that find elements."""

from __future__ import annotations

import numpy as np

from ...graph import Node, ops
from ..builder import Builder, constant, lowers, position
from ..expr import Constant, Expr, Load, call, select
from ..primitives import Scan, TopK
from ..ranking import ranked, ranked_index, sort_key
from ..view import View


def greatest(builder: Builder, rows: View, count: int) -> tuple[Expr, Expr]:
    """The `count` greatest along the last axis, and their int32 indices."""
    keys = rows if rows.dtype.kind in "iu" else builder.compute(rows.shape, sort_key(Load(rows)))
    indices = Load(builder.accumulate(TopK, (*rows.shape[:-1], count), np.int32, input=keys))
    return Load(rows.slice(-1, 0, 1), indices * rows.strides[-1]), indices


@lowers(ops.ArgMax, ops.ArgMin)
def arg_extremum(builder: Builder, node: Node[ops.ArgMax | ops.ArgMin]) -> None:
    (x,), axis = node.inputs, node.op.axis
    value = builder.load(x)
    if isinstance(node.op, ops.ArgMin):
        value = -value if x.dtype.kind == "f" else ~value
    key = sort_key(value)
    if key.dtype.itemsize <= 4:
        best = builder.reduce("maximum", ranked(key, x.shape, axis), x.shape, [axis])
        index = ranked_index(Load(best.take(axis, 0)))
    else:
        is_best = call("equal", key, Load(builder.reduce("maximum", key, x.shape, [axis])))
        candidates = select(is_best, position(x.shape, axis), 2**31 - 1)
        index = Load(builder.reduce("minimum", candidates, x.shape, [axis]).take(axis, 0))
    builder.define(node.output, index.cast(node.output.dtype))


@lowers(ops.TopK)
def top_k(builder: Builder, node: Node[ops.TopK]) -> None:
    for output, value in zip(node.outputs, greatest(builder, builder.view(node.inputs[0]), node.op.k), strict=True):
        builder.define(output, value.cast(output.dtype))


@lowers(ops.NonZero)
def non_zero(builder: Builder, node: Node[ops.NonZero]) -> None:
    (x,), (coordinates, count) = node.inputs, node.outputs
    if not x.size:
        builder.define(count, Constant(0, np.int32))
        return
    flags = builder.compute(x.shape, call("not_equal", builder.load(x), 0).cast(np.int32))
    counts = builder.accumulate(Scan, (x.size,), np.int32, input=builder.reshape(flags, (x.size,)))
    builder.define(count, Load(counts.take(0, x.size - 1)))
    # Each element's flat index goes to the slot that its running count names, or to slot 0, which is never read.
    slots = builder.compute((x.size + 1,), Constant(0, np.int32))
    slot = Load(counts) * Load(builder.reshape(flags, (x.size,)))
    builder.scatter(slots.restride((x.size,), (0,)), slot, position((x.size,), 0))
    flat = Load(slots.slice(0, 1, x.size).insert_axis(1))
    indices = call("remainder", flat / constant(flags.strides, np.int32), constant(x.shape, np.int32))
    builder.define(coordinates, indices.cast(np.int64))
