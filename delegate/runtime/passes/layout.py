"""Cancels transpositions and reshapes by deferring each until a node cannot do without it.

A model from a channels-first framework has a transposition on either side of every convolution. The nodes between two
of them work just as well on channels-last operands, so the deferred transposition meets its inverse, and both vanish.
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...graph import Graph, Node, Op, Shape, Tensor, ops
from ...graph.ops.elementwise import Elementwise
from ...graph.ops.normalization import Normalization
from ...graph.ops.reduction import Reduction
from ...graph.rewriting import Accepts, NewNodes, is_in_order, keeps_quantization, remove_dead_nodes, with_inputs
from ...sizes import example

Order = tuple[int, ...]
"""Axis i in memory is axis `order[i]` of the tensor."""
ValueT = TypeVar("ValueT")

_POSITIONLESS = (Elementwise, ops.Select, ops.Cast, ops.Quantize, ops.Dequantize)


class _Held(NamedTuple):
    """A tensor whose rearrangement is deferred. Transposed to `order`, it is a reshape of `source`."""

    source: Tensor
    order: Order


def cancel_rearrangements(graph: Graph, accepts: Accepts = lambda _: True) -> Graph:
    """Run the pass. Most candidate nodes are never needed, so they are checked one by one only after a refusal."""
    rewritten = _Rewriter(graph).rewritten()
    # A node that kept its op and outputs has at most been given another tensor of the same type.
    known = {node.outputs: node.op for node in graph.nodes}
    if all(known.get(node.outputs) is node.op or accepts(node) for node in rewritten.nodes):
        return rewritten
    return _Rewriter(graph).rewritten(accepts)


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._new, self._outputs = graph, NewNodes(), dict.fromkeys(graph.outputs.values())
        self._held: dict[Tensor, _Held] = {}
        self._made: dict[tuple[Tensor, ops.Reshape | ops.Transpose], Tensor] = {}

    def rewritten(self, accepts: Accepts | None = None) -> Graph:
        """With `accepts`, a node is changed only if the backend can still compute that node's original output."""
        nodes = self._new.nodes
        for node in self._graph.nodes:
            node_count, made_count = len(nodes), len(self._made)
            if self._put_off(node) or self._reorder(node):
                if accepts is None:
                    continue
                delivery = self._delivery(node.output)  # the nodes that undo the change; unused ones are removed below
                if all(map(accepts, nodes[node_count:])) and (node.output not in self._outputs or accepts(delivery)):
                    continue
                del nodes[node_count:], self._held[node.output]
                while len(self._made) > made_count:
                    self._made.popitem()
            nodes.append(with_inputs(node, map(self._as_given, node.inputs)))
        deliveries = [self._delivery(tensor) for tensor in self._outputs if tensor in self._held]
        return remove_dead_nodes(Graph.of(self._graph.inputs, nodes + deliveries, self._graph.outputs))

    def _put_off(self, node: Node[Any]) -> bool:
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

    def _reorder(self, node: Node[Any]) -> bool:
        """Run the node in the axis order of its largest operand. In a tie, a transposed operand wins."""
        count = _operand_count(node)
        operands, rest = node.inputs[:count], node.inputs[count:]
        if self._held.keys().isdisjoint(operands):
            return False
        rank, size = max(x.rank for x in operands), max(example(x.size) for x in operands)
        orders = (self._holding(x).order for x in operands if (x.rank, example(x.size)) == (rank, size))
        order = next((order for order in orders if order != _plain(rank)), None)
        if order is None or any(x.quantization and x.quantization.per_channel for x in (*operands, *node.outputs)):
            return False
        if (result := _reordered(node, order)) is None:
            return False
        inputs = (*(self._arranged(x, order) for x in operands), *map(self._as_given, rest))
        output = Tensor(node.output.name, node.output.type.with_shape(_permuted(node.output.shape, result.order)))
        self._new.nodes.append(Node(result.op, inputs, (output,), node.name))
        self._held[node.output] = _Held(output, result.order)
        return True

    def _delivery(self, x: Tensor) -> Node[Any]:
        return Node(ops.Reshape(x.shape), (self._as_given(x),), (x,), x.name)

    def _holding(self, x: Tensor) -> _Held:
        return self._held.get(x) or _Held(x, _plain(x.rank))

    def _as_given(self, x: Tensor) -> Tensor:
        return self._arranged(x, _plain(x.rank)) if x in self._held else x

    def _arranged(self, x: Tensor, wanted: Order) -> Tensor:
        """`x` with its axes in the `wanted` order, after adding leading axes of extent 1 to reach that rank."""
        source, order = self._holding(x)
        added = len(wanted) - x.rank
        if added and x.size == 1:
            return self._as_given(x)
        shape, order = (1,) * added + x.shape, (*range(added), *(axis + added for axis in order))
        stored, axes = _permuted(shape, order), tuple(map(order.index, wanted))
        if is_in_order(axes, stored):
            return self._reshaped(source, _permuted(shape, wanted), x.name)
        return self._make(ops.Transpose(axes), self._reshaped(source, stored, x.name), x.name)

    def _reshaped(self, x: Tensor, shape: Shape, name: str) -> Tensor:
        return x if x.shape == shape else self._make(ops.Reshape(shape), x, name)

    def _make(self, op: ops.Reshape | ops.Transpose, x: Tensor, name: str) -> Tensor:
        if (x, op) not in self._made:
            if x.data is None:
                self._made[x, op] = self._new.apply(op, x, name=name)
            else:
                data = x.data.transpose(op.order) if isinstance(op, ops.Transpose) else x.data.reshape(op.shape)
                self._made[x, op] = Tensor(name, op.infer(x), np.asarray(data, order="C"))
        return self._made[x, op]


def _only_rearranges(node: Node[Any]) -> bool:
    """Whether the node only rearranges axes. Converters also leave no-ops, such as a split into one part."""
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
    shared = {*old_ends} & {*new_ends}

    def group(ends: list[int], axis: int) -> int:
        return len(shared.intersection(ends[:axis]))

    in_memory = [axis for axis in order if old[axis] != 1]
    runs = [(number, list(axes)) for number, axes in itertools.groupby(in_memory, lambda axis: group(old_ends, axis))]
    if len(dict(runs)) < len(runs) or any(axes != sorted(axes) for _, axes in runs):
        return None
    long = (
        axis for number, _ in runs for axis, extent in enumerate(new) if extent != 1 and group(new_ends, axis) == number
    )
    return tuple(axis if extent == 1 else next(long) for axis, extent in enumerate(new))


class _Reordered(NamedTuple):
    """An op, rewritten for operands whose axes are in another order."""

    op: Op
    order: Order
    """The axis order of its output."""


def _operand_count(node: Node[Any]) -> int:
    """How many leading inputs are reordered. Those of a lower rank broadcast."""
    return 1 if isinstance(node.op, ops.Pad) else len(node.inputs)


def _reordered(node: Node[Any], order: Order) -> _Reordered | None:
    """The op for operands in this order, or None unless it gives the same bits and is no slower."""
    match op := node.op:
        case _ if isinstance(op, _POSITIONLESS):
            return _Reordered(op, order)
        case ops.Pad():
            return _Reordered(dataclasses.replace(op, paddings=_permuted(op.paddings, order)), order)
        case ops.Slice() if len(node.inputs) == 1:
            return _Reordered(ops.Slice(*(_permuted(values, order) for values in (op.start, op.size, op.step))), order)
        case ops.Concatenate():
            return _Reordered(ops.Concatenate(order.index(op.axis % len(order))), order)
        case Normalization() if op.axis % len(order) == order[-1]:
            return _Reordered(dataclasses.replace(op, axis=-1), order)
        case Reduction():
            return _reduction(op, op.reduced(node.inputs[0]), order)
    return None


def _reduction(op: Reduction, axes: Sequence[int], order: Order) -> _Reordered | None:
    positions = [order.index(axis) for axis in axes]
    if positions != sorted(positions):  # the terms would be added in another order
        return None
    kept = [axis for axis in order if op.keep_dims or axis not in axes]
    return _Reordered(dataclasses.replace(op, axes=tuple(positions)), tuple(map(sorted(kept).index, kept)))


def _permuted(values: Sequence[ValueT], order: Order) -> tuple[ValueT, ...]:
    return tuple(values[axis] for axis in order)
