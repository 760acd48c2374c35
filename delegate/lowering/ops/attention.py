"""Attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...graph import Node, ops
from ...graph.op import broadcast_shapes
from ...sizes import is_open
from ..builder import Builder, constant, lowers, position, spread
from ..expr import Accumulator, Constant, Expr, Load, call, clamp, select
from ..optional import LOWEST_FLOAT, Attention
from ..view import View

_HIDING_DISTANCE = 2.0**24  # a key that the masks put this far below another counts as hidden
_SAFE_SCORE = _HIDING_DISTANCE / 4  # scores up to this size leave a hidden key without weight
_FEWEST_KEYS_TO_SKIP = 33  # reading fewer is faster than finding the hidden ones
_MOST_BOUNDED_KEYS = 4  # per query; more means a KV cache, whose unfilled part would take too long to read


@lowers(ops.Attention)
def attention(builder: Builder, node: Node[ops.Attention]) -> None:
    op, output = node.op, builder.view(node.output).insert_axis(0)
    *batch, rows, _ = output.shape
    queries, keys, values = (x.broadcast_to((*batch, *x.shape[-2:])) for x in map(builder.view, node.inputs[:3]))
    masks, length = list(map(builder.view, node.inputs[3:])), keys.shape[-2]
    start, stop = (view.broadcast_to((*batch, rows)) for view in _visible_range(builder, op, masks, length))
    if _may_outweigh_its_mask(node) and length <= _MOST_BOUNDED_KEYS * rows:
        start, stop = _widened_for_large_scores(builder, node, start, stop)
    x, (key_scale, product_scale) = Accumulator(np.float32), op.scales

    def score(scale: float, limit: float) -> Expr:
        if op.soft_cap:
            unmasked = call("tanh", _scaled(x, scale / op.soft_cap, limit / abs(op.soft_cap))) * op.soft_cap
        else:
            unmasked = _scaled(x, scale, limit)
        return spread(_masked(op, unmasked, masks), (*batch, rows, length))

    builder.emit(
        Attention(
            output=output,
            value=Accumulator(np.float32),
            queries=queries,
            keys=keys,
            values=values,
            score=score(op.scale, math.inf),
            start=start,
            stop=stop,
            zero_hidden_rows=op.zero_hidden_rows,
            safe_product=_safe_product(op, has_masks=bool(masks)),
            careful_key=_scaled(x, key_scale, op.key_limit),
            careful_value=_scaled(x, 1, op.value_limit),
            careful_score=score(product_scale, op.score_limit),
            zero_nan_rows=op.zero_nan_rows,
            scale=abs(op.scale),
            approximate=op.approximate,
        )
    )


def _scaled(x: Expr, gain: float, limit: float) -> Expr:
    return clamp(x if gain == 1 else x * gain, -limit, limit)


def _safe_product(op: ops.Attention, has_masks: bool) -> float:
    """The largest product whose score does not overflow, is not clamped, and cannot outweigh a mask."""
    safe_score = min(op.score_limit, _SAFE_SCORE if has_masks else -LOWEST_FLOAT)
    return min(max(safe_score / abs(op.scale or 1), 1), -LOWEST_FLOAT)


def _masked(op: ops.Attention, score: Expr, masks: Sequence[View]) -> Expr:
    for mask in masks:
        if mask.dtype == bool:
            score = select(Load(mask), score, op.hidden_score)
        else:
            score = clamp(score + Load(mask), *ops.Activation.NONE.bounds(score.dtype, op.finite))
    return score


def _visible_range(builder: Builder, op: ops.Attention, masks: Sequence[View], length: int) -> list[View]:
    """The start and the end of each row's visible keys. Layers with the same masks share them."""
    if not masks or _is_short(length):
        return [builder.table((), constant(bound, np.int32)) for bound in (0, length)]
    shape = broadcast_shapes((length,), *(mask.shape for mask in masks))
    level, key = _masked(op, Constant(0, np.float32), masks), position((length,), 0)
    is_hidden = level < Load(builder.reduce("maximum", level, shape, [-1])) - _HIDING_DISTANCE
    start = builder.reduce("minimum", select(is_hidden, length, key), shape, [-1])
    stop = builder.reduce("maximum", select(is_hidden, 0, key + 1), shape, [-1])
    return [view.take(view.rank - 1, 0) for view in (start, stop)]


def _is_short(length: int) -> bool:
    return not is_open(length) and length < _FEWEST_KEYS_TO_SKIP


def _may_outweigh_its_mask(node: Node[ops.Attention]) -> bool:
    """Whether a key that is skipped could have a weight after all. That takes a large, finite, added mask."""
    if _is_short(node.inputs[1].shape[-2]) or 0 < abs(node.op.soft_cap) < _SAFE_SCORE:
        return False
    added = [mask.data for mask in node.inputs[3:] if mask.dtype != bool]
    return any(data is None or ((abs(data) > _SAFE_SCORE) & np.isfinite(data)).any() for data in added)


def _widened_for_large_scores(builder: Builder, node: Node[ops.Attention], start: View, stop: View) -> list[View]:
    """Widen a head's range to all keys, unless |q · k| ≤ depth × max(|q|) × max(|k|) shows its scores are safe."""
    queries, keys = map(builder.view, node.inputs[:2])
    shape = (2, *start.shape)  # both ends in one kernel
    largest_query, largest_key = (
        Load(builder.reduce("maximum", abs(Load(x)), x.shape, [-2, -1]).take(x.rank - 1, 0)) for x in (queries, keys)
    )
    is_unsafe = largest_query * largest_key > _safe_product(node.op, has_masks=True) / queries.shape[-1]
    widest = select(is_unsafe, 0, Load(start)), select(is_unsafe, keys.shape[-2], Load(stop))
    ends = builder.compute(shape, select(position(shape, 0) < 1, *widest))
    return [ends.take(0, 0), ends.take(0, 1)]
