"""Typed scalar expressions: the body of an elementwise op, and the epilogue of every other primitive.

An expression is a graph of immutable nodes that compare by identity. Operands of one call have the same type;
Python numbers take the type of their fellow operands. Integers wrap around. Each float operation rounds on its
own, so a backend must not fuse a multiplication with an addition unless the function is `multiply_add`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ..graph import DType
from ..sizes import is_open
from .view import View

Function = Literal[
    # On numbers.
    "add",
    "subtract",
    "multiply",
    "divide",  # correctly rounded; integers round towards zero, and must neither divide by 0 nor overflow
    "remainder",  # has the sign of the dividend, with the same conditions on integers
    "negate",
    "abs",
    "minimum",  # a if a < b else b, so a NaN gives b
    "maximum",  # a if a > b else b
    # On integers; the first four on bool too. A shift count lies between 0 and the width less 1.
    "and",
    "or",
    "xor",
    "not",
    "shift_left",
    "shift_right",  # arithmetic for signed types
    "leading_zeros",
    # To bool.
    "equal",
    "not_equal",
    "less",
    "less_equal",
    # On any type.
    "select",  # (condition, if true, if false); both are evaluated
    "cast",  # as in C; a float that the integer type cannot hold gives an arbitrary value
    "bitcast",
    # On floats, exact.
    "floor",
    "ceil",
    "truncate",
    "round_even",
    "sqrt",
    # On floats, to a few units in the last place.
    "multiply_add",
    "exp",
    "log",
    "tanh",
    "erf",
    "sin",
    "cos",
    "atan2",
    "power",
    # Composites, which `expand` writes in terms of the others for backends that have no better way.
    "logistic",
    "round_away",
    "rescale",
    "rescale_double",
]

BOOL = np.dtype(bool)
_PREDICATES = ("equal", "not_equal", "less", "less_equal")


class Expr:
    """A node of an expression. It has a `dtype`, and its operands are `args`."""

    __slots__ = ("args", "dtype")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to our operators

    def __init__(self, dtype: DTypeLike, *args: Expr) -> None:
        self.dtype: DType = np.dtype(dtype)
        self.args = args

    def with_args(self, *args: Expr) -> Expr:
        """The same kind of node, on other operands."""
        return self

    def cast(self, dtype: DTypeLike) -> Expr:
        """The value, converted to another type."""
        return self if self.dtype == dtype else Call("cast", dtype, self)

    def bitcast(self, dtype: DTypeLike) -> Expr:
        """The same bits, read as another type of the same size."""
        assert np.dtype(dtype).itemsize == self.dtype.itemsize
        return self if self.dtype == dtype else Call("bitcast", dtype, self)

    def _is_identity(self, other: Operand, identity: int) -> bool:
        return self.dtype.kind in "iu" and not isinstance(other, Expr) and not is_open(other) and other == identity

    def __add__(self, other: Operand) -> Expr:
        return self if self._is_identity(other, 0) else call("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return self if self._is_identity(other, 0) else call("subtract", self, other)

    def __mul__(self, other: Operand) -> Expr:
        return self if self._is_identity(other, 1) else call("multiply", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return call("divide", self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return self if self._is_identity(other, 0) else call("shift_left", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return self if self._is_identity(other, 0) else call("shift_right", self, other)

    def __and__(self, other: Operand) -> Expr:
        return call("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return call("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return call("xor", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return self + other

    def __rmul__(self, other: Operand) -> Expr:
        return self * other

    def __rsub__(self, other: Operand) -> Expr:
        return call("subtract", other, self)

    def __rtruediv__(self, other: Operand) -> Expr:
        return call("divide", other, self)

    def __rlshift__(self, other: Operand) -> Expr:
        return call("shift_left", other, self)

    def __neg__(self) -> Expr:
        return call("negate", self)

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __invert__(self) -> Expr:
        return call("not", self)

    def __lt__(self, other: Operand) -> Expr:
        return call("less", self, other)

    def __le__(self, other: Operand) -> Expr:
        return call("less_equal", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return call("less", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return call("less_equal", other, self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value yet; use select()")


Operand = Expr | int | float | np.number[Any]


class Constant(Expr):
    """A number that becomes part of the kernel's code."""

    __slots__ = ("value",)

    def __init__(self, value: object, dtype: DTypeLike) -> None:
        super().__init__(dtype)
        self.value = self.dtype.type(value)

    def __repr__(self) -> str:
        return str(self.value)


class OpenSize(Expr):
    """The value of a size that is an argument of the code. Only a backend that takes open sizes gets one."""

    __slots__ = ("size",)

    def __init__(self, size: int) -> None:
        super().__init__(np.int64)
        self.size = size


def number(value: Any, dtype: DTypeLike) -> Expr:
    return OpenSize(value).cast(dtype) if is_open(value) else Constant(value, dtype)


class Load(Expr):
    """The element of `view` at the primitive's position, moved by `offset` (int32, in elements) if there is one.

    With an offset it is a gather or a table lookup. The sum must stay within the storage.
    """

    __slots__ = ("view",)

    def __init__(self, view: View, offset: Expr | None = None) -> None:
        assert offset is None or offset.dtype == np.int32
        super().__init__(view.dtype, *([] if offset is None else [offset]))
        self.view = view

    def with_args(self, *args: Expr) -> Expr:
        return Load(self.view, *args)

    def __repr__(self) -> str:
        return f"{self.view.storage}{list(self.args) or ''}"


class Accumulator(Expr):
    """In an epilogue: what the primitive has computed for this position."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "accumulator"


class Call(Expr):
    """`function`, applied to `args`. Its type is that of the operands, except for comparisons and casts."""

    __slots__ = ("function",)

    def __init__(self, function: Function, dtype: DTypeLike, *args: Expr) -> None:
        super().__init__(dtype, *args)
        self.function: Function = function

    def with_args(self, *args: Expr) -> Expr:
        return Call(self.function, self.dtype, *args)

    def __repr__(self) -> str:
        name = self.dtype.name if self.function == "cast" else self.function
        return f"{name}({', '.join(map(repr, self.args))})"


class Require(Expr):
    """`value`. If `condition` is ever false, the run continues, and then raises ExecutionError with `message`."""

    __slots__ = ("message",)

    def __init__(self, condition: Expr, value: Expr, message: str) -> None:
        super().__init__(value.dtype, condition, value)
        self.message = message

    def with_args(self, *args: Expr) -> Expr:
        return Require(args[0], args[1], self.message)

    def __repr__(self) -> str:
        return f"require{self.args}"


def _unified(*operands: Operand) -> list[Expr]:
    (dtype,) = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    return [operand if isinstance(operand, Expr) else number(operand, dtype) for operand in operands]


def call(function: Function, *operands: Operand) -> Expr:
    args = _unified(*operands)
    return Call(function, BOOL if function in _PREDICATES else args[0].dtype, *args)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    """One of the two for each element, by the boolean `condition`."""
    assert condition.dtype == BOOL
    args = _unified(if_true, if_false)
    return Call("select", args[0].dtype, condition, *args)


def minimum(a: Operand, b: Operand) -> Expr:
    """The lesser of the two, element by element."""
    return call("minimum", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    """The greater of the two, element by element."""
    return call("maximum", a, b)


def clamp(x: Expr, low: float, high: float) -> Expr:
    """Limit `x` to [low, high]. NaN stays NaN, and an infinite bound costs nothing."""
    x = x if low == -np.inf else maximum(low, x)
    return x if high == np.inf else minimum(high, x)


def checked_index(index: Expr, limit: int | Expr, message: str) -> Expr:
    """`index` as int32 if it lies in [0, limit); otherwise an error, and 0 so that the access is harmless."""
    wide = index if index.dtype == np.int32 else index.cast(np.int64)
    valid = (wide >= 0) & (wide < (limit.cast(wide.dtype) if isinstance(limit, Expr) else limit))
    return Require(valid, select(valid, wide.cast(np.int32), 0), message)


def walk(*roots: Expr) -> Iterator[Expr]:
    """Every node once, operands first."""
    seen: set[Expr] = set()
    stack: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(roots))]  # each with its remaining operands
    while stack:
        for arg in stack[-1][1]:
            if arg not in seen:
                seen.add(arg)
                if arg.args:
                    stack.append((arg, iter(arg.args)))
                    break
                yield arg
        else:
            if (finished := stack.pop()[0]) is not None:
                yield finished


def loads(*roots: Expr) -> list[Load]:
    """Each Load within the expressions."""
    return [expr for expr in walk(*roots) if isinstance(expr, Load)]


def transform(root: Expr, rewrite: Callable[[Expr], Expr]) -> Expr:
    """Rebuild from the leaves up. `rewrite` sees each node once, after its operands were rewritten."""
    done: dict[Expr, Expr] = {}
    for expr in walk(root):
        args = tuple(map(done.__getitem__, expr.args))
        done[expr] = rewrite(expr if args == expr.args else expr.with_args(*args))
    return done[root]


def with_accumulator(root: Expr, value: Expr) -> Expr:
    """The expression with `value` in the place of its accumulator."""
    return transform(root, lambda expr: value if isinstance(expr, Accumulator) else expr)


def map_views(root: Expr, change: Callable[[View], View]) -> Expr:
    """The expression with `change` applied to the view of each Load."""
    return transform(root, lambda expr: Load(change(expr.view), *expr.args) if isinstance(expr, Load) else expr)
