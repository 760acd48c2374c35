"""Keeps weights that are not finite away from a convolution's padding, since zero times one of them is NaN."""

from __future__ import annotations

import numpy as np

from delegate.lowering import Builder, Conv, DepthwiseConv, Expr, Load, View, map_views, select

from .contractions import Redo, window_view


def tap_weights(conv: Conv | DepthwiseConv, weights: View) -> Expr:
    """Weights of the shape of a `window_view`, as zeros wherever they meet the padding and might be infinite."""
    return select(_inside(conv, weights.shape), Load(weights), 0) if conv.must_skip_padding else Load(weights)


def emit_redo(builder: Builder, conv: Conv, padded: View) -> None:
    """To follow the convolution of the `padded` image. A run that has such weights takes the sums again, slowly."""
    is_wild = (~(abs(Load(conv.weights)) < np.inf)).cast(np.int32)
    trouble = builder.reshape(builder.reduce("maximum", is_wild, conv.weights.shape, range(4)), ())
    extents = conv.groups, conv.output.shape[3] // conv.groups

    def by_group(view: View) -> View:
        return view.split_axis(3, *extents)

    # [N, rows, columns, group, output channel, window's rows, window's columns, input channel]
    seen = window_view(padded, conv.windows).split_axis(3, conv.groups, conv.weights.shape[3]).move_axis(4, -1)
    seen = seen.insert_axis(4, extents[1])
    inside = _inside(conv, (*conv.output.shape, *conv.weights.shape[1:3]))
    inside = map_views(inside, lambda view: by_group(view).insert_axis(7, seen.shape[7]))
    body = select(inside, Load(seen) * Load(conv.weights.split_axis(0, *extents).broadcast_to(seen.shape)), 0)
    output, value = by_group(conv.output), map_views(conv.value, by_group)
    builder.emit(Redo(output=output, value=value, kind="sum", extents=seen.shape[5:], body=body, trouble=trouble))


def _inside(conv: Conv | DepthwiseConv, shape: tuple[int, ...]) -> Expr:
    """Whether each tap of a `window_view` lies within the image."""
    rows, columns = (
        View.constant(window.covers(extent)) for window, extent in zip(conv.windows, conv.input.shape[1:3], strict=True)
    )
    rows = rows.insert_axis(1).insert_axis(1).insert_axis(4)
    return Load(rows.broadcast_to(shape)) & Load(columns.insert_axis(1).insert_axis(1).broadcast_to(shape))
