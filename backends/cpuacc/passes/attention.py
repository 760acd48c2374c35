"""Lays out the operands of attention as its kernels want them. Keys and values are left where they lie."""

from __future__ import annotations

import math
from collections.abc import Callable

from delegate.lowering import Accumulator, Attention, Builder, Expr, Load, Reduce, View, map_views, select
from delegate.lowering.builder import spread
from delegate.lowering.expr import call
from delegate.lowering.passes import recast
from delegate.lowering.primitives import Reduction
from delegate.sizes import example, is_open

from ..codegen.vector import FLOAT32
from ..kernels.attention import MOST_ROWS, AttentionInParts, RedoneRows, RoundedAttention, Words
from ..kernels.product.rows import row_length

DenseAlong = Callable[[View, int], View]
"""Returns a view with stride 1 along an axis. If that takes a copy, other layers share it."""

_SHORTEST_PART = 64  # keys; also a whole number of vectors on any target
_ENOUGH_TASKS = 6
_LEAST_ROUNDED_ROWS = 32  # with fewer, rounding the keys and the values costs what it saves


def emit_attention(builder: Builder, attention: Attention, dense_along: DenseAlong, may_round: bool) -> None:
    rows = attention.output.shape[-2]
    # Where the keys are as many as the queries, few rows are so little work that they need no kernel of their own.
    if not (is_open(rows) and rows == attention.keys.shape[-2] and rows != 1) and rows <= MOST_ROWS:
        _emit_in_parts(builder, attention, dense_along)
        builder.emit(recast(attention, RedoneRows, quick_results=attention.output))
        return

    def along_rows(mask: View) -> View:
        return dense_along(mask, -2) if mask.shape and mask.strides[-2] else mask

    laid_out = attention.map_expressions(lambda expr: map_views(expr, along_rows))
    builder.emit(_rounded(builder, laid_out) if may_round and _rounding_pays(attention) else laid_out)


def _rounding_pays(attention: Attention) -> bool:
    """Whether enough queries share each key."""
    *batch, rows, depth = map(example, attention.queries.shape)
    heads = math.prod(map(example, _own_batch(attention)))
    return rows * math.prod(batch) >= _LEAST_ROUNDED_ROWS * heads and depth % 2 == 0


def _own_batch(attention: Attention) -> list[int]:
    """The batch extents, with 1 where the keys and the values are shared."""
    axes = zip(attention.keys.shape[:-2], attention.keys.strides, attention.values.strides, strict=False)
    return [extent if of_keys or of_values else 1 for extent, of_keys, of_values in axes]


def _rounded(builder: Builder, attention: Attention) -> RoundedAttention:
    batch, shape = _own_batch(attention), attention.start.shape
    keys, values = (x.restride((*batch, *x.shape[-2:]), x.strides) for x in (attention.keys, attention.values))

    def bound(kind: Reduction, of_rows: View) -> View:
        """Reduce a bound over all the rows that share the keys."""
        once = of_rows.without_repeats()
        shared = [axis for axis, extent in enumerate((*batch, 1)) if extent == 1 and once.shape[axis] != 1]
        return (builder.reduce(kind, Load(once), once.shape, shared) if shared else once).broadcast_to((*batch, 1))

    words = Words.of(keys, values, bound("minimum", attention.start), bound("maximum", attention.stop))
    builder.emit(words)
    sizes = words.parts.key_sizes
    views = {**words.parts._asdict(), "largest_key": builder.reduce("maximum", Load(sizes), sizes.shape, [-2])}
    fields = {name: view.broadcast_to((*shape[:-1], *view.shape[-2:])) for name, view in views.items()}
    return recast(attention, RoundedAttention, **fields)


def _emit_in_parts(builder: Builder, attention: Attention, dense_along: DenseAlong) -> None:
    keys, values = (x if 1 in x.strides[-2:] else dense_along(x, -1) for x in (attention.keys, attention.values))
    *rows, width = attention.output.shape
    length = _part_length(keys)
    shape = (*rows, -(-keys.shape[-2] // length))
    parts = View.empty((*shape, row_length(width + 2, FLOAT32)), FLOAT32).slice(-1, 0, width + 2)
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

    Where the heads lie side by side in each row, a task takes them all, and so few keys.
    Otherwise as many as leave enough tasks for the threads.
    """
    *batch, length, depth = map(example, keys.shape)
    if keys.strides[-1] == 1 and example(keys.strides[-2]) > depth:
        return _SHORTEST_PART
    parts = -(-_ENOUGH_TASKS // math.prod(batch))
    return -(-length // (parts * _SHORTEST_PART)) * _SHORTEST_PART
