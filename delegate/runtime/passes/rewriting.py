"""What the rewrites that replace a chain of nodes share."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...graph import Graph, Node, Op, Shape, Tensor, TensorType, ops

Axes = tuple[int | None, ...]
"""For each axis of a tensor, the axis of another that it is; or None for an added one, of extent 1."""


class Origin(NamedTuple):
    """The node whose output a tensor is, but for the order of its axes and for those of extent 1."""

    node: Node[Any]
    axes: Axes
    private: bool
    """Whether nothing else reads that output."""


class Links:
    """Who makes each tensor of a graph, and how often it is read."""

    def __init__(self, graph: Graph) -> None:
        self.producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        self.uses = Counter([*graph.outputs.values(), *(tensor for node in graph.nodes for tensor in node.inputs)])

    def origin(self, tensor: Tensor) -> Origin | None:
        """Looks back through a reshape, a transposition and a reshape, which is all that a chain of them comes to."""
        axes: Axes = tuple(range(tensor.rank))
        private = True
        for _ in range(4):
            node = self.producers.get(tensor)
            if node is None:
                break
            private &= self.uses[tensor] == 1
            if (step := _moved_axes(node)) is None:
                return Origin(node, axes, private)
            tensor, axes = node.inputs[0], tuple(None if axis is None else step[axis] for axis in axes)
        return None


class NewNodes:
    """Collects the nodes that are to take the place of one."""

    def __init__(self, replaced: Node[Any]) -> None:
        self._replaced = replaced
        self._nodes: list[Node[Any]] = []

    def apply(self, op: Op, *inputs: Tensor) -> Tensor:
        name, type_ = self._replaced.name, op.infer(*inputs)
        assert isinstance(type_, TensorType)
        self._nodes.append(Node(op, inputs, (Tensor(name, type_),), name))
        return self._nodes[-1].output

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.apply(ops.Reshape(tuple(shape)), x)

    def finish(self) -> list[Node[Any]]:
        """The nodes, of which the last now gives the output of the one that is replaced."""
        self.reshape(self._nodes[-1].output, self._replaced.output.shape)
        return [*self._nodes[:-1], dataclasses.replace(self._nodes[-1], outputs=self._replaced.outputs)]


def replace_nodes(graph: Graph, replacement: Callable[[Node[Any], Links], Sequence[Node[Any]] | None]) -> Graph:
    """Where a node has a replacement, its last node must have the same outputs."""
    links = Links(graph)
    nodes = [new for node in graph.nodes for new in replacement(node, links) or [node]]
    return Graph.of(graph.inputs, nodes, graph.outputs)


def rearrange(x: Tensor, axes: Axes, name: str, result: Tensor | None = None) -> tuple[list[Node[Any]], Tensor]:
    """The nodes that give `x` these axes, and their output. Axes that are left out must have extent 1."""
    nodes: list[Node[Any]] = []
    shape = tuple(1 if axis is None else x.shape[axis] for axis in axes)
    named = [axis for axis in axes if axis is not None]
    if not is_in_order(named, x.shape):
        order = (*named, *(axis for axis in range(x.rank) if axis not in named))
        transposed = Tensor(name, x.type.with_shape(x.shape[axis] for axis in order))
        nodes.append(Node(ops.Transpose(order), (x,), (transposed,), name))
        x = transposed
    if result is not None or x.shape != shape:
        nodes.append(Node(ops.Reshape(shape), (x,), (result or Tensor(name, x.type.with_shape(shape)),), name))
    return nodes, nodes[-1].output if nodes else x


def is_in_order(axes: Sequence[int], shape: Shape) -> bool:
    """Whether taking the axes in this order leaves every element in its place."""
    long = [axis for axis in axes if shape[axis] != 1]
    return long == sorted(long)


def keeps_quantization(node: Node[Any]) -> bool:
    quantization = node.output.quantization
    return quantization == node.inputs[0].quantization and not (quantization and quantization.per_channel)


def _moved_axes(node: Node[Any]) -> Axes | None:
    if not isinstance(node.op, ops.Transpose | ops.Reshape) or not keeps_quantization(node):
        return None
    old, new = node.inputs[0].shape, node.output.shape
    if isinstance(node.op, ops.Transpose):
        return tuple(axis % len(old) for axis in node.op.order)
    if [extent for extent in old if extent != 1] != [extent for extent in new if extent != 1]:
        return None
    long = (axis for axis, extent in enumerate(old) if extent != 1)
    return tuple(None if extent == 1 else next(long) for extent in new)
