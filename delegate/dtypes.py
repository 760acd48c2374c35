"""Element types, with those that ml_dtypes adds. It takes a second to import, so that waits until one comes up."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """`numpy.dtype`, with the names that ml_dtypes adds, such as bfloat16 and int4."""
    try:
        return np.dtype(dtype)
    except TypeError:
        import ml_dtypes  # noqa: F401

        return np.dtype(dtype)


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
