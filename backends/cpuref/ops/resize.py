"""Resampling of images."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, ops

from ..quantization import round_away, rounding_shift_right
from ..table import reference


@reference(ops.ResizeNearestNeighbor)
def resize_nearest_neighbor(node: Node[ops.ResizeNearestNeighbor], x: Array) -> Array:
    op = node.op
    for axis, size in enumerate(op.size, 1):
        places = (np.arange(size, dtype=np.float32) + 0.5 * op.half_pixel_centers) * op.step(x.shape[axis], size)
        x = x.take((round_away(places) if op.align_corners else places).astype(int), axis, mode="clip")
    return x


@reference(ops.ResizeBilinear)
def resize_bilinear(node: Node[ops.ResizeBilinear], x: Array) -> Array:
    """Signed integers use weights with 10 fractional bits. uint8 uses float32, so the terms' order matters."""
    fixed = x.dtype.kind == "i"
    rows, columns = (_neighbors(node.op, x.shape[axis], node.output.shape[axis], fixed) for axis in (1, 2))
    terms = (
        x[:, row][:, :, column] * row_weight[:, None, None] * column_weight[:, None]
        for column, column_weight in columns
        for row, row_weight in rows
    )
    total = np.asarray(sum(terms))
    if fixed:
        return rounding_shift_right(total, 20).astype(x.dtype)
    return np.asarray(total + 0.5 if x.dtype == np.uint8 else total, x.dtype)


def _neighbors(op: ops.ResizeBilinear, extent: int, size: int, fixed: bool) -> list[tuple[Array, Array]]:
    """The pixels before and after each sample, with their weights."""
    one = 1024 if fixed else 1
    if fixed:
        old, new = op.spans(extent, size)
        step = (one * old + new // 2) // new
        places: Array = np.arange(size) * step + (step // 2 - one // 2) * op.half_pixel_centers
    else:
        shift = 0.5 * op.half_pixel_centers
        places = (np.arange(size, dtype=np.float32) + shift) * op.step(extent, size) - shift
    before, after = (np.clip(rounded(places / one), 0, extent - 1) for rounded in (np.floor, np.ceil))
    weight = places - one * before.astype(places.dtype)
    return [(before.astype(int), one - weight), (after.astype(int), weight)]
