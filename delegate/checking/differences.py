"""Measures and describes how an array differs from the reference's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..graph import Array, Tensor
from ..tolerance import Tolerance
from .tolerances import is_inexact

_FLUSHED = 1e-37  # a device may flush subnormal numbers
_CLAMPED = float(np.finfo(np.float32).max)  # TFLite clamps infinity to this, so it must not scale a tolerance


def widened(array: Array) -> Array:
    """Convert to a type that is wide enough to subtract in."""
    if array.dtype.kind in "biu":
        return array.astype(np.int32 if array.itemsize < 4 else np.float64)
    return array if array.itemsize >= 4 else array.astype(np.float32)


def differing(actual: Array, expected: Array) -> Array:
    """A mask of the elements that differ. Two NaNs count as equal."""
    return np.asarray((actual != expected) & ~((actual != actual) & (expected != expected)))


def finite_magnitudes(array: Array) -> Array:
    """Absolute values, with 0 for NaN, infinity and the largest float32."""
    magnitudes = np.abs(widened(array))
    return np.where(magnitudes < _CLAMPED, magnitudes, 0)


def allowance(expected: Array, tensor: Tensor, tolerance: Tolerance) -> Array:
    """How far each element may be off."""
    if not is_inexact(tensor):
        return np.array(tolerance.steps if tensor.quantization else 0)
    return np.asarray(float_allowance(finite_magnitudes(expected), tolerance) + _FLUSHED)


def float_allowance(magnitudes: Array, tolerance: Tolerance) -> Array:
    """How far floats of these magnitudes may be off."""
    return np.asarray(
        tolerance.relative * magnitudes + (tolerance.of_largest * magnitudes.max(initial=0) + tolerance.absolute)
    )


def distances(actual: Array, expected: Array) -> Array:
    """The absolute difference of each pair of elements. It is not finite where only one of the two is finite."""
    with np.errstate(all="ignore"):
        apart = np.abs(widened(actual) - widened(expected))
    # Integers past 2^53 may differ by less than a double can show.
    return np.where(differing(actual, expected), np.maximum(apart, 1) if actual.dtype.kind in "iu" else apart, 0)


def deviation(actual: Array, expected: Array, tensor: Tensor) -> Array:
    """Four measures: the largest error, their total, the error in gain, and the count of wrong NaNs and infinities.

    Any fault raises at least one of them, whether it affects one element or all, or is a slight scaling hidden in
    noise.
    """
    apart = distances(actual, expected)
    is_finite = np.isfinite(apart) & np.isfinite(widened(expected))
    right, found = (widened(x)[is_finite].astype(np.result_type(widened(x), np.float64)) for x in (expected, actual))
    zero = tensor.quantization.zero_points[0] if tensor.quantization else 0
    gain = abs(np.vdot(right - zero, found - right))
    errors = apart[is_finite]
    return np.array([errors.max(initial=0), errors.sum(dtype=np.float64), gain, (~np.isfinite(apart)).sum()], float)


def relative_error(actual: Array, expected: Array) -> float:
    """The relative error in the L2 norm. It is infinite if shapes, strings, infinities or NaNs differ."""
    if actual.shape != expected.shape or expected.dtype.kind in "SUO":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    apart = distances(actual, expected).astype(np.float64)
    if not apart.any():
        return 0.0
    magnitudes = np.abs(widened(expected)).astype(np.float64)
    with np.errstate(all="ignore"):
        error = np.linalg.norm(apart) / np.linalg.norm(magnitudes[np.isfinite(magnitudes)])
    return max(float(error), np.finfo(float).tiny.item()) if np.isfinite(error) else np.inf


def is_within(actual: Array, expected: Array, relative: float, quantized: bool) -> bool:
    """Whether the relative error is at most `relative`. Unless that is 0, quantised values may also be off by one."""
    if relative_error(actual, expected) <= relative:
        return True
    return bool(relative and quantized and actual.shape == expected.shape and distances(actual, expected).max() <= 1)


def mismatch(actual: Array, expected: Array, allowed: Array | float = 0) -> str | None:
    """Describe the elements that are further apart than `allowed`, or return None if there are none."""
    wrong = np.asarray(~(distances(actual, expected) <= allowed))
    if not wrong.any():
        return None
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    where = f"at {list(map(int, first))} it is {actual[first]!s} and not {expected[first]!s}"
    return f"{wrong.sum()} of {wrong.size} elements differ; {where}"


@dataclass(frozen=True)
class Comparison:
    """How a model's output compares with the reference's. `error` and `allowed` are relative, in the L2 norm."""

    error: float
    allowed: float
    """Infinite if only the nodes are checked, and not the outputs."""
    mismatch: str | None
    """None if the output passes."""


def compare(actual: Array, expected: Array, allowed: float, quantized: bool) -> Comparison:
    """Compare one output with the reference's, allowing the relative error `allowed`."""
    error = relative_error(actual, expected)
    if allowed == np.inf or is_within(actual, expected, allowed, quantized):
        return Comparison(error, allowed, None)
    if actual.shape != expected.shape:
        return Comparison(error, allowed, f"its shape is {list(actual.shape)} and not {list(expected.shape)}")
    return Comparison(
        error, allowed, "its text differs" if expected.dtype.kind in "SUO" else mismatch(actual, expected)
    )
