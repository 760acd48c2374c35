"""Mathematical functions of one element."""

import math
from collections.abc import Callable

from ...graph import Tensor, ops
from ..source import Source, imports, imports_as
from ..terms import Term

_SAME_NAME = (
    ops.Abs,
    ops.Ceil,
    ops.Cos,
    ops.Erf,
    ops.Exp,
    ops.Floor,
    ops.Log,
    ops.Neg,
    ops.Round,
    ops.Sign,
    ops.Sin,
    ops.Sqrt,
)
imports_as({op.__name__: op() for op in _SAME_NAME})


@imports("Reciprocal")
def reciprocal(node: Source) -> Tensor:
    return node.apply(ops.Div(), 1, node.input(0))


@imports("Tan", widens=True)
def tangent(node: Source) -> Tensor:
    return node.apply(ops.Div(), node.apply(ops.Sin(), node.input(0)), node.apply(ops.Cos(), node.input(0)))


def _log1p(x: Term) -> Term:
    """log(1 + x). Rounding 1 + x to some u loses a small x, so add the correction (x - (u - 1)) / u."""
    rounded = x + 1
    logarithm = rounded.apply(ops.Log())
    return ((x > -1) & (abs(x) > 0) & (x < math.inf)).choose(
        logarithm + (x - (rounded - 1)) / rounded, (x <= -1).choose(logarithm, x)
    )


def log_one_plus(node: Source, x: Tensor) -> Tensor:
    """log(1 + x), accurate for a small x."""
    return _log1p(Term(node, x)).tensor


def _expm1(x: Term) -> Term:
    """exp(x) - 1. Near 0 it is 2t / (1 - t) with t = tanh(x / 2), in which nothing cancels."""
    tangent = (x / 2).apply(ops.Tanh())
    return (abs(x) < 2**-60).choose(x, (abs(x) < 1).choose(tangent * 2 / (1 - tangent), x.apply(ops.Exp()) - 1))


def _half_exp(x: Term) -> Term:
    """exp(x) / 2, computed so that it overflows only if the result does."""
    root = (x / 2).apply(ops.Exp())
    return root / 2 * root


def _sinh(x: Term) -> Term:
    return (abs(x) < 1).choose((_expm1(x) - _expm1(-x)) / 2, _half_exp(x) - _half_exp(-x))


def _root(x: Term) -> Term:
    return x.apply(ops.Sqrt())


def _asinh(x: Term) -> Term:
    size = abs(x)
    result = (size > _HUGE).choose(size.apply(ops.Log()) + math.log(2), _log1p(size + x * x / (_root(x * x + 1) + 1)))
    return (x < 0).choose(-result, result)


def _acosh(x: Term) -> Term:
    return (x > _HUGE).choose(x.apply(ops.Log()) + math.log(2), _log1p(x - 1 + _root(x - 1) * _root(x + 1)))


_HUGE = 2.0**28  # from here on, x² + 1 is x² even in float64
_FORMULAS: dict[str, Callable[[Term], Term]] = {
    "Atan": lambda x: x.apply(ops.Atan2(), 1),
    "Asin": lambda x: x.apply(ops.Atan2(), _root((1 - x) * (x + 1))),
    "Acos": lambda x: _root((1 - x) * (x + 1)).apply(ops.Atan2(), x),
    "Sinh": _sinh,
    "Cosh": lambda x: _half_exp(x) + _half_exp(-x),
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": lambda x: (_log1p(x) - _log1p(-x)) / 2,
    "Log1p": _log1p,
    "Expm1": _expm1,
}


@imports(*_FORMULAS, widens=True)
def formula(node: Source) -> Tensor:
    return _FORMULAS[node.op](Term(node, node.input(0))).tensor
