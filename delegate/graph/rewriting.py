"""The toolkit for passes over a graph: an index of its tensors, a builder of nodes, and a way to apply a rule."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from ..caching import cached_property
from . import ops
from .graph import Graph, Node
from .op import Op
from .types import Shape, Tensor, TensorType

Accepts = Callable[[Node[Any]], object]
"""Says whether the backend supports a node that a pass has made."""
Axes = tuple[int | None, ...]
"""For each axis of a tensor: the corresponding axis of its source tensor, or None for an added axis of extent 1."""
TO_CHANNELS_FIRST, TO_CHANNELS_LAST = ops.Transpose((0, 3, 1, 2)), ops.Transpose((0, 2, 3, 1))


class MismatchError(Exception):
    """A rule does not apply to the nodes or primitives that it was given."""


def need(condition: object) -> None:
    """Abandon the current rewrite, by raising MismatchError, unless `condition` holds."""
    if not condition:
        raise MismatchError


class Origin(NamedTuple):
    """The node that computes a tensor's elements, looking through transpositions and added or removed axes of 1."""

    node: Node[Any]
    axes: Axes
    private: bool
    """Whether the node's output, and each tensor between it and this one, has a single reader."""


class Links:
    """Which node produces each tensor of a graph, and which nodes read it. Each index is built on first use."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def producers(self) -> dict[Tensor, Node[Any]]:
        """The node that computes each tensor."""
        return {tensor: node for node in self._graph.nodes for tensor in node.outputs}

    @cached_property
    def readers(self) -> dict[Tensor, list[Node[Any] | None]]:
        """The nodes that read each tensor, once for each input that it is. None stands for an output of the graph."""
        readers: dict[Tensor, list[Node[Any] | None]] = defaultdict(list)
        for node in (*self._graph.nodes, None):
            for tensor in node.inputs if node else self._graph.outputs.values():
                readers[tensor].append(node)
        return readers

    def uses(self, tensor: Tensor) -> int:
        """How many node inputs and graph outputs read the tensor."""
        return len(self.readers[tensor])

    def origin(self, tensor: Tensor) -> Origin | None:
        """Find a tensor's Origin, through at most three nodes. The layout pass leaves no longer chains."""
        axes: Axes = tuple(range(tensor.rank))
        private = True
        for _ in range(4):
            node = self.producers.get(tensor)
            if node is None:
                break
            private &= self.uses(tensor) == 1
            if (step := _moved_axes(node)) is None:
                return Origin(node, axes, private)
            tensor, axes = node.inputs[0], tuple(None if axis is None else step[axis] for axis in axes)
        return None


class NewNodes:
    """Collects the nodes that a rewrite makes. Each has the `name` given here unless it gets its own."""

    def __init__(self, name: str = "") -> None:
        self.nodes: list[Node[Any]] = []
        self._name = name

    def apply(self, op: Op, *inputs: Tensor, name: str = "", like: Tensor | None = None) -> Tensor:
        """Add a node and return its output. With `like`, the output has that tensor's element type and quantisation."""
        name, type_ = name or self._name, op.infer(*inputs)
        assert isinstance(type_, TensorType)
        output = Tensor(name, like.type.with_shape(type_.shape) if like else type_)
        self.nodes.append(Node(op, inputs, (output,), name))
        return output

    def reshape(self, x: Tensor, shape: Sequence[int], name: str = "") -> Tensor:
        """Reshape `x`, adding no node if it already has that shape."""
        return x if x.shape == tuple(shape) else self.apply(ops.Reshape(tuple(shape)), x, name=name)

    def rearrange(self, x: Tensor, axes: Axes, name: str = "") -> Tensor:
        """Transpose and reshape `x` to have these axes. Any axis that is left out must have extent 1."""
        shape = [1 if axis is None else x.shape[axis] for axis in axes]
        named = [axis for axis in axes if axis is not None]
        if not is_in_order(named, x.shape):
            order = (*named, *(axis for axis in range(x.rank) if axis not in named))
            x = self.apply(ops.Transpose(order), x, name=name)
        return self.reshape(x, shape, name)

    def ending_in(self, output: Tensor) -> list[Node[Any]]:
        """The nodes, with the last one's result reshaped and delivered as `output`."""
        self.reshape(self.nodes[-1].output, output.shape)
        return [*self.nodes[:-1], dataclasses.replace(self.nodes[-1], outputs=(output,))]


class GraphPass(Protocol):
    """A function that rewrites a graph."""

    def __call__(self, graph: Graph, accepts: Accepts = ...) -> Graph:
        """Return an equivalent graph in which `accepts` has approved each new node."""


def for_each_node(rule: Callable[[Node[Any], Links], Sequence[Node[Any]] | None]) -> GraphPass:
    """Turn a rule into a pass. The rule returns the nodes that replace one node; the last has that node's outputs.

    A rule that does not apply returns None or raises MismatchError. Replacements are accepted or dropped independently,
    which is safe because each reads only tensors of the original graph, and those all remain available.
    """

    @functools.wraps(rule)
    def apply(graph: Graph, accepts: Accepts = lambda _: True) -> Graph:
        links, nodes = Links(graph), list[Node[Any]]()
        for node in graph.nodes:
            try:
                new = rule(node, links)
            except MismatchError:
                new = None
            nodes += new if new and all(map(accepts, new)) else [node]
        return graph if nodes == graph.nodes else remove_dead_nodes(Graph.of(graph.inputs, nodes, graph.outputs))

    return apply


def remove_dead_nodes(graph: Graph) -> Graph:
    """Drop the nodes on which no output depends."""
    live, nodes = set(graph.outputs.values()), []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            live.update(node.inputs)
            nodes.append(node)
    return Graph.of(graph.inputs, reversed(nodes), graph.outputs)


def with_inputs(node: Node[Any], inputs: Iterable[Tensor]) -> Node[Any]:
    """A copy of the node with other inputs, or the node itself if they are the same."""
    inputs = tuple(inputs)
    return node if inputs == node.inputs else dataclasses.replace(node, inputs=inputs)


def plane_by_plane(node: Node[Any]) -> Sequence[Node[Any]]:
    """Rewrite a resize or a pool to work on each channel as a separate one-channel image, with the same result."""
    (x,), output, new = node.inputs, node.output, NewNodes(node.name)
    batch, height, width, channels = x.shape
    planes = new.reshape(new.apply(TO_CHANNELS_FIRST, x), (batch * channels, height, width, 1))
    changed = new.apply(node.op, planes, like=output)
    new.apply(TO_CHANNELS_LAST, new.reshape(changed, (batch, channels, *output.shape[1:3])))
    return new.ending_in(output)


def is_in_order(axes: Sequence[int], shape: Shape) -> bool:
    """Whether taking the axes in this order leaves every element in its place."""
    long = [axis for axis in axes if shape[axis] != 1]
    return long == sorted(long)


def keeps_quantization(node: Node[Any]) -> bool:
    """Whether a node's output is quantised like its first input, and not per channel."""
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
