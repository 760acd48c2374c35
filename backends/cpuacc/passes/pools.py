"""Writes a pool over an image that has no room for padding: its inside as it lies, and its edges tap by tap."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from delegate.graph import Array
from delegate.graph.ops import Window
from delegate.lowering import Expr, Load, Pool, Reduce, View, map_views, select
from delegate.lowering.primitives import identity
from delegate.lowering.windows import window_view
from delegate.sizes import is_open

_LEAST_CHANNELS = 16  # vectors run along them


def suits_parts(pool: Pool) -> bool:
    """Whether that beats padding a copy."""
    if is_open(*pool.input.shape, *pool.input.strides, *pool.output.shape) or pool.input.shape[3] < _LEAST_CHANNELS:
        return False
    rows, columns = map(_inside, pool.windows, pool.input.shape[1:3])
    pixels = pool.output.shape[1] * pool.output.shape[2]
    return pixels / 2 < len(rows) * len(columns) < pixels


def in_parts(pool: Pool) -> Iterator[Reduce]:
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
        down, across = _corrections(pool, 0)[:, rows], _corrections(pool, 1)[:, :, columns]
        moves, is_real = (
            Load(View.constant(x).broadcast_to(cut(seen).shape)) for x in (down + across, (down | across) == 0)
        )
        body = Load(cut(seen), moves).cast(dtype)
        body = body if pool.kind in ("minimum", "maximum") else select(is_real, body, identity(pool.kind, dtype))
    value = map_views(pool.value, cut)
    return pool.as_a(Reduce, output=cut(pool.output), value=value, extents=seen.shape[4:], body=body)


def _corrections(pool: Pool, axis: int) -> Array:
    """The elements from each tap to the nearest pixel of the image, with the axes of a `window_view`."""
    window = pool.windows[axis]
    places = (
        np.add.outer(np.arange(window.outputs) * window.stride, np.arange(window.size) * window.dilation)
        - window.before
    )
    moves = (places.clip(0, pool.input.shape[1 + axis] - 1) - places) * pool.input.strides[1 + axis]
    return np.expand_dims(moves, (0, 2 - axis, 3, 5 - axis)).astype(np.int32)
