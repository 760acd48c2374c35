"""What the cases of the ops that only move elements share. Their results are exact."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import ArrayLike

from ..model import Kind, Model, ModelTensor

WIDTHS = {
    "8bit": ("int8", "uint8"),
    "16bit": ("int16",),
    "32bit": ("float32", "int32"),
    "64bit": ("int64",),
}
"""The types for which most such ops have a kernel. One case serves all those of one width."""
COMMON = {width: dtypes for width, dtypes in WIDTHS.items() if width != "16bit"}


def kinds(dtypes: tuple[str, ...]) -> list[Kind]:
    """A Kind for each type. Integers cover their whole range, so that a lost byte is noticed."""
    return [Kind.quantized(dtype, None) if _is_wide_integer(dtype) else Kind.of(dtype) for dtype in dtypes]


def in_turn(model: Model, *values: ArrayLike, dtype: str = "int32") -> ModelTensor:
    """An input that cycles through `values`, one for each run."""
    turns = itertools.cycle(values)
    return model.input(np.shape(values[0]), Kind.of(dtype), lambda _: next(turns))


def _is_wide_integer(dtype: str) -> bool:
    return np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize > 2
