"""What counts as the same result."""

from __future__ import annotations

import numpy as np

from ..backend.tolerance import EXACT, Tolerance
from ..graph import Array

__all__ = ["EXACT", "Tolerance", "assert_matches"]


def assert_matches(actual: Array, expected: Array, tolerance: Tolerance = EXACT, what: str = "the result") -> None:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(
            f"{what} is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
        )
    if expected.dtype.kind in "iu" and tolerance.steps:
        np.testing.assert_allclose(actual.astype(np.int64), expected.astype(np.int64), 0, tolerance.steps, err_msg=what)
        return
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, what)
        return
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    absolute = float(tolerance.absolute + tolerance.of_largest * largest)
    np.testing.assert_allclose(actual, expected, tolerance.relative, absolute, err_msg=what)
