"""Mathematical functions of one element."""

from ...graph import Tensor, ops
from ..source import Source, imports, imports_as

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


def log_one_plus(node: Source, x: Tensor) -> Tensor:
    """For a finite x above -1. 1 + x is rounded to some u, which loses a small x; (x - (u - 1)) / u makes up for it."""
    rounded = node.apply(ops.Add(), x, 1)
    lost = node.apply(ops.Sub(), x, node.apply(ops.Sub(), rounded, 1))
    return node.apply(ops.Add(), node.apply(ops.Log(), rounded), node.apply(ops.Div(), lost, rounded))
