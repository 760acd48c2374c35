"""Integers that sort as values do, so that a plain maximum can find the greatest and its index."""

from __future__ import annotations

import numpy as np

from ..graph import Shape
from .builder import position
from .expr import Expr, select


def sort_key(x: Expr) -> Expr:
    """An integer that sorts like `x`. NaN gives the least of its type, and both zeros give 0."""
    if x.dtype.kind != "f":
        return x.cast(np.uint8) if x.dtype.kind == "b" else x
    size = abs(x).bitcast(f"i{x.dtype.itemsize}")
    return select(x >= 0, size, select(x < 0, -size, np.iinfo(size.dtype).min))


def ranked(key: Expr, shape: Shape, axis: int) -> Expr:
    """Pack a key of up to 32 bits with its index, so that one maximum finds the first of the greatest keys."""
    dtype = np.dtype(np.int32 if key.dtype.itemsize <= 2 and shape[axis] <= 2**15 else np.int64)
    return (key.cast(dtype) << _index_bits(dtype.itemsize)) - position(shape, axis).cast(dtype)


def ranked_index(packed: Expr) -> Expr:
    """The index in a result of `ranked`."""
    return (-packed).cast(np.int32) & ((1 << _index_bits(packed.dtype.itemsize)) - 1)


def ranked_key(packed: Expr) -> Expr:
    """The key in a result of `ranked`."""
    return (-(-packed >> _index_bits(packed.dtype.itemsize))).cast(np.int32)


def _index_bits(width: int) -> int:
    return 4 * width - 1
