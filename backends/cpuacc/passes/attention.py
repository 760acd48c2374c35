"""Lays out the operands of attention as its kernels want them. Keys and values are left where they lie."""

from __future__ import annotations

import math
from collections.abc import Callable

from delegate.lowering import Accumulator, Attention, Builder, Expr, Load, Reduce, View, map_views, select
from delegate.lowering.builder import spread
from delegate.lowering.expr import call
from delegate.lowering.passes import recast
from delegate.sizes import example, is_open

from ..codegen.vector import FLOAT32, INT16, INT32
from ..kernels.attention import MOST_ROWS, AttentionInParts, RedoneRows, RoundedAttention
from ..kernels.attention.rounded import LEAST_STEP, ROUNDER, WORD_NORM

DenseAlong = Callable[[View, int], View]
"""Gives a view whose stride along an axis is 1, if need be of a copy that other layers share."""

_SHORTEST_PART = 64  # keys; also a whole number of vectors on any target
_ENOUGH_TASKS = 6
_LEAST_ROUNDED_ROWS = 128  # with fewer, rounding the keys and the values costs what it saves


def emit_attention(builder: Builder, attention: Attention, dense_along: DenseAlong, may_round: bool) -> None:
    *batch, rows, width = attention.output.shape
    # Where the keys are as many as the queries, few rows are so little work that they need no kernel of their own.
    if not (is_open(rows) and rows == attention.keys.shape[-2] and rows != 1) and rows <= MOST_ROWS:
        _emit_in_parts(builder, attention, dense_along)
        builder.emit(recast(attention, RedoneRows, quick_results=attention.output))
        return
    output = View.empty((*batch, width, rows), FLOAT32).move_axis(-1, -2)

    def along_rows(mask: View) -> View:
        return dense_along(mask, -2) if mask.shape and mask.strides[-2] else mask

    laid_out = attention.map_expressions(lambda expr: map_views(expr, along_rows))
    laid_out = laid_out.replace(output=output, queries=dense_along(attention.queries, -2))
    builder.emit(_rounded(builder, laid_out) if may_round and _rounding_pays(attention) else laid_out)
    builder.store(attention.output, Load(output))


def _rounding_pays(attention: Attention) -> bool:
    """All keys are rounded, so it does not for a cache, most of whose keys may be hidden."""
    rows, (length, depth) = example(attention.queries.shape[-2]), map(example, attention.keys.shape[-2:])
    return rows >= _LEAST_ROUNDED_ROWS and length <= 4 * rows and depth % 2 == 0


def _rounded(builder: Builder, attention: Attention) -> RoundedAttention:
    fields = {}
    for name, view in ("key", attention.keys), ("value", attention.values):
        *batch, length, width = shape = (*view.without_repeats().shape[:-2], *view.shape[-2:])
        x = Load(view.restride(shape, view.strides))
        norms = call("sqrt", Load(builder.reduce("sum", x * x, shape, [-1])))
        steps = builder.compute((*batch, length, 1), norms * (1 / WORD_NORM) + LEAST_STEP)
        words = builder.compute(shape, (x / Load(steps.broadcast_to(shape)) + ROUNDER).bitcast(INT32).cast(INT16))
        if name == "value":
            words, by_key = View.empty((*batch, width, length + 1), INT16).slice(-1, 0, length), words
            builder.store(words, Load(by_key.move_axis(-1, -2)))
            words = words.move_axis(-1, -2)
        fields[f"{name}_words"] = words.broadcast_to(view.shape)
        fields[f"{name}_steps"] = steps.broadcast_to((*view.shape[:-1], 1))
    return recast(attention, RoundedAttention, **fields)


def _emit_in_parts(builder: Builder, attention: Attention, dense_along: DenseAlong) -> None:
    keys, values = (x if 1 in x.strides[-2:] else dense_along(x, -1) for x in (attention.keys, attention.values))
    *rows, width = attention.output.shape
    length = _part_length(keys)
    shape = (*rows, -(-keys.shape[-2] // length))
    parts = View.empty((*shape, width + 2), FLOAT32)
    laid_out = attention.replace(output=parts, queries=dense_along(attention.queries, -1), keys=keys, values=values)
    builder.emit(recast(laid_out, AttentionInParts, part_length=length))

    tops, totals = (Load(parts.take(parts.rank - 1, width + column)) for column in range(2))
    shares = builder.compute(shape, call("exp", tops - Load(builder.reduce("maximum", tops, shape, [-1]))))
    total: Expr = Load(builder.reduce("sum", totals * Load(shares), shape, [-1]))
    if attention.zero_hidden_rows:
        total = select(call("equal", total, 0), 1, total)
    body = Load(parts.slice(-1, 0, width).move_axis(-1, -2)) * Load(shares.insert_axis(-2, width))
    value = spread(Accumulator(FLOAT32) / total, attention.output.shape)
    builder.emit(Reduce(output=attention.output, value=value, kind="sum", extents=shape[-1:], body=body))


def _part_length(keys: View) -> int:
    """How many keys a task takes.

    Where the heads lie side by side in each row, few, so that those rows stay in the cache from one head to the next.
    Otherwise as many as leave enough tasks for the threads.
    """
    *batch, length, depth = map(example, keys.shape)
    if keys.strides[-1] == 1 and example(keys.strides[-2]) > depth:
        return _SHORTEST_PART
    parts = -(-_ENOUGH_TASKS // math.prod(batch))
    return -(-length // (parts * _SHORTEST_PART)) * _SHORTEST_PART
