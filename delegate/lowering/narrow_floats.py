"""Converts between float32 and float16, bfloat16 or the float8 types, which primitives carry as raw bits."""

from __future__ import annotations

import numpy as np

from ..dtypes import float_limits
from ..graph import DType
from ..graph.ops.elementwise import NARROW_FLOATS
from .builder import lookup
from .expr import Expr, minimum, select
from .view import element_type


def is_narrow_float(dtype: DType) -> bool:
    """Whether `dtype` is one of those types."""
    return dtype.name in NARROW_FLOATS


def widen(bits: Expr, dtype: DType) -> Expr:
    """The float32 that the bits of a narrow float stand for. Any other type is left as it is."""
    if not is_narrow_float(dtype):
        return bits
    if dtype.itemsize == 1:
        return lookup(np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32), bits)
    wide = bits.cast(np.int32)
    if dtype == "bfloat16":
        return (wide << 16).bitcast(np.float32)
    size = wide & 0x7FFF
    subnormal = (size.cast(np.float32) * 2.0**-24).bitcast(np.int32)
    rebiased = (size << 13) + ((127 - 15) << 23)
    magnitude = select(size < 0x0400, subnormal, select(size < 0x7C00, rebiased, rebiased | 0x7F800000))
    return (magnitude | ((wide ^ size) << 16)).bitcast(np.float32)


def narrow(x: Expr, dtype: DType) -> Expr:
    """The bits of the narrow float nearest to a float32 or float64, ties to even. Other types are left as they are."""
    if not is_narrow_float(dtype):
        return x
    source, target = np.finfo(x.dtype), float_limits(dtype)
    special = np.array([float(target.max), np.inf, np.nan, -0.0], np.float32).astype(dtype)
    greatest, overflow, nan, negative_zero = special.view(element_type(dtype)).tolist()
    integer, dropped = np.dtype(f"i{x.dtype.itemsize}"), source.nmant - target.nmant

    bits = x.bitcast(integer)
    size = bits & np.iinfo(integer).max
    infinity = int(np.array(np.inf, x.dtype).view(integer))
    rebiased = minimum(size, infinity) - ((target.minexp - source.minexp) << source.nmant)
    code = (rebiased + ((1 << (dropped - 1)) - 1) + ((rebiased >> dropped) & 1)) >> dropped
    if target.minexp > source.minexp:
        # Adding a number whose last place equals the smallest subnormal makes the hardware do the rounding.
        anchor = np.array(2.0 ** (target.minexp + dropped), x.dtype)
        subnormal = (abs(x) + float(anchor)).bitcast(integer) - int(anchor.view(integer))
        code = select(abs(x) < 2.0**target.minexp, subnormal, code)
    code = select(size > infinity, nan, select(code > greatest, overflow, code))
    negative = bits < 0 if negative_zero else (bits < 0) & (code > 0)
    return select(negative, code | (1 << (8 * dtype.itemsize - 1)), code).cast(element_type(dtype))
