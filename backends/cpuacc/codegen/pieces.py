"""Functions of float32 from tables that fit in registers. With AVX-512, a lookup is one quick instruction."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from delegate.graph import Array

from .memory import picked
from .vector import FLOAT32, INT32, Value, join

PIECES = 32


def by_register(function: Callable[..., Value], *operands: Value) -> Value:
    """Apply an instruction that takes whole registers to vectors of any length."""
    lanes, width = operands[0].lanes, operands[0].code.target.lanes
    parts = zip(*(x.padded(lanes + -lanes % width).parts(width) for x in operands), strict=True)
    return join([function(*each) for each in parts]).part(0, lanes)


def looked_up(table: Array, index: Value) -> Value:
    """Look up a table of 16 or 32 entries, by the lowest bits of the index."""
    code = index.code
    first, *second = (code.vector(half, FLOAT32) for half in table.reshape(-1, 16).tolist())
    return by_register(lambda part: picked(first, part, *second), index.bitcast(INT32))


def times_power_of_two(x: Value, exponent: Value) -> Value:
    """x 2^floor(exponent)."""

    def scaled(a: Value, b: Value) -> Value:
        return x.code.call("llvm.x86.avx512.mask.scalef.ps.512", FLOAT32, 16, a, b, a.like(0), "i16 -1", "i32 4")

    return by_register(scaled, x, exponent)


def rough_reciprocal(x: Value) -> Value:
    """1 / x, accurate to 14 bits."""
    name = "llvm.x86.avx512.rcp14.ps.512"
    return by_register(lambda part: x.code.call(name, FLOAT32, 16, part, part.like(0), "i16 -1"), x)


def fit(function: Callable[[float], float], width: float, degree: int) -> Array:
    """[power, n]: polynomials in t for function(n width + t), with the highest power first.

    Each is exact at t = 0, and meets the function at the Chebyshev points of its piece. The first piece begins at 0,
    and the last is the function's limit.
    """
    middles, exact = np.arange(PIECES)[:, None] * width, np.vectorize(function, otypes=[float])
    points = np.cos((np.arange(degree) + 0.5) * np.pi / degree) + 1e-3  # none may be the middle itself
    t = np.where(middles == 0, (points + 1) / 2, points) * width / 2
    slopes = (exact(middles + t) - exact(middles)) / t
    rising = np.hstack([exact(middles), np.linalg.solve(t[..., None] ** np.arange(degree), slopes[..., None])[..., 0]])
    rising[-1] = function(np.inf), *[0] * degree
    return rising.T[::-1]
