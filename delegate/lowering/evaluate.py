"""Evaluates expressions in NumPy. This defines each function's meaning, and computes tables while compiling."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import ExecutionError
from ..graph import Array
from .composites import expand
from .expr import Accumulator, Call, Constant, Expr, Load, Require, walk
from .view import Storage, View


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _leading_zeros(x: Array) -> Any:
    bits = x.astype(f"u{x.itemsize}")
    return sum((bits >> bits.dtype.type(shift) == 0).astype(np.int32) for shift in range(8 * x.itemsize))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "abs", "floor", "ceil", "sqrt")},
    **{name: getattr(np, name) for name in ("equal", "not_equal", "less", "less_equal")},
    **{name: getattr(np, name) for name in ("exp", "log", "tanh", "sin", "cos")},
    "divide": _divide,
    "power": np.float_power,  # np.power takes a square root for an exponent of 0.5, which differs at -inf
    "remainder": np.fmod,
    "negate": np.negative,
    "minimum": lambda a, b: np.where(a < b, a, b),
    "maximum": lambda a, b: np.where(a > b, a, b),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "leading_zeros": _leading_zeros,
    "select": np.where,
    "cast": lambda x: x,
    "truncate": np.trunc,
    "round_even": np.rint,
    "multiply_add": lambda a, b, c: a * b + c,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "atan2": np.arctan2,
}


def evaluate(root: Expr, memory: Mapping[Storage, Array] | None = None, accumulator: Array | None = None) -> Array:
    """The expression's value at every position. `memory` holds the bytes of the storage that is not constant."""
    root = expand(root)
    values: dict[Expr, Array] = {}
    with np.errstate(all="ignore"):
        for expr in walk(root):
            args = [values[arg] for arg in expr.args]
            match expr:
                case Constant():
                    value = expr.value
                case Accumulator():
                    value = accumulator
                case Load(view=view):
                    value = _load(view, None if view.is_constant else (memory or {})[view.storage], *args)
                case Require():
                    if not args[0].all():
                        raise ExecutionError(expr.message)
                    value = args[1]
                case Call(function="bitcast"):
                    value = args[0].view(expr.dtype)
                case Call():
                    value = _FUNCTIONS[expr.function](*args)
            values[expr] = np.asarray(value).astype(expr.dtype, copy=False)
    return values[root]


def _load(view: View, memory: Array | None, offset: Array | None = None) -> Any:
    if offset is None:
        return view.array(memory)
    elements = View(view.storage, view.dtype, (view.storage.nbytes // view.dtype.itemsize,), (1,)).array(memory)
    grids = np.indices(view.shape, sparse=True)
    return elements[sum((grid * step for grid, step in zip(grids, view.strides, strict=True)), offset + view.offset)]
