"""The formula steps that compute in float32, as for `int(0.7 * length)`. A float is held as its bits, in an int32.

Each raises ArithmeticError unless its result is finite and in range. Unary steps ignore their second operand.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _real(bits: int) -> np.float32:
    return np.int32(bits).view(np.float32)


def _giving_a_float(function: Callable[[int, int], Any]) -> Callable[[int, int], int]:
    def apply(a: int, b: int) -> int:
        with np.errstate(all="ignore"):
            result = np.float32(function(a, b))
        if not np.isfinite(result):
            raise ArithmeticError("a size is computed from a float that is not finite")
        return int(result.view(np.int32))

    return apply


def _truncated(bits: int, _: int) -> int:
    if not abs(_real(bits)) < 2**31:
        raise ArithmeticError("a float is too large for a size")
    return int(_real(bits))


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "to float": _giving_a_float(lambda a, _: np.int64(a).astype(np.float32)),
    "to integer": _truncated,
    "float <": lambda a, b: int(_real(a) < _real(b)),
    "float +": _giving_a_float(lambda a, b: _real(a) + _real(b)),
    "float *": _giving_a_float(lambda a, b: _real(a) * _real(b)),
    "float /": _giving_a_float(lambda a, b: _real(a) / _real(b)),
    "floor": _giving_a_float(lambda a, _: np.floor(_real(a))),
    "round": _giving_a_float(lambda a, _: np.rint(_real(a))),
    "sqrt": _giving_a_float(lambda a, _: np.sqrt(_real(a))),
}
