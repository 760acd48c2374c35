"""How an op is written for operands whose axes are in another order."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from ...graph import Node, Op, ops
from ...graph.ops.elementwise import Elementwise
from ...graph.ops.normalization import Normalization
from ...graph.ops.reduction import Reduction

Order = tuple[int, ...]
"""Axis i in memory is axis `order[i]` of the tensor."""
ValueT = TypeVar("ValueT")

_POSITIONLESS = (Elementwise, ops.Select, ops.Cast, ops.Quantize, ops.Dequantize)


class Reordered(NamedTuple):
    op: Op
    order: Order
    """That of its output."""


def operand_count(node: Node[Any]) -> int:
    """How many inputs, from the first, are put in the order. Those of a lower rank broadcast."""
    return 1 if isinstance(node.op, ops.Pad) else len(node.inputs)


def reordered(node: Node[Any], order: Order) -> Reordered | None:
    """None unless the op gives the same bits, and runs no worse, on operands in this order."""
    match op := node.op:
        case _ if isinstance(op, _POSITIONLESS):
            return Reordered(op, order)
        case ops.Pad():
            return Reordered(dataclasses.replace(op, paddings=permuted(op.paddings, order)), order)
        case ops.Slice() if len(node.inputs) == 1:
            return Reordered(ops.Slice(*(permuted(values, order) for values in (op.start, op.size, op.step))), order)
        case ops.Concatenate():
            return Reordered(ops.Concatenate(order.index(op.axis % len(order))), order)
        case Normalization() if op.axis % len(order) == order[-1]:
            return Reordered(dataclasses.replace(op, axis=-1), order)
        case Reduction():
            return _reduction(op, op.reduced(node.inputs[0]), order)
    return None


def _reduction(op: Reduction, axes: Sequence[int], order: Order) -> Reordered | None:
    positions = [order.index(axis) for axis in axes]
    if positions != sorted(positions):  # the terms would be taken in another sequence
        return None
    kept = [axis for axis in order if op.keep_dims or axis not in axes]
    return Reordered(dataclasses.replace(op, axes=tuple(positions)), tuple(map(sorted(kept).index, kept)))


def permuted(values: Sequence[ValueT], order: Order) -> tuple[ValueT, ...]:
    return tuple(values[axis] for axis in order)
