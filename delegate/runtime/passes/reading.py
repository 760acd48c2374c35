"""Traces how a tensor is computed, for the passes that look for a formula.

Each function raises MismatchError if the nodes do not have the form that it looks for.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...graph import Node, Op, Tensor, ops
from ...graph.ops.reduction import Reduction
from ...graph.rewriting import Links, MismatchError, need

LONGEST_CHAIN = 32
"""How many nodes a search looks back through. Without a bound, many readers of one chain would take quadratic time."""

_GREATEST_FLOAT = float(np.finfo(np.float32).max)
_COMMUTATIVE = (ops.Add, ops.Mul, ops.Maximum, ops.SquaredDifference, ops.Equal, ops.NotEqual)


class Scaling(NamedTuple):
    """x * gain, clamped to the magnitude `limit`. Any chain of multiplications by numbers reduces to this."""

    gain: float = 1.0
    limit: float = math.inf

    @classmethod
    def by(cls, gain: float, finite: bool) -> Scaling:
        """One multiplication, which with `finite` stays within the range of float32."""
        return cls(gain, _GREATEST_FLOAT if finite else math.inf)

    def then(self, later: Scaling) -> Scaling:
        """This scaling followed by `later`."""
        limit = min(self.limit * abs(later.gain), later.limit)
        return Scaling(self.gain * later.gain, limit if limit <= _GREATEST_FLOAT else math.inf)


def scalar(tensor: Tensor) -> float | None:
    """The value of a float constant whose elements are all equal, or None."""
    data = tensor.data
    if data is None or data.dtype != np.float32 or not data.size:
        return None
    first = data.flat[0]
    return float(first) if first == data.flat[-1] and (data == first).all() else None


def is_plain(node: Node[Any]) -> bool:
    """Whether the node has no fused activation."""
    return getattr(node.op, "activation", ops.Activation.NONE) is ops.Activation.NONE


def only_reshapes(node: Node[Any]) -> bool:
    """Whether the node is a Reshape, or a Cast to the same type."""
    return isinstance(node.op, ops.Reshape | ops.Cast) and node.inputs[0].dtype == node.output.dtype


def unreshaped(links: Links, tensor: Tensor) -> Tensor:
    """The earliest tensor with the same elements in the same order."""
    for _ in range(LONGEST_CHAIN):
        node = links.producers.get(tensor)
        if node is None or not only_reshapes(node):
            break
        tensor = node.inputs[0]
    return tensor


def direct_producer(links: Links, tensor: Tensor, *kinds: type[Op]) -> Node[Any]:
    """The node that computes a tensor, which must be of one of these kinds and have no fused activation."""
    node = links.producers.get(tensor)
    if node is None or not isinstance(node.op, kinds) or not is_plain(node):
        raise MismatchError
    return node


def producer(links: Links, tensor: Tensor, *kinds: type[Op]) -> Node[Any]:
    """Like `direct_producer`, but looking through reshapes."""
    return direct_producer(links, unreshaped(links, tensor), *kinds)


def either_order(node: Node[Any]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield a binary node's operands, and then the same swapped if the op is commutative."""
    if len(node.inputs) == 2:
        yield node.inputs[0], node.inputs[1]
        if isinstance(node.op, _COMMUTATIVE):
            yield node.inputs[1], node.inputs[0]


def with_scalar(node: Node[Any]) -> tuple[Tensor, float]:
    """The operand that a node combines with a number, and that number."""
    for x, other in either_order(node):
        if (number := scalar(other)) is not None:
            return x, number
    raise MismatchError


def scaling(node: Node[Any]) -> tuple[Tensor, float]:
    """The operand that a Mul or a Div scales by a number, and the gain."""
    x, number = with_scalar(node)
    need(0 < abs(number) < np.inf)
    return x, number if isinstance(node.op, ops.Mul) else 1 / number


def reduced_rows(links: Links, statistic: Tensor, kind: type[Reduction]) -> Tensor:
    """The tensor along whose last axis the statistic was taken."""
    node = producer(links, statistic, kind)
    (x,) = node.inputs
    need([axis for axis in node.op.reduced(x) if x.shape[axis] != 1] == [x.rank - 1])
    return x


def is_one_per_row(statistic: Tensor, x: Tensor) -> bool:
    """Whether `statistic` broadcasts along the last axis of `x`, and along no other."""
    return x.rank > 0 and (1,) * (x.rank - statistic.rank) + statistic.shape == (*x.shape[:-1], 1)
