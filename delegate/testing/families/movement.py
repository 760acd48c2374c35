"""What the cases of the ops that only move elements share. Their results are exact."""

from __future__ import annotations

import numpy as np

from ..model import Kind

WIDTHS = {
    "8bit": ("int8", "uint8"),
    "16bit": ("int16",),
    "32bit": ("float32", "int32"),
    "64bit": ("int64",),
}
"""The types for which every such op has a kernel in every host. One case serves all those of one width."""


def kinds(dtypes: tuple[str, ...]) -> list[Kind]:
    """Integers fill their whole range, so that a byte that is lost shows."""
    return [Kind.quantized(dtype, None) if _is_wide_integer(dtype) else Kind.of(dtype) for dtype in dtypes]


def _is_wide_integer(dtype: str) -> bool:
    return np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize > 2
