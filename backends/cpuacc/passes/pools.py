"""Pools an image without making a padded copy: the interior is read directly, and the edges through index tables."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from delegate.graph import Array
from delegate.graph.ops import Window
from delegate.lowering import Expr, Load, Pool, Reduce, View, map_views, select
from delegate.lowering.passes import recast
from delegate.lowering.primitives import identity
from delegate.lowering.windows import window_view
from delegate.sizes import is_open

_LEAST_CHANNELS = 16  # the kernel vectorises over channels


def suits_parts(pool: Pool) -> bool:
    """Whether `in_parts` is faster than pooling a padded copy."""
    if is_open(*pool.input.shape, *pool.input.strides, *pool.output.shape) or pool.input.shape[3] < _LEAST_CHANNELS:
        return False
    rows, columns = map(_inside, pool.windows, pool.input.shape[1:3])
    pixels = pool.output.shape[1] * pool.output.shape[2]
    return pixels / 2 < len(rows) * len(columns) < pixels


def in_parts(pool: Pool) -> Iterator[Reduce]:
    """Split the pool into a reduction for the interior and one for each edge."""
    (rows, columns), (_, height, width, _) = map(_inside, pool.windows, pool.input.shape[1:3]), pool.output.shape
    beside = itertools.product([rows], [range(columns.start), columns, range(columns.stop, width)])
    for part in (range(rows.start), range(width)), *beside, (range(rows.stop, height), range(width)):
        if all(part):
            yield _part(pool, *part, is_inside=part == (rows, columns))


def _inside(window: Window, extent: int) -> range:
    (places,) = np.nonzero(window.covers(extent).all(1))
    return range(places[0], places[-1] + 1) if places.size else range(0)


def _part(pool: Pool, rows: range, columns: range, is_inside: bool) -> Reduce:
    def cut(view: View) -> View:
        return view.slice(1, rows.start, len(rows)).slice(2, columns.start, len(columns))

    image, dtype = pool.input, pool.accumulator_type
    corner = -sum(window.before * stride for window, stride in zip(pool.windows, image.strides[1:3], strict=True))
    seen = window_view(image.restride(image.shape, image.strides, corner), pool.windows)
    body: Expr = Load(cut(seen)).cast(dtype)
    if not is_inside:

        def by_tap(table: Array, axis: int) -> Expr:
            whole = View.constant(np.expand_dims(table, (0, 2 - axis, 3, 5 - axis))).broadcast_to(seen.shape)
            return Load(cut(whole))

        down, across = (by_tap(_moves_into_image(pool, axis), axis) for axis in range(2))
        is_real = by_tap(pool.windows[0].covers(image.shape[1]), 0) & by_tap(pool.windows[1].covers(image.shape[2]), 1)
        body = Load(cut(seen), down + across).cast(dtype)
        body = body if pool.kind in ("minimum", "maximum") else select(is_real, body, identity(pool.kind, dtype))
    value = map_views(pool.value, cut)
    return recast(pool, Reduce, output=cut(pool.output), value=value, extents=seen.shape[4:], body=body)


def _moves_into_image(pool: Pool, axis: int) -> Array:
    """A table [output, tap] of offsets that move a tap in the padding to a real tap of the same window, or 0.

    Reading that tap twice does not change a minimum or a maximum. A window with no real tap occurs only in sums, which
    mask it out, so it may read any pixel.
    """
    window, extent = pool.windows[axis], pool.input.shape[1 + axis]
    starts, taps = np.arange(window.outputs) * window.stride - window.before, np.arange(window.size) * window.dilation
    is_real = window.covers(extent)
    substitutes = (starts + taps[is_real.argmax(1)]).clip(0, extent - 1)
    moves = np.where(is_real, 0, (substitutes - starts)[:, None] - taps)
    return (moves * pool.input.strides[1 + axis]).astype(np.int32)
