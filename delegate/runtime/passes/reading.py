"""Says what a tensor is in terms of others, for the rewrites that look for a formula. Each raises MismatchError."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...graph import Node, Op, Tensor, ops
from ...graph.ops.reduction import Reduction
from .factors import MismatchError, need
from .rewriting import Links


def scalar(tensor: Tensor) -> float | None:
    """The one value of a float constant, however often it holds it."""
    data = tensor.data
    is_uniform = data is not None and data.dtype == np.float32 and data.size and (data == data.flat[0]).all()
    return float(data.flat[0]) if data is not None and is_uniform else None


def is_plain(node: Node[Any]) -> bool:
    """Whether it has no fused activation."""
    return getattr(node.op, "activation", ops.Activation.NONE) is ops.Activation.NONE


def producer(links: Links, tensor: Tensor, *kinds: type[Op]) -> Node[Any]:
    """The node, of one of these kinds, that makes a tensor's elements, whatever reshapes come after it."""
    while (node := links.producers.get(tensor)) and isinstance(node.op, ops.Reshape):
        tensor = node.inputs[0]
    if node is None or not isinstance(node.op, kinds) or not is_plain(node):
        raise MismatchError
    return node


def either_order(node: Node[Any]) -> Iterator[tuple[Tensor, Tensor]]:
    """The operands of a node that has two, and then the same swapped if that makes no difference."""
    if len(node.inputs) == 2:
        yield node.inputs[0], node.inputs[1]
        if isinstance(node.op, ops.Add | ops.Mul | ops.SquaredDifference | ops.Equal | ops.NotEqual):
            yield node.inputs[1], node.inputs[0]


def with_scalar(node: Node[Any]) -> tuple[Tensor, float]:
    """The operand that a node combines with a number, and that number."""
    for x, other in either_order(node):
        if (number := scalar(other)) is not None:
            return x, number
    raise MismatchError


def reduced_rows(links: Links, statistic: Tensor, kind: type[Reduction]) -> Tensor:
    """The tensor along whose last axis the statistic was taken."""
    node = producer(links, statistic, kind)
    (x,) = node.inputs
    need([axis for axis in node.op.reduced(x) if x.shape[axis] != 1] == [x.rank - 1])
    return x


def need_one_per_row(statistic: Tensor, x: Tensor) -> None:
    """That it broadcasts along the last axis of `x`, and along no other."""
    need(x.rank and (1,) * (x.rank - statistic.rank) + statistic.shape == (*x.shape[:-1], 1))
