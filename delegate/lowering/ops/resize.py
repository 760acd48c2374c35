"""Resampling of images.

A pass that picks whole rows has long vectors however few the channels are. So the columns are picked first, while
there are few rows, unless the image shrinks.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...graph import Array, Node, ops
from ..builder import Builder, along, constant, lowers, table_length
from ..expr import Expr, Load, call
from ..fixed_point import rounding_shift_right
from ..view import View

_HEIGHT, _WIDTH = 1, 2
_FIXED_BITS = 10  # of the positions of samples in an image of signed integers
_EXACT_BITS = 14  # with so few in both weights together, float32 holds every step of a uint8 interpolation exactly


class _Samples(NamedTuple):
    """Along one axis: the pixels on either side of each sample, and the weight of the second."""

    before: Array
    after: Array
    weight: Array


@lowers(ops.ResizeNearestNeighbor)
def resize_nearest_neighbor(builder: Builder, node: Node[ops.ResizeNearestNeighbor]) -> None:
    op, image = node.op, builder.view(node.inputs[0])
    batch, height, width, channels = image.shape
    rows, columns = _nearest(op, height, op.size[0]), _nearest(op, width, op.size[1])
    if _repeats(rows, height) and _repeats(columns, width):
        repeated = image.insert_axis(3, len(columns) // width).insert_axis(2, len(rows) // height)
        builder.bind(node.output, repeated)
    elif len(rows) > height:
        wide = builder.compute((batch, height, len(columns), channels), _pick(image, {_WIDTH: columns}))
        builder.define(node.output, _pick(wide, {_HEIGHT: rows}))
    else:
        builder.define(node.output, _pick(image, {_HEIGHT: rows, _WIDTH: columns}))


def _nearest(op: ops.ResizeNearestNeighbor, extent: int, size: int) -> Array:
    places = (np.arange(table_length(size), dtype=np.float32) + 0.5 * op.half_pixel_centers) * op.step(extent, size)
    return np.asarray(np.minimum(places.astype(np.float64) + 0.5 * op.align_corners, extent - 1), np.int32)


def _repeats(indices: Array, extent: int) -> bool:
    return len(indices) >= extent and np.array_equal(indices, np.arange(extent).repeat(len(indices) // extent))


@lowers(ops.ResizeBilinear)
def resize_bilinear(builder: Builder, node: Node[ops.ResizeBilinear]) -> None:
    image = builder.view(node.inputs[0])
    if image.dtype.kind != "f" and (image.shape[1:3] in ((1, 1), node.output.shape[1:3])):
        builder.bind(node.output, image.broadcast_to(node.output.shape))
        return
    samples = {axis: _samples(node.op, image, axis) for axis in (_HEIGHT, _WIDTH)}
    bits = {axis: _fractional_bits(weight) for axis, (_, _, weight) in samples.items()}
    total_bits = sum(bits.values())
    if image.dtype.kind == "f":
        value = _separably(builder, image, samples, dict.fromkeys(samples, 0), np.float32)
    elif image.dtype.kind == "u" and total_bits > _EXACT_BITS:
        value = _in_reference_order(builder, image, samples) + 0.5
    else:
        dtype = np.int32 if 8 * image.dtype.itemsize + total_bits < 32 else np.int64
        value = _separably(builder, image, samples, bits, dtype)
        if total_bits and image.dtype.kind == "u":
            value = (value + (1 << (total_bits - 1))) >> total_bits
        elif total_bits:
            value = rounding_shift_right(value, total_bits)
    builder.define(node.output, value.cast(image.dtype))


def _samples(op: ops.ResizeBilinear, image: View, axis: int) -> _Samples:
    extent, size = image.shape[axis], op.size[axis - 1]
    shift = 0.5 * op.half_pixel_centers
    if image.dtype.kind == "i":
        old, new = op.spans(extent, size)
        step = ((old << _FIXED_BITS) + new // 2) // new
        places = (np.arange(table_length(size)) * step + step // 2 * op.half_pixel_centers) / 2**_FIXED_BITS - shift
    else:
        places = (np.arange(table_length(size), dtype=np.float32) + shift) * op.step(extent, size) - shift
    before, after = (np.clip(rounded(places), 0, extent - 1) for rounded in (np.floor, np.ceil))
    return _Samples(before.astype(np.int32), after.astype(np.int32), places - before)


def _fractional_bits(weights: Array) -> int:
    """How many the weights need, or some number that is too great for exact arithmetic."""
    return next((bits for bits in range(_EXACT_BITS + 1) if not (weights * 2**bits % 1).any()), _EXACT_BITS + 1)


def _separably(
    builder: Builder, image: View, samples: dict[int, _Samples], bits: dict[int, int], dtype: DTypeLike
) -> Expr:
    """One axis after the other, with the weights of each raised by its `bits`."""

    def blend(view: View, axis: int) -> Expr:
        before, after, weight = samples[axis]
        a, b = (_pick(view, {axis: indices}).cast(dtype) for indices in (before, after))
        first, second = (along(share * 2 ** bits[axis], axis, 4, dtype) for share in (1 - weight, weight))
        if a.dtype.kind == "f":
            return call("multiply_add", a, first, b * second)
        return (a << bits[axis]) + (b - a) * second

    early, late = (_WIDTH, _HEIGHT) if len(samples[_HEIGHT].weight) >= image.shape[_HEIGHT] else (_HEIGHT, _WIDTH)
    return blend(builder.compute(_resized(image, early, samples[early].before), blend(image, early)), late)


def _in_reference_order(builder: Builder, image: View, samples: dict[int, _Samples]) -> Expr:
    """Each product and sum rounds, so nothing can be factored out."""
    rows, columns = samples[_HEIGHT], samples[_WIDTH]
    terms = []
    for column, column_weight in ((columns.before, 1 - columns.weight), (columns.after, columns.weight)):
        wide = builder.compute(_resized(image, _WIDTH, column), _pick(image, {_WIDTH: column}))
        across = constant(np.broadcast_to(column_weight[:, np.newaxis], wide.shape[2:]))  # keeps a row one long vector
        for row, row_weight in ((rows.before, 1 - rows.weight), (rows.after, rows.weight)):
            terms.append(_pick(wide, {_HEIGHT: row}).cast(np.float32) * along(row_weight, _HEIGHT, 4) * across)
    return sum(terms[1:], terms[0])


def _resized(image: View, axis: int, indices: Array) -> list[int]:
    return [*image.shape[:axis], len(indices), *image.shape[axis + 1 :]]


def _pick(image: View, indices: dict[int, Array]) -> Expr:
    """The image at these indices along some of its axes."""
    offsets = [along(picked * image.strides[axis], axis, 4, np.int32) for axis, picked in indices.items()]
    for axis in indices:
        image = image.slice(axis, 0, 1)
    return Load(image, sum(offsets[1:], offsets[0]))
