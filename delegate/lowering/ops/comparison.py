"""Elementwise comparisons, and selection by a bool condition."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ...graph import Node, Op, ops
from ..builder import Builder, lowers
from ..elementwise import elementwise
from ..expr import Expr, call, select
from ..quantization import centered, rescale

_RELATIONS: dict[type[Op], Callable[[Expr, Expr], Expr]] = {
    ops.Equal: lambda a, b: call("equal", a, b),
    ops.NotEqual: lambda a, b: call("not_equal", a, b),
    ops.Less: operator.lt,
    ops.LessEqual: operator.le,
    ops.Greater: operator.gt,
    ops.GreaterEqual: operator.ge,
}


def compare(node: Node[Any], *values: Expr) -> Expr:
    return _RELATIONS[type(node.op)](*values)


def compare_quantized(node: Node[Any], *values: Expr) -> Expr:
    return compare(node, *(rescale(centered(x, t) << 8, t.scale) for x, t in zip(values, node.inputs, strict=True)))


for _op in _RELATIONS:
    elementwise(_op, compare, compare_quantized)


@lowers(ops.Select)
def choose(builder: Builder, node: Node[ops.Select]) -> None:
    builder.define(node.output, select(*map(builder.load, node.inputs)))
