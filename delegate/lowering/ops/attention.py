"""Attention."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...graph import Node, ops
from ...graph.op import broadcast_shapes
from ..builder import Builder, constant, lowers, position, spread
from ..expr import Accumulator, Constant, Expr, Load, call, clamp, select
from ..optional import Attention
from ..view import View

_HIDING_DISTANCE = 2.0**24  # a key that the masks put this far below another counts as hidden


@lowers(ops.Attention)
def attention(builder: Builder, node: Node[ops.Attention]) -> None:
    op, output = node.op, builder.view(node.output).insert_axis(0)
    *batch, rows, _ = output.shape
    queries, keys, values = (x.broadcast_to((*batch, *x.shape[-2:])) for x in map(builder.view, node.inputs[:3]))
    masks, length = list(map(builder.view, node.inputs[3:])), keys.shape[-2]
    score: Expr = Accumulator(np.float32)
    if op.soft_cap:
        score = call("tanh", score * (op.scale / op.soft_cap)) * op.soft_cap
    elif op.scale != 1:
        score = score * op.scale
    start, stop = (view.broadcast_to((*batch, rows)) for view in _visible_range(builder, op, masks, length))
    builder.emit(
        Attention(
            output=output,
            value=Accumulator(np.float32),
            queries=queries,
            keys=keys,
            values=values,
            score=spread(_masked(op, score, masks), (*batch, rows, length)),
            start=start,
            stop=stop,
            zero_hidden_rows=op.zero_hidden_rows,
        )
    )


def _masked(op: ops.Attention, score: Expr, masks: Sequence[View]) -> Expr:
    for mask in masks:
        if mask.dtype == bool:
            score = select(Load(mask), score, op.hidden_score)
        else:
            score = clamp(score + Load(mask), *ops.Activation.NONE.bounds(score.dtype, op.finite))
    return score


def _visible_range(builder: Builder, op: ops.Attention, masks: Sequence[View], length: int) -> list[View]:
    """The first key of each row that is not hidden, and the end of those. Layers with the same masks share them."""
    if not masks:
        return [builder.table((), constant(bound, np.int32)) for bound in (0, length)]
    shape = broadcast_shapes((length,), *(mask.shape for mask in masks))
    level, key = _masked(op, Constant(0, np.float32), masks), position((length,), 0)
    is_hidden = level < Load(builder.reduce("maximum", level, shape, [-1])) - _HIDING_DISTANCE
    start = builder.reduce("minimum", select(is_hidden, length, key), shape, [-1])
    stop = builder.reduce("maximum", select(is_hidden, 0, key + 1), shape, [-1])
    return [view.take(view.rank - 1, 0) for view in (start, stop)]
