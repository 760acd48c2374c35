"""Rewrites an expression into forms with short vector code. Only GELU and ELU do not stay bit-exact."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from delegate.graph import DType
from delegate.lowering import (
    Accumulator,
    Call,
    Constant,
    Expr,
    Function,
    Load,
    Require,
    View,
    evaluate,
    expand,
    transform,
    walk,
)
from delegate.lowering.builder import constant, lookup
from delegate.lowering.expr import call, clamp

from ..target import Target
from .linear_sums import as_linear_sum
from .quotients import rounded_to_int32, small_to_int32, without_division
from .recognizers import (
    INT32,
    elu_of,
    gelu_of,
    is_byte,
    is_byte_table,
    is_call,
    is_fixed,
    quantization_of,
    rsqrt_of,
    saturation_of,
    scalar_of,
    without_offset,
)

_TABLE_WORTH_NODES = 8


class Narrow(Expr):
    """clamp(x + offset, low, high), from int32 to an 8-bit type."""

    __slots__ = ("high", "low", "offset")

    def __init__(self, x: Expr, offset: int, low: int, high: int, dtype: DType) -> None:
        super().__init__(dtype, x)
        self.offset, self.low, self.high = offset, low, high

    def with_args(self, *args: Expr) -> Expr:
        return Narrow(args[0], self.offset, self.low, self.high, self.dtype)


class Rescale(Expr):
    """The function `rescale`, with one known multiplier and a shift to the right."""

    __slots__ = ("multiplier", "right")

    def __init__(self, x: Expr, multiplier: int, right: int) -> None:
        super().__init__(INT32, x)
        self.multiplier, self.right = multiplier, right

    def with_args(self, *args: Expr) -> Expr:
        return Rescale(args[0], self.multiplier, self.right)


class Lookup(Load):
    """A Load from a table of 256 bytes, whose one argument is the uint8 index."""

    __slots__ = ()

    def __init__(self, view: View, index: Expr) -> None:
        super().__init__(view)
        self.args = (index,)

    def with_args(self, *args: Expr) -> Expr:
        return Lookup(self.view, args[0])


class Upcoming(Load):
    """A prefetch of its address, which need not be valid. It has no value."""

    __slots__ = ()


class Meanwhile(Expr):
    """The value of its first argument. The other arguments are `Upcoming` prefetches."""

    __slots__ = ()

    def with_args(self, *args: Expr) -> Expr:
        return Meanwhile(self.dtype, *args)


def simplify(root: Expr, target: Target) -> Expr:
    root = _collapse_tables(root, fast_tables=target.has_byte_permutes or target.is_arm)
    root = transform(transform(root, lambda expr: _recognize(expr, target)), _rewrite)
    if any(is_call(expr, "round_away") for expr in walk(root)):
        root = transform(root, lambda expr: _quantization(expr, target))
    return expand(root, keep=("logistic", "round_away", "rescale_double"))


def _collapse_tables(root: Expr, fast_tables: bool) -> Expr:
    """Replace each byte-to-byte chain of operations by one table, if it is long or already has a table."""
    order = list(walk(root))
    if sum(map(is_byte, order)) < 2:
        return root
    source: dict[Expr, Expr | None] = {}  # the single node that each depends on; constants are left out
    for expr in order:
        sources = {source[arg] for arg in expr.args if arg in source}
        fixed = not isinstance(expr, Require) and (not isinstance(expr, Load) or (is_fixed(expr)))
        if fixed and len(sources) == 1 and None not in sources:
            source[expr] = sources.pop()
        elif sources or not (fixed and isinstance(expr, Constant | Load | Call)):
            source[expr] = expr if is_byte(expr) else None
    tables: dict[Expr, Any] = {}
    needed = {root}
    for expr in reversed(order):
        byte = source.get(expr)
        if expr in needed and is_byte(expr) and byte is not None and byte is not expr:
            chain = _over_all_bytes(expr, byte)
            steps = [step for step in walk(chain) if step.args]
            if any(isinstance(step, Load) for step in steps) or (fast_tables and len(steps) > _TABLE_WORTH_NODES):
                tables[expr] = np.broadcast_to(evaluate(chain), 256)
                needed.add(byte)
                continue
        if expr in needed:
            needed.update(expr.args)
    done: dict[Expr, Expr] = {}
    for expr in filter(needed.__contains__, order):
        byte = source.get(expr)
        if expr in tables and byte is not None:
            done[expr] = lookup(tables[expr], done[byte].bitcast(np.uint8))
        else:
            done[expr] = expr.with_args(*(done[arg] for arg in expr.args))
    return done[root]


def _over_all_bytes(root: Expr, byte: Expr) -> Expr:
    done = {byte: constant(np.arange(256, dtype=np.uint8).view(byte.dtype))}
    for expr in walk(root):
        if expr not in done:
            args = [done[arg] for arg in expr.args]
            done[expr] = Load(expr.view.restride((), ()), *args) if isinstance(expr, Load) else expr.with_args(*args)
    return done[root]


def _unflipped(expr: Expr) -> Expr | None:
    """x, if the expression is flip(x)."""
    inner = expr.args[0] if is_call(expr, "bitcast") else expr
    if not (is_call(inner, "xor") and inner.dtype == np.uint8 and scalar_of(inner.args[1]) == 0x80):
        return None
    x = inner.args[0]
    x = x.args[0] if is_call(x, "bitcast") else x
    return x if is_byte(x) and x.dtype != expr.dtype else None


def _flip(expr: Call) -> Expr:
    x = _unflipped(expr)
    if isinstance(x, Narrow):
        step = 128 if x.dtype == np.int8 else -128
        return Narrow(x.args[0], x.offset + step, x.low + step, x.high + step, expr.dtype)
    twice = None if x is None else _unflipped(x)
    return expr if twice is None else twice


def _cast(expr: Call) -> Expr:
    (x,) = expr.args
    if expr.dtype == INT32:
        if isinstance(x, Narrow):  # clamping first keeps the sum from wrapping, and lets offsets cancel
            return clamp(x.args[0], x.low - x.offset, x.high - x.offset) + x.offset
        if (stored := _unflipped(x)) is not None:
            return stored.cast(INT32) + (128 if stored.dtype == np.int8 else -128)
    if expr.dtype == np.float16 and (short := _in_float16(x)) is not None:
        return short
    saturation = saturation_of(expr) or quantization_of(expr)
    return expr if saturation is None else Narrow(*saturation, expr.dtype)


def _in_float16(expr: Expr) -> Expr | None:
    """The expression without a detour through float32, if it only clamps a float16 sum."""
    if is_call(expr, "cast") and isinstance(expr.args[0], Accumulator) and expr.args[0].dtype == np.float16:
        return expr.args[0]
    if not isinstance(expr, Call) or expr.function not in ("minimum", "maximum"):
        return None
    bound, inner = expr.args[0], _in_float16(expr.args[1])
    if inner is None or not isinstance(bound, Constant) or abs(bound.value) > np.finfo(np.float16).max:
        return None
    return Call(expr.function, inner.dtype, Constant(bound.value, inner.dtype), inner)


def _sum(expr: Call) -> Expr:
    if expr.dtype != INT32:
        return expr
    inner, outer_offset = without_offset(expr)
    x, offset = without_offset(inner)
    return x + (offset + outer_offset) if offset and outer_offset and abs(offset + outer_offset) < 2**31 else expr


def _rescale(expr: Call) -> Expr:
    x, multiplier, shift = expr.args[0], scalar_of(expr.args[1]), scalar_of(expr.args[2])
    if multiplier is None or shift is None:
        return expr
    if (multiplier, shift) == (2**30, 0) and is_call(x, "shift_left") and scalar_of(x.args[1]):
        return x >> 1  # half of an even number
    return Rescale(x << max(int(shift), 0), int(multiplier), max(-int(shift), 0))


def _rescale_double(expr: Call) -> Expr:
    """Drop the clamp if all scales are under 1/2, since no int32 can then reach its bounds."""
    x, bits = expr.args
    if x.dtype != INT32 or not isinstance(bits, Load) or bits.args or not bits.view.is_constant:
        return expr
    scales = bits.view.without_repeats().array().view(np.float64)
    return small_to_int32(x.cast(np.float64) * bits.bitcast(np.float64)) if (scales < 0.5).all() else expr


_RULES: dict[str, Callable[[Call], Expr]] = {
    "xor": _flip,
    "bitcast": _flip,
    "cast": _cast,
    "add": _sum,
    "subtract": _sum,
    "rescale": _rescale,
    "rescale_double": _rescale_double,
}


def _recognize(expr: Expr, target: Target) -> Expr:
    """Recognise the patterns that `_rewrite` would destroy, so this runs first."""
    if isinstance(expr, Load) and is_byte_table(expr):
        return Lookup(expr.view, expr.args[0].args[0])
    for name, argument_of in ("gelu", gelu_of), ("elu", elu_of), ("rsqrt", rsqrt_of):  # functions of this backend alone
        if (x := argument_of(expr)) is not None:
            return Call(cast(Function, name), x.dtype, x)
    return as_linear_sum(expr, by_bytes=target.is_arm)


def _quantization(expr: Expr, target: Target) -> Expr:
    """Arm rounds halves away from zero in one instruction."""
    if not (is_call(expr, "cast") and expr.dtype == INT32 and is_call(expr.args[0], "round_away")):
        return expr
    (steps,) = expr.args[0].args
    if steps.dtype != np.float32:
        return expr
    steps = without_division(steps) if target.has_fma else steps
    return call("round_away", steps).cast(INT32) if target.is_arm else rounded_to_int32(steps)


def _rewrite(expr: Expr) -> Expr:
    return _RULES[expr.function](expr) if isinstance(expr, Call) and expr.function in _RULES else expr
