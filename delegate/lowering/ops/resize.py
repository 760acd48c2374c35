"""Resampling of images.

A pass that picks whole rows has long vectors however few the channels are. So when enlarging, the slower pass that
picks columns goes first, while there are still few rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...graph import Node, ops
from ...graph.ops.resize import Resize
from ...sizes import example, limits
from ..builder import Builder, constant, load_along, lowers, position
from ..expr import Expr, Load, call, maximum, minimum
from ..fixed_point import rounding_shift_right
from ..view import View

_HEIGHT, _WIDTH = 1, 2
_SPARSE_STEP = 4  # with columns further apart, a pass over whole rows would mostly compute pixels that nothing reads
_FIXED_BITS = 10  # the fractional bits of sample positions in an image of signed integers
_EXACT_BITS = 14  # if both weights together have at most this many bits, a uint8 interpolation is exact in float32


class _Samples(NamedTuple):
    """Along one axis: tables of the pixels on either side of each sample, and of the weight of the second."""

    before: View
    after: View
    weight: View


@lowers(ops.ResizeNearestNeighbor)
def resize_nearest_neighbor(builder: Builder, node: Node[ops.ResizeNearestNeighbor]) -> None:
    op, image = node.op, builder.view(node.inputs[0])
    batch, height, width, channels = image.shape
    rows, columns = _nearest(builder, op, height, op.size[0]), _nearest(builder, op, width, op.size[1])
    if _repeats(op, rows, height) and _repeats(op, columns, width):
        repeated = image.insert_axis(3, columns.size // width).insert_axis(2, rows.size // height)
        builder.bind(node.output, repeated)
    elif example(rows.size - height) > 0:
        wide = builder.compute((batch, height, columns.size, channels), _pick(builder, image, {_WIDTH: columns}))
        builder.define(node.output, _pick(builder, wide, {_HEIGHT: rows}))
    else:
        builder.define(node.output, _pick(builder, image, {_HEIGHT: rows, _WIDTH: columns}))


def _scaled_positions(op: Resize, extent: int, size: int) -> Expr:
    """The sample positions in the input, computed in float32 like the reference's."""
    old, new = (constant(span, np.float32) for span in op.spans(extent, size))
    return (position((size,), 0).cast(np.float32) + 0.5 * op.half_pixel_centers) * (old / new)


def _nearest(builder: Builder, op: ops.ResizeNearestNeighbor, extent: int, size: int) -> View:
    places = _scaled_positions(op, extent, size).cast(np.float64) + 0.5 * op.align_corners
    return builder.table((size,), minimum(places, extent - 1).cast(np.int32))


def _repeats(op: Resize, indices: View, extent: int) -> bool:
    if indices.is_constant:
        times = indices.size // extent
        return times > 0 and np.array_equal(indices.array(), np.arange(extent).repeat(times))
    is_exact = not op.align_corners and indices.size < 2**22  # a step that is a power of two is then exact
    return is_exact and any(limits(indices.size - 2**power * extent) == (0, 0) for power in range(8))


@lowers(ops.ResizeBilinear)
def resize_bilinear(builder: Builder, node: Node[ops.ResizeBilinear]) -> None:
    image = builder.view(node.inputs[0])
    if image.dtype.kind != "f" and (image.shape[1:3] in ((1, 1), node.output.shape[1:3])):
        builder.bind(node.output, image.broadcast_to(node.output.shape))
        return
    samples = {axis: _samples(builder, node.op, image, axis) for axis in (_HEIGHT, _WIDTH)}
    bits = {axis: _fractional_bits(weight, image) for axis, (_, _, weight) in samples.items()}
    total_bits = sum(bits.values())
    if image.dtype.kind == "f" and image.shape[_HEIGHT] * image.shape[_WIDTH] == 1:
        value = _of_one_pixel(builder, image, samples)
    elif image.dtype.kind == "f":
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


def _samples(builder: Builder, op: ops.ResizeBilinear, image: View, axis: int) -> _Samples:
    extent, size = image.shape[axis], op.size[axis - 1]
    if image.dtype.kind == "i":
        old, new = op.spans(extent, size)
        step = (old * 2**_FIXED_BITS + new // 2) // new
        fixed = position((size,), 0).cast(np.int64) * step + step // 2 * op.half_pixel_centers
        places = fixed.cast(np.float64) / 2**_FIXED_BITS
    else:
        places = _scaled_positions(op, extent, size)
    places -= 0.5 * op.half_pixel_centers
    before, after = (minimum(maximum(call(rounded, places), 0), extent - 1) for rounded in ("floor", "ceil"))
    return _Samples(
        *(builder.table((size,), x) for x in (before.cast(np.int32), after.cast(np.int32), places - before))
    )


def _fractional_bits(weights: View, image: View) -> int:
    """The fractional bits that the weights need, or a number above _EXACT_BITS if they need more."""
    if not weights.is_constant:
        return _FIXED_BITS if image.dtype.kind == "i" else _EXACT_BITS + 1
    values = weights.array()
    return next((bits for bits in range(_EXACT_BITS + 1) if not (values * 2**bits % 1).any()), _EXACT_BITS + 1)


def _of_one_pixel(builder: Builder, image: View, samples: dict[int, _Samples]) -> Expr:
    """Resize a one-pixel image. An infinite pixel gives NaN, as in TFLite, unless all four weights are positive.

    x + x * t does that in one step: t is 0 where a weight is not positive, and otherwise too small to change a finite
    x.
    """
    down, across = load_along(samples[_HEIGHT].weight, 0, 3), load_along(samples[_WIDTH].weight, 0, 2)
    are_positive = (down > 0) & (down < 1) & (across > 0) & (across < 1)
    shape = samples[_HEIGHT].weight.size, samples[_WIDTH].weight.size, 1
    tiny = builder.table(shape, are_positive.cast(np.float32) * 2.0**-30)
    return call("multiply_add", Load(image), Load(tiny), Load(image))


def _separably(
    builder: Builder, image: View, samples: dict[int, _Samples], bits: dict[int, int], dtype: DTypeLike
) -> Expr:
    """Interpolate along one axis and then the other, with each axis's weights scaled by 2^bits."""

    def blend(axis: int, at: Callable[[View], Expr]) -> Expr:
        before, after, weight = samples[axis]
        a, b = at(before).cast(dtype), at(after).cast(dtype)
        first, second = (
            load_along(builder.table(weight.shape, (share * 2 ** bits[axis]).cast(dtype)), axis, 4)
            for share in (1 - Load(weight), Load(weight))
        )
        if a.dtype.kind == "f":
            return call("multiply_add", a, first, b * second)
        return (a << bits[axis]) + (b - a) * second

    def along(axis: int, view: View, fixed: dict[int, View]) -> Expr:
        return blend(axis, lambda indices: _pick(builder, view, {**fixed, axis: indices}))

    grows = example(samples[_HEIGHT].weight.size - image.shape[_HEIGHT]) >= 0
    if not grows and example(image.shape[_WIDTH] - _SPARSE_STEP * samples[_WIDTH].weight.size) > 0:
        return blend(_WIDTH, lambda columns: along(_HEIGHT, image, {_WIDTH: columns}))
    if grows and image.shape[3] == 1:  # the columns of a plane are picked by vectors that run along its rows
        image = builder.dense(image)
    early, late = (_WIDTH, _HEIGHT) if grows else (_HEIGHT, _WIDTH)
    return along(late, builder.compute(_resized(image, early, samples[early].before), along(early, image, {})), {})


def _in_reference_order(builder: Builder, image: View, samples: dict[int, _Samples]) -> Expr:
    """Interpolate with the reference's order of operations. Each step rounds, so nothing can be factored out."""
    rows, columns = samples[_HEIGHT], samples[_WIDTH]
    right, lower = load_along(columns.weight, 0, 2), load_along(rows.weight, _HEIGHT, 4)
    terms = []
    for column, column_weight in ((columns.before, 1 - right), (columns.after, right)):
        wide = builder.compute(_resized(image, _WIDTH, column), _pick(builder, image, {_WIDTH: column}))
        # stored for each channel, so that a row is one long vector
        across = Load(builder.table(wide.shape[2:], column_weight))
        for row, row_weight in ((rows.before, 1 - lower), (rows.after, lower)):
            terms.append(_pick(builder, wide, {_HEIGHT: row}).cast(np.float32) * row_weight * across)
    return sum(terms[1:], terms[0])


def _resized(image: View, axis: int, indices: View) -> list[int]:
    return [*image.shape[:axis], indices.size, *image.shape[axis + 1 :]]


def _pick(builder: Builder, image: View, indices: dict[int, View]) -> Expr:
    """The image at these indices along some of its axes."""
    offsets = [
        load_along(builder.table(picked.shape, Load(picked) * image.strides[axis]), axis, 4)
        for axis, picked in indices.items()
    ]
    for axis in indices:
        image = image.slice(axis, 0, 1)
    return Load(image, sum(offsets[1:], offsets[0]))
