"""When a tensor counts as different from the reference's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..graph import Array

_FLOAT_TOLERANCE = 1e-4
_WIDEST_TOLERANCE = 0.5


@dataclass(frozen=True)
class Comparison:
    """`error` and `allowed` are relative, in the L2 norm. `mismatch` is None if the tensor passes."""

    error: float
    allowed: float
    mismatch: str | None


def tolerance_beside(rounding_errors: Iterable[float]) -> float:
    """For a tensor behind float arithmetic: four times the largest error that rounding alone was seen to cause."""
    largest = max(filter(np.isfinite, rounding_errors), default=0.0)
    return float(np.clip(4 * largest, _FLOAT_TOLERANCE, _WIDEST_TOLERANCE))


def nudged(array: Array, generator: np.random.Generator) -> Array:
    """Floats moved up or down by one unit in the last place, to show how much a model magnifies rounding."""
    if array.dtype.kind != "f":
        return array
    moved = np.nextafter(array, generator.choice(np.array([-np.inf, np.inf], array.dtype), array.shape))
    return np.where(array == np.rint(array), array, moved)  # whole numbers may be indices or masks


def relative_error(actual: Array, expected: Array) -> float:
    """Infinite where shapes, text, infinities or NaNs differ."""
    if actual.shape != expected.shape or expected.dtype.kind in "SUO":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    differ = _differing(actual, expected)
    if not differ.any():
        return 0.0
    actual, expected = _wide(actual), _wide(expected)
    with np.errstate(all="ignore"):
        error = np.linalg.norm((actual - expected)[differ]) / np.linalg.norm(expected[np.isfinite(expected)])
    # Integers past 2^53 may differ by less than a double can show.
    return max(float(error), np.finfo(float).tiny.item()) if np.isfinite(error) else np.inf


def compare(actual: Array, expected: Array, allowed: float, quantized: bool) -> Comparison:
    """Where any error is allowed, a quantised value may have been rounded the other way."""
    error = relative_error(actual, expected)
    if error <= allowed:
        return Comparison(error, allowed, None)
    if actual.shape != expected.shape:
        return Comparison(error, allowed, f"its shape is {list(actual.shape)} and not {list(expected.shape)}")
    if expected.dtype.kind in "SUO":
        return Comparison(error, allowed, "its text differs")
    differ = _differing(actual, expected)
    with np.errstate(invalid="ignore"):
        distance = np.where(differ, np.abs(_wide(actual) - _wide(expected)), -1)
    if allowed and quantized and distance.max() <= 1:
        return Comparison(error, allowed, None)
    worst = np.unravel_index(distance.argmax(), distance.shape)
    where = f"at {list(map(int, worst))} it is {actual[worst]!s} and not {expected[worst]!s}"
    return Comparison(error, allowed, f"{differ.sum()} of {differ.size} elements differ; {where}")


def _differing(actual: Array, expected: Array) -> Array:
    return np.asarray((actual != expected) & ~((actual != actual) & (expected != expected)))


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
