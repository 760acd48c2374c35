"""NumPy element types, including those that ml_dtypes adds.

ml_dtypes is slow to import, so it is imported only when one of its types is needed. It may also be missing, or too old
to have the type.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import UnsupportedError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_ADDED_TYPES = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "int4", "int2")


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """`numpy.dtype`, with the names that ml_dtypes adds, such as bfloat16 and int4."""
    with contextlib.suppress(TypeError):
        return np.dtype(dtype)
    with contextlib.suppress(ImportError):
        import ml_dtypes  # noqa: F401
    try:
        return np.dtype(dtype)
    except TypeError:
        if dtype in _ADDED_TYPES:
            raise UnsupportedError(f"{dtype} needs the package ml_dtypes, 0.5 or later") from None
        raise


def integer_range(dtype: DTypeLike) -> tuple[int, int]:
    """The least and the greatest value of an integer type, int4 included."""
    dtype = as_dtype(dtype)
    if dtype.kind in "iu":
        limits: Any = np.iinfo(dtype)
    else:
        import ml_dtypes

        limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def float_limits(dtype: np.dtype[Any]) -> np.finfo[Any]:
    """`numpy.finfo`, for bfloat16 and the float8 types too."""
    if issubclass(dtype.type, np.inexact):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
