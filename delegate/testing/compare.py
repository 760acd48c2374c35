"""What counts as the same result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..graph import Array


@dataclass(frozen=True)
class Tolerance:
    """For floats only: integers are always exact, and NaN and infinity must be in the same places.

    An element may be off by `relative` times its own size, plus `of_largest` times the size of the largest finite
    one, which is how errors behave in a sum that cancels, plus `absolute`.
    """

    relative: float = 0.0
    of_largest: float = 0.0
    absolute: float = 0.0


EXACT = Tolerance()


def assert_matches(actual: Array, expected: Array, tolerance: Tolerance = EXACT, what: str = "the result") -> None:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(
            f"{what} is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
        )
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, what)
        return
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    absolute = float(tolerance.absolute + tolerance.of_largest * largest)
    np.testing.assert_allclose(actual, expected, tolerance.relative, absolute, err_msg=what)
