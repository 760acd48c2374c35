"""How a model's output compares with the reference's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...checking.differences import describe, differing, is_within, relative_error
from ...graph import Array


@dataclass(frozen=True)
class Comparison:
    """`error` and `allowed` are relative, in the L2 norm. `mismatch` is None if the tensor passes."""

    error: float
    allowed: float
    """Infinite where the verdict is left to the nodes."""
    mismatch: str | None


def compare(actual: Array, expected: Array, allowed: float, quantized: bool) -> Comparison:
    error = relative_error(actual, expected)
    if allowed == np.inf or is_within(actual, expected, allowed, quantized):
        return Comparison(error, allowed, None)
    if actual.shape != expected.shape:
        return Comparison(error, allowed, f"its shape is {list(actual.shape)} and not {list(expected.shape)}")
    if expected.dtype.kind in "SUO":
        return Comparison(error, allowed, "its text differs")
    return Comparison(error, allowed, describe(actual, expected, differing(actual, expected)))
