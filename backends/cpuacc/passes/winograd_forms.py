"""Chooses the convolutions that take Winograd's method, and the form that it has along each axis."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from delegate.graph import Array
from delegate.lowering import Conv
from delegate.lowering.primitives import Contraction
from delegate.sizes import example

from ..codegen.instructions import FLOAT16_BITS, choose_dot
from ..codegen.vector import FLOAT32, INT16, INT32, UINT8
from ..kernels.guard import most_reach
from ..kernels.winograd import LARGEST_INTEGER_SUM, transformed_weights
from ..target import Target

_LEAST_CHANNELS, _LEAST_OUTPUTS = 16, 12  # with fewer, the transforms cost more than they save
_MOST_PRODUCTS = 0.6  # as a share of the plain products, counting tiles that reach past the image
_LEAST_CHANNELS_ALONG_ONE_AXIS, _MOST_PRODUCTS_ALONG_ONE_AXIS = 48, 0.7  # which saves less, and has less to transform
_MOST_TAPS = 49  # the guard would overstate the error of a larger window, and seldom keep its sums
_FEW_TILES, _MANY_TILES = 4, 36
_WEIGHT_BYTES_PER_TILE = 300_000  # with few tiles, more would take longer to read than they save, and too much memory
# A dot product of bytes is twice as fast as one of int16, which leaves less to gain.
_LEAST_CHANNELS_BESIDE_BYTES, _WEIGHT_BYTES_PER_TILE_BESIDE_BYTES = 32, 200_000


class Form(NamedTuple):
    """Winograd's form along one axis. With dilation d, each of the d phases has its own tiles."""

    outputs: int
    taps: int
    groups: int = 1
    """A longer window is cut into so many groups of taps, whose products are added up."""

    @property
    def places(self) -> int:
        return self.outputs + self.taps - 1


Forms = tuple[Form, ...]
_ONE_TAP, _THREE_TAPS, _SMALL_THREE_TAPS, _FIVE_TAPS = Form(1, 1), Form(4, 3), Form(2, 3), Form(2, 5)


def winograd_forms(conv: Contraction, target: Target) -> Forms:
    """The forms for rows and for columns, or () if Winograd's method would not be faster."""
    if not isinstance(conv, Conv) or not conv.weights.is_constant or conv.groups > 1:
        return ()
    if conv.weights.dtype == FLOAT16_BITS:  # `float16.py` has found that faster
        return ()
    # Ignore the batch size, so that an item's result does not depend on it.
    (_, *extents, outputs), channels = map(example, conv.output.shape), conv.input.shape[3]
    if any(window.stride != 1 for window in conv.windows) or channels < _LEAST_CHANNELS or outputs < _LEAST_OUTPUTS:
        return ()
    is_float, most_per_tile = conv.weights.dtype == FLOAT32, _WEIGHT_BYTES_PER_TILE
    if not is_float and choose_dot(target, UINT8, INT32).input != INT16:
        if not target.is_recent_zen or channels < _LEAST_CHANNELS_BESIDE_BYTES:
            return ()
        most_per_tile = _WEIGHT_BYTES_PER_TILE_BESIDE_BYTES

    def products(forms: Forms) -> float:
        axes = zip(extents, forms, conv.windows, strict=True)
        tiles = math.prod(math.ceil(n / form.outputs / window.dilation) * window.dilation for n, form, window in axes)
        places = math.prod(form.places * form.groups for form in forms)
        nbytes = places * channels * outputs * (4 if is_float else 2)
        fits = tiles >= _MANY_TILES or (tiles >= _FEW_TILES and nbytes <= tiles * most_per_tile)
        return tiles * places / math.prod((*conv.weights.shape[1:3], *extents)) if fits else 1

    least_channels, most_products = 0, _MOST_PRODUCTS
    if 1 in conv.weights.shape[1:3]:
        least_channels, most_products = _LEAST_CHANNELS_ALONG_ONE_AXIS, _MOST_PRODUCTS_ALONG_ONE_AXIS
    forms = min(_possible_forms(conv), key=products, default=())
    pays = forms and min(channels, outputs) >= least_channels and products(forms) <= most_products
    return forms if pays and (is_float or _suits_integers(conv)) else ()


def _possible_forms(conv: Conv) -> list[Forms]:
    rows, columns = conv.weights.shape[1:3]
    if conv.weights.dtype != FLOAT32:
        return [(_THREE_TAPS, _THREE_TAPS)] if rows == columns == 3 else []
    if rows == columns == 3:
        return [(_THREE_TAPS, _THREE_TAPS), (_SMALL_THREE_TAPS, _SMALL_THREE_TAPS)]
    if rows * columns > 9 and most_reach(conv.value, 1) < math.inf:
        return []  # so large a window rounds too much for a narrow range of results, such as RELU6 has

    def along(size: int) -> list[Form]:
        longer = (form._replace(groups=-(-size // form.taps)) for form in (_THREE_TAPS, _FIVE_TAPS))
        return list(longer) if size > 1 else [_ONE_TAP]

    return list(itertools.product(along(rows), along(columns))) if rows * columns <= _MOST_TAPS else []


def _suits_integers(conv: Conv) -> bool:
    """Whether the transformed operands fit int16, and the sums can be recovered from their wrapped multiples."""
    if conv.input.dtype.itemsize > 1:
        return False
    weights = centered_weights(conv)
    limits = np.iinfo(conv.input.dtype)
    above, below = (np.maximum(sign * weights, 0).sum((1, 2, 3)) for sign in (1, -1))
    largest = np.maximum(above * limits.max - below * limits.min, below * limits.max - above * limits.min).max()
    fits = abs(weights).max() <= 128 or abs(transformed_weights(np.moveaxis(weights, 0, -1), (6, 6))).max() < 2**15
    return bool(largest <= LARGEST_INTEGER_SUM and fits)


def centered_weights(conv: Conv) -> Array:
    """The weights minus their zero point."""
    weights = conv.weights.array()
    return weights if weights.dtype == FLOAT32 else weights.astype(np.int16) - conv.weight_zero_point
