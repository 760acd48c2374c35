"""Cancels transpositions and reshapes by putting each off until a node cannot do without it.

A model from a channels-first framework has a transposition on either side of every convolution. The nodes between
two of them work as well on channels-last operands, so the one that was put off meets its inverse, and both vanish.
"""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from ...graph import Graph, Node, Shape, Tensor, ops
from ...sizes import example
from .reordering import Order, operand_count, permuted, reordered
from .rewriting import is_in_order, keeps_quantization


class _Held(NamedTuple):
    """A tensor that is not made yet. With its axes in `order`, its elements are those of `source` in turn."""

    source: Tensor
    order: Order


def cancel_rearrangements(graph: Graph) -> Graph:
    rewriter = _Rewriter()
    for node in graph.nodes:
        if not (rewriter.put_off(node) or rewriter.reorder(node)):
            rewriter.keep(node)
    for tensor in dict.fromkeys(graph.outputs.values()):
        rewriter.deliver(tensor)
    return Graph.of(graph.inputs, rewriter.nodes, graph.outputs)


class _Rewriter:
    def __init__(self) -> None:
        self.nodes: list[Node[Any]] = []
        self._held: dict[Tensor, _Held] = {}
        self._made: dict[tuple[Tensor, ops.Reshape | ops.Transpose], Tensor] = {}

    def put_off(self, node: Node[Any]) -> bool:
        if not _only_rearranges(node) or not keeps_quantization(node) or not node.output.size:
            return False
        x, output = node.inputs[0], node.output
        source, order = self._holding(x)
        if isinstance(node.op, ops.Transpose):
            axes = [axis % x.rank for axis in node.op.order]
            self._held[output] = _Held(source, tuple(map(axes.index, order)))
        elif x.shape == output.shape:
            self._held[output] = _Held(source, order)
        elif (regrouped := _regrouped(x.shape, order, output.shape)) is not None:
            self._held[output] = _Held(source, regrouped)
        else:
            self._held[output] = _Held(self._arranged(x, _plain(x.rank)), _plain(output.rank))
        return True

    def reorder(self, node: Node[Any]) -> bool:
        """Let the node work in the order of its largest operand; of equals, one that is not plain."""
        count = operand_count(node)
        operands, rest = node.inputs[:count], node.inputs[count:]
        if self._held.keys().isdisjoint(operands):
            return False
        rank, size = max(x.rank for x in operands), max(example(x.size) for x in operands)
        orders = (self._holding(x).order for x in operands if (x.rank, example(x.size)) == (rank, size))
        order = next((order for order in orders if order != _plain(rank)), None)
        if order is None or any(x.quantization and x.quantization.per_channel for x in (*operands, *node.outputs)):
            return False
        if (result := reordered(node, order)) is None:
            return False
        inputs = (*(self._arranged(x, order) for x in operands), *map(self._as_given, rest))
        output = Tensor(node.output.name, node.output.type.with_shape(permuted(node.output.shape, result.order)))
        self.nodes.append(Node(result.op, inputs, (output,), node.name))
        self._held[node.output] = _Held(output, result.order)
        return True

    def keep(self, node: Node[Any]) -> None:
        inputs = tuple(map(self._as_given, node.inputs))
        self.nodes.append(node if inputs == node.inputs else dataclasses.replace(node, inputs=inputs))

    def deliver(self, tensor: Tensor) -> None:
        if tensor in self._held:
            self.nodes.append(Node(ops.Reshape(tensor.shape), (self._as_given(tensor),), (tensor,), tensor.name))

    def _holding(self, x: Tensor) -> _Held:
        return self._held.get(x) or _Held(x, _plain(x.rank))

    def _as_given(self, x: Tensor) -> Tensor:
        return self._arranged(x, _plain(x.rank)) if x in self._held else x

    def _arranged(self, x: Tensor, wanted: Order) -> Tensor:
        """`x` with its axes in an order, after leading ones were added to bring it to that rank."""
        source, order = self._holding(x)
        added = len(wanted) - x.rank
        if added and x.size == 1:
            return self._as_given(x)
        shape, order = (1,) * added + x.shape, (*range(added), *(axis + added for axis in order))
        stored, axes = permuted(shape, order), tuple(map(order.index, wanted))
        if is_in_order(axes, stored):
            return self._reshaped(source, permuted(shape, wanted), x.name)
        return self._make(ops.Transpose(axes), self._reshaped(source, stored, x.name), x.name)

    def _reshaped(self, x: Tensor, shape: Shape, name: str) -> Tensor:
        return x if x.shape == shape else self._make(ops.Reshape(shape), x, name)

    def _make(self, op: ops.Reshape | ops.Transpose, x: Tensor, name: str) -> Tensor:
        if (x, op) not in self._made:
            type_ = op.infer(x)
            if x.data is None:
                self.nodes.append(Node(op, (x,), (result := Tensor(name, type_),), name))
            else:
                data = x.data.transpose(op.order) if isinstance(op, ops.Transpose) else x.data.reshape(op.shape)
                result = Tensor(name, type_, np.asarray(data, order="C"))
            self._made[x, op] = result
        return self._made[x, op]


def _only_rearranges(node: Node[Any]) -> bool:
    """Converters leave splits into one part and the like, which are reshapes in all but name."""
    match node.op:
        case ops.Transpose() | ops.Reshape():
            return True
        case ops.Slice() if len(node.inputs) > 1 or set(node.op.step) - {1}:
            return False
        case ops.Slice() | ops.Pad() | ops.Concatenate() | ops.BroadcastTo():
            return node.inputs[0].size == node.output.size
    return False


def _plain(rank: int) -> Order:
    return tuple(range(rank))


def _regrouped(old: Shape, order: Order, new: Shape) -> Order | None:
    """The order after a reshape, if it splits and merges only axes that follow each other in memory.

    Axes fall into groups that end wherever the running products of the two shapes agree.
    """
    if is_in_order(order, old):
        return _plain(len(new))
    old_ends, new_ends = (list(itertools.accumulate(shape, operator.mul)) for shape in (old, new))
    shared = sorted({*old_ends} & {*new_ends})

    def group(end: int) -> int:
        return bisect.bisect_left(shared, end)

    in_memory = [axis for axis in order if old[axis] != 1]
    runs = [(number, list(axes)) for number, axes in itertools.groupby(in_memory, lambda axis: group(old_ends[axis]))]
    if len(dict(runs)) < len(runs) or any(axes != sorted(axes) for _, axes in runs):
        return None
    long = (
        axis for number, _ in runs for axis, extent in enumerate(new) if extent != 1 and group(new_ends[axis]) == number
    )
    return tuple(axis if extent == 1 else next(long) for axis, extent in enumerate(new))
