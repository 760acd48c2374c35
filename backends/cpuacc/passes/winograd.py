"""Chooses the convolutions that take Winograd's method, and writes each as two transforms around a product."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from delegate.graph import Array
from delegate.graph.ops import Window
from delegate.lowering import Accumulator, Builder, Conv, Primitive, View, map_views, transform
from delegate.lowering.builder import constant, position
from delegate.lowering.passes import recast
from delegate.lowering.primitives import Contraction
from delegate.lowering.windows import window_view
from delegate.sizes import example, is_open

from ..codegen.instructions import Dot, choose_dot
from ..codegen.vector import FLOAT32, INT16, INT32, UINT8
from ..kernels.product import Product
from ..kernels.winograd import LARGEST_INTEGER_SUM, GuardedTransform, Transform, transformed_weights
from ..target import Target

_LEAST_CHANNELS, _LEAST_OUTPUTS = 16, 12  # with fewer, the transforms cost more than they save
_MOST_PRODUCTS = 0.6  # of the plain ones, counting those of tiles that reach past the image
_FEW_TILES, _MANY_TILES = 4, 36
_WEIGHT_BYTES_PER_TILE = 300_000  # with few tiles, more would take longer to read than they save, and too much memory
# A dot product of bytes is twice as fast as one of int16, which leaves less to gain. From 24 channels on, one
# thread gains a little, but two lose more.
_LEAST_CHANNELS_BESIDE_BYTES, _WEIGHT_BYTES_PER_TILE_BESIDE_BYTES = 64, 200_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Winograd(Conv):
    """Its input has its padding."""

    size: int
    dot: Dot
    transformed: View


def winograd_size(conv: Contraction, target: Target) -> int:
    """The side of the output tiles with which Winograd's method pays, or 0."""
    if not isinstance(conv, Conv) or not conv.weights.is_constant or conv.groups > 1:
        return 0
    # The batch does not count, so that an item's result does not depend on how many there are.
    (_, rows, columns, outputs), channels = map(example, conv.output.shape), conv.input.shape[3]
    is_plain = all((window.size, window.stride, window.dilation) == (3, 1, 1) for window in conv.windows)
    if not is_plain or channels < _LEAST_CHANNELS or outputs < _LEAST_OUTPUTS:
        return 0
    is_float, most_per_tile = conv.weights.dtype == FLOAT32, _WEIGHT_BYTES_PER_TILE
    if not is_float and choose_dot(target, UINT8, INT32).input != INT16:
        if not target.is_recent_zen or channels < _LEAST_CHANNELS_BESIDE_BYTES:
            return 0
        most_per_tile = _WEIGHT_BYTES_PER_TILE_BESIDE_BYTES

    def products(size: int) -> float:
        tiles, places = math.ceil(rows / size) * math.ceil(columns / size), (size + 2) ** 2
        nbytes = places * channels * outputs * (4 if is_float else 2)
        fits = tiles >= _MANY_TILES or (tiles >= _FEW_TILES and nbytes <= tiles * most_per_tile)
        return tiles * places / (9 * rows * columns) if fits else 1

    size = min((4, 2) if is_float else (4,), key=products)
    return size if products(size) <= _MOST_PRODUCTS and (is_float or _suits_integers(conv)) else 0


def _suits_integers(conv: Conv) -> bool:
    """Whether the transformed operands fit int16, and the sums can be told from their multiples."""
    if conv.input.dtype.itemsize > 1:
        return False
    weights = _centered(conv)
    limits = np.iinfo(conv.input.dtype)
    above, below = (np.maximum(sign * weights, 0).sum((1, 2, 3)) for sign in (1, -1))
    largest = np.maximum(above * limits.max - below * limits.min, below * limits.max - above * limits.min).max()
    fits = abs(weights).max() <= 128 or abs(transformed_weights(weights, 4)).max() < 2**15
    return bool(largest <= LARGEST_INTEGER_SUM and fits)


def _centered(conv: Conv) -> Array:
    weights = conv.weights.array()
    return weights if weights.dtype == FLOAT32 else weights.astype(np.int16) - conv.weight_zero_point


def as_winograd(conv: Conv, size: int, dot: Dot) -> Winograd:
    weights, value = _centered(conv), conv.value
    if dot.accumulator == INT32:
        sums = constant((weights.sum((1, 2, 3), np.int64) * -conv.input_zero_point).astype(np.int32))
        sums = map_views(sums, lambda view: view.broadcast_to(conv.output.shape))
        value = transform(value, lambda expr: expr + sums if isinstance(expr, Accumulator) else expr)
    else:  # the guard reads them with the outputs side by side
        conv = conv.replace(weights=View.constant(np.moveaxis(weights, 0, -1)).move_axis(-1, 0))
    transformed = View.constant(transformed_weights(weights, size), dot.weight)
    return recast(conv, Winograd, value=value, size=size, dot=dot, transformed=transformed)


def tile_counts(conv: Winograd) -> tuple[int, ...]:
    """Items, and rows and columns of tiles."""
    items, rows, columns, _ = conv.output.shape
    return items, -(-rows // conv.size), -(-columns // conv.size)


def bytes_per_tile(conv: Winograd) -> int:
    """The bytes of one tile in the transformed input and in the sums."""
    return (conv.size + 2) ** 2 * (conv.input.shape[3] * conv.dot.input.itemsize + conv.output.shape[3] * 4)


def expand(conv: Winograd, part: Callable[[View], View]) -> tuple[list[Primitive], list[Primitive]]:
    """The primitives that run once beforehand, and then the input transform, the product and the output transform.

    `part` cuts a view [items, rows of tiles, columns of tiles, ...] to the tiles that the three take.
    """
    size, counts, builder = conv.size, tile_counts(conv), Builder()
    builder.node_names = conv.nodes
    last_row, last_column = (_last_places(builder, conv, axis) for axis in (1, 2))
    ends: dict[str, Any] = {"last_row": last_row and part(last_row), "last_column": last_column and part(last_column)}
    windows = [Window(size + 2, size, outputs=count) for count in counts[1:]]
    tiles = part(window_view(conv.input, windows).move_axis(3, -1))

    def by_tile(view: View) -> View:
        item, row, column, channel = view.strides
        strides = item, size * row, size * column, row, column, channel
        return part(view.restride((*counts, size, size, view.shape[3]), strides))

    with builder.nested() as primitives:
        x = builder.accumulate(Transform, tiles.shape, conv.dot.input, input=tiles, **ends)
        weights = conv.transformed.broadcast_to((*tiles.shape[:3], *conv.transformed.shape))
        macs = example(conv.macs * math.prod(tiles.shape[:3])) // example(math.prod(counts))
        shape = (*tiles.shape[:-1], conv.output.shape[3])
        fields = {"input": x, "weights": weights, "dot": conv.dot, "useful_macs": macs}
        sums = builder.accumulate(Product, shape, conv.dot.accumulator, **fields)
        outward = Transform(output=by_tile(conv.output), value=map_views(conv.value, by_tile), input=sums, **ends)
        if conv.dot.accumulator == FLOAT32:
            outward = recast(outward, GuardedTransform, tiles=tiles, weights=conv.weights.move_axis(0, -1))
        builder.emit(outward)
    return builder.primitives, primitives


def _last_places(builder: Builder, conv: Winograd, axis: int) -> View | None:
    counts, extent = tile_counts(conv), conv.output.shape[axis]
    if not is_open(extent % conv.size) and extent % conv.size == 0:
        return None
    places = builder.table((counts[axis],), extent - 1 - position((counts[axis],), 0) * conv.size)
    return places.split_axis(0, counts[axis], *[1] * (2 - axis)).broadcast_to(counts)
