"""Compares arrays within a tolerance."""

from __future__ import annotations

import numpy as np

from ..checking.differences import float_allowance, mismatch
from ..graph import Array
from ..tolerance import EXACT, Tolerance

__all__ = ["EXACT", "Tolerance", "assert_matches"]


def assert_matches(actual: Array, expected: Array, tolerance: Tolerance = EXACT, what: str = "the result") -> None:
    """Raise AssertionError, naming the first wrong element, unless the arrays agree within the tolerance."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(
            f"{what} is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
        )
    allowed: Array | float = tolerance.steps if expected.dtype.kind in "iu" else 0
    if expected.dtype.kind not in "biu":
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        actual, expected = actual.astype(wide), expected.astype(wide)
        allowed = float_allowance(np.where(np.isfinite(expected), np.abs(expected), 0), tolerance)
    if problem := mismatch(actual, expected, allowed):
        raise AssertionError(f"{what} is not {tolerance}: {problem}")
