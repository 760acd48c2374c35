"""Recognises the patterns that lowering produces in expressions."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from delegate.lowering import Call, Constant, Expr, Load

INT16, INT32 = np.dtype(np.int16), np.dtype(np.int32)


def flip(x: Expr) -> Expr:
    """int8 as the uint8 that is 128 more, or the reverse."""
    return (x.bitcast(np.uint8) ^ 0x80).bitcast(np.uint8 if x.dtype == np.int8 else np.int8)


def is_call(expr: Expr, function: str) -> bool:
    return isinstance(expr, Call) and expr.function == function


def is_byte(expr: Expr) -> bool:
    return expr.dtype.itemsize == 1 and expr.dtype.kind != "b"


def is_fixed(load: Load) -> bool:
    """Whether a load reads a constant, at a place that does not depend on the position."""
    view = load.view
    return view.is_constant and not any(
        step and extent != 1 for extent, step in zip(view.shape, view.strides, strict=True)
    )


def is_byte_table(expr: Expr) -> bool:
    """Whether the expression is table[uint8], for a table of 256 bytes."""
    if not (isinstance(expr, Load) and expr.args and is_fixed(expr) and is_byte(expr)):
        return False
    index = expr.args[0]
    whole = expr.view.storage.nbytes - expr.view.offset >= 256
    return whole and is_call(index, "cast") and index.args[0].dtype == np.uint8


def scalar_of(expr: Expr) -> Any:
    """The one value that the expression has everywhere, if that is plain to see; otherwise None."""
    if isinstance(expr, Constant):
        return expr.value
    if isinstance(expr, Load) and not expr.args and is_fixed(expr):
        return expr.view.restride((), ()).array()[()]
    return None


def without_offset(expr: Expr) -> tuple[Expr, int]:
    """An integer expression as something plus a number."""
    if isinstance(expr, Call) and expr.function in ("add", "subtract") and isinstance(expr.args[1], Constant):
        return expr.args[0], int(expr.args[1].value) * (1 if expr.function == "add" else -1)
    return expr, 0


def bound_of(expr: Expr, function: str) -> tuple[Expr, int] | None:
    """(x, bound) if the expression is `function(bound, x)`, as `clamp` writes it."""
    if is_call(expr, function) and isinstance(expr.args[0], Constant) and expr.dtype == INT32:
        return expr.args[1], int(expr.args[0].value)
    return None


def _operand(node: Expr | None, function: str, number: float) -> Expr | None:
    """x, if the node is function(x, number)."""
    fits = node is not None and is_call(node, function) and scalar_of(node.args[1]) == np.float32(number)
    return node.args[0] if node is not None and fits else None


def gelu_of(expr: Expr) -> Expr | None:
    """x, if the expression is the float32 (x * 0.5) * (erf(x * √½) + 1)."""
    if not is_call(expr, "multiply") or expr.dtype != np.float32:
        return None
    x, erf = _operand(expr.args[0], "multiply", 0.5), _operand(expr.args[1], "add", 1)
    return x if erf is not None and is_call(erf, "erf") and _operand(erf.args[0], "multiply", 0.5**0.5) is x else None


def elu_of(expr: Expr) -> Expr | None:
    """x, if the expression is the float32 select(x < 0, (t + t) / (1 - t), x), for t = tanh(x * 0.5)."""
    if not is_call(expr, "select") or expr.dtype != np.float32 or not is_call(expr.args[1], "divide"):
        return None
    condition, quotient, x = expr.args
    above, below = quotient.args
    if not (is_call(above, "add") and is_call(below, "subtract") and scalar_of(below.args[0]) == 1):
        return None
    t = below.args[1]
    is_tangent = is_call(t, "tanh") and _operand(t.args[0], "multiply", 0.5) is x
    return x if is_tangent and above.args == (t, t) and _operand(condition, "less", 0) is x else None


def rsqrt_of(expr: Expr) -> Expr | None:
    """x, if the expression is the float32 1 / sqrt(x)."""
    is_reciprocal = is_call(expr, "divide") and expr.dtype == np.float32 and scalar_of(expr.args[0]) == 1
    return expr.args[1].args[0] if is_reciprocal and is_call(expr.args[1], "sqrt") else None


class Saturation(NamedTuple):
    """clamp(value + offset, low, high), cast from int32 to an 8-bit type that holds it."""

    value: Expr
    offset: int
    low: int
    high: int


def saturation_of(expr: Expr) -> Saturation | None:
    upper = bound_of(expr.args[0], "minimum") if is_call(expr, "cast") and is_byte(expr) else None
    lower = upper and bound_of(upper[0], "maximum")
    if upper is None or lower is None:
        return None
    (value, offset), limits = without_offset(lower[0]), np.iinfo(expr.dtype)
    valid = limits.min <= lower[1] <= upper[1] <= limits.max and abs(offset) < 2**14
    return Saturation(value, offset, lower[1], upper[1]) if valid else None


def bounded_of(expr: Expr) -> tuple[Expr, float, float] | None:
    """(x, low, high) if the expression is minimum(maximum(x, low), high), which is never NaN."""
    if not (is_call(expr, "minimum") and is_call(expr.args[0], "maximum")):
        return None
    low, high = scalar_of(expr.args[0].args[1]), scalar_of(expr.args[1])
    return None if low is None or high is None or not low <= high else (expr.args[0].args[0], float(low), float(high))


def quantization_of(expr: Expr) -> Saturation | None:
    """Recognise QUANTIZE as a Saturation. It clamps its floats before rounding, so saturating changes nothing."""
    if not (is_call(expr, "cast") and is_byte(expr) and is_call(expr.args[0], "add")):
        return None
    steps, zero_point = expr.args[0].args[0], scalar_of(expr.args[0].args[1])
    if not (is_call(steps, "cast") and steps.dtype == INT32 and is_call(steps.args[0], "round_away")):
        return None
    bounded, limits = bounded_of(steps.args[0].args[0]), np.iinfo(expr.dtype)
    if bounded is None or zero_point is None or abs(int(zero_point)) >= 2**14:
        return None
    fits = limits.min <= bounded[1] + zero_point and bounded[2] + zero_point <= limits.max
    return Saturation(steps, int(zero_point), limits.min, limits.max) if fits else None
