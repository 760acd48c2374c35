"""Lays out the operands of attention as its kernels want them. Keys and values are left where they lie."""

from __future__ import annotations

from collections.abc import Callable

from delegate.lowering import Attention, Builder, Load, View, map_views

from ..kernels.attention import has_many_rows


def emit_attention(builder: Builder, attention: Attention, dense_along: Callable[[View, int], View]) -> None:
    """`dense_along` gives a view whose stride along an axis is 1, if need be of a copy that other layers share."""
    if not has_many_rows(attention):
        keys, values = (x if 1 in x.strides[-2:] else dense_along(x, -1) for x in (attention.keys, attention.values))
        builder.emit(attention.replace(queries=dense_along(attention.queries, -1), keys=keys, values=values))
        return
    *batch, rows, width = attention.output.shape
    output = View.empty((*batch, width, rows), attention.output.dtype).move_axis(-1, -2)
    score = map_views(attention.score, lambda view: dense_along(view, -2) if view.shape and view.strides[-2] else view)
    builder.emit(attention.replace(output=output, queries=dense_along(attention.queries, -2), score=score))
    builder.store(attention.output, Load(output))
