"""The windows of a convolution, as views and as plain sums."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph.ops import Window
from ..sizes import example
from .expr import Expr, Load, map_views, select
from .primitives import Conv, DepthwiseConv, Reduce
from .view import View

_LEAST_ROW = 16


def window_view(image: View, windows: Sequence[Window]) -> View:
    """View a padded image as [N, rows, columns, C, window's rows, window's columns]."""
    (rows, columns), (item, row, column, channel) = windows, image.strides
    return image.restride(
        (image.shape[0], rows.outputs, columns.outputs, image.shape[3], rows.size, columns.size),
        (item, row * rows.stride, column * columns.stride, channel, row * rows.dilation, column * columns.dilation),
    )


def suits_planes(image: View, windows: Sequence[Window]) -> bool:
    """Whether an image [N, ..., C] is stored channels-first, with rows long enough to fill vectors."""
    is_planar = example(image.strides[-2]) == 1 < example(image.shape[-1]) and example(image.strides[-1]) > 1
    return is_planar and windows[-1].stride <= 2 and example(windows[-1].outputs) >= _LEAST_ROW


def taps_inside(conv: Conv | DepthwiseConv, shape: tuple[int, ...]) -> Expr:
    """Whether each tap of a `window_view` lies within the image."""
    rows, columns = (
        View.constant(window.covers(extent)) for window, extent in zip(conv.windows, conv.input.shape[1:3], strict=True)
    )
    rows = rows.insert_axis(1).insert_axis(1).insert_axis(4)
    return Load(rows.broadcast_to(shape)) & Load(columns.insert_axis(1).insert_axis(1).broadcast_to(shape))


def sum_without_padding(conv: Conv | DepthwiseConv, padded: View) -> Reduce:
    """A float convolution as a sum that skips the padding, so that `padded` may hold any values there."""
    weights = conv.weights if isinstance(conv, Conv) else conv.weights.move_axis(2, 0).insert_axis(3)
    groups = padded.shape[3] // weights.shape[3]
    extents = groups, weights.shape[0] // groups

    def by_group(view: View) -> View:
        return view.split_axis(3, *extents)

    # [N, rows, columns, group, output channel, window's rows, window's columns, input channel]
    seen = window_view(padded, conv.windows).split_axis(3, groups, weights.shape[3]).move_axis(4, -1)
    seen = seen.insert_axis(4, extents[1])
    inside = taps_inside(conv, (*conv.output.shape, *weights.shape[1:3]))
    inside = map_views(inside, lambda view: by_group(view).insert_axis(7, seen.shape[7]))
    body = select(inside, Load(seen) * Load(weights.split_axis(0, *extents).broadcast_to(seen.shape)), 0)
    output, value = by_group(conv.output), map_views(conv.value, by_group)
    return Reduce(output=output, value=value, kind="sum", extents=seen.shape[5:], body=body)
