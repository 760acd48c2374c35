"""The graph that is being built for one segment of a model, and what is known while building it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..graph import Array, Graph, Node, Op, Tensor, TensorType, ops
from ..runtime.passes.folding import Allowance, fold
from ..runtime.shapes.size_folding import constant_of_sizes, depends_on_sizes, holds_sizes
from ..sizes import is_open
from .outline import NOISE


class Postponed(Exception):  # noqa: N818  (it is no error)
    """A call cannot be translated until a run has computed `tensor`. If that is None, Python must run the call."""

    def __init__(self, tensor: Tensor | None = None) -> None:
        self.tensor = tensor


class Quantized(NamedTuple):
    """real = scale * (stored - zero_point). The scale and the zero point broadcast against `stored`."""

    stored: Tensor
    scale: Tensor
    zero_point: Tensor


@dataclass
class Weights:
    """The constants that all translations of a model share, so that its weights are in memory only once."""

    by_name: dict[str, Tensor]
    """The initialisers, and the results of the calls that read nothing else."""
    folded: weakref.WeakValueDictionary[Any, Tensor] = field(default_factory=weakref.WeakValueDictionary)
    """Folded constants by (op, inputs), kept for as long as some graph uses them."""
    quantized: weakref.WeakKeyDictionary[Tensor, Quantized] = field(default_factory=weakref.WeakKeyDictionary)
    """What each result of DequantizeLinear was made from."""


class Region(NamedTuple):
    """Nodes that were collected to become the body of a loop or a branch."""

    parameters: list[Tensor]
    nodes: list[Node[Any]]

    def captured(self, results: Sequence[Tensor]) -> list[Tensor]:
        """The outer tensors that the region needs as operands. They include open sizes, which only a run knows."""
        own = {*self.parameters, *(x for node in self.nodes for x in node.outputs)}
        read = (*(x for node in self.nodes for x in node.inputs), *results)
        return [x for x in dict.fromkeys(read) if (x.data is None or holds_sizes(x)) and x not in own]

    def graph(self, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> Graph:
        """The region as a graph with its own tensors."""
        shared, graph = Graph.of(_numbered(inputs), self.nodes, _numbered(results)), Graph()
        own = {name: graph.input(name, x.shape, x.dtype) for name, x in shared.inputs.items()}
        graph.outputs = graph.inline(shared, own)
        return graph


class Scope:
    """The state of translating one segment: its graph, and the tensor for each name."""

    def __init__(self, weights: Weights, has_regions: bool) -> None:
        self.graph, self.weights, self.allowance = Graph(), weights, Allowance()
        self.has_regions = has_regions
        """Whether the graph may hold While and If."""
        self.tensors: dict[str, Tensor] = {}
        self.kept: list[str] = []
        """The names under which the current call saves tensors, in case it is postponed to the next segment."""
        self._caller, self._depth = "", 0
        self._cast_from: dict[Tensor, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors.get(name) or self.weights.by_name[name]

    def begin(self, caller: str) -> None:
        """Call this before translating each top-level call, with a unique name for it."""
        self._caller, self.kept = caller, []

    def keep(self, tensor: Tensor) -> Tensor:
        """Save a tensor in case the call is postponed. When it resumes, this returns the computed tensor."""
        if self._depth:
            return tensor
        self.kept.append(f"{self._caller}?{len(self.kept)}")
        return self.tensors.setdefault(self.kept[-1], tensor)

    def known(self, tensor: Tensor) -> Array:
        """The values of a tensor that decides a shape. If only a run gives them, this raises Postponed."""
        kept = self.keep(tensor)
        if kept.data is None:
            raise Postponed(kept)
        return kept.data

    def noise(self) -> Tensor:
        """The hidden input that seeds random ops."""
        if self._depth:  # each iteration of a loop needs new numbers
            raise Postponed
        return self.graph.inputs.get(NOISE) or self.graph.input(NOISE, (2,), np.uint64)

    def constant(self, values: ArrayLike, dtype: DTypeLike | None, name: str) -> Tensor:
        """A constant tensor. A number, or a tuple of numbers, may hold open sizes."""
        numbers: Sequence[Any] = values if isinstance(values, tuple) else [values]
        if not is_open(*numbers):
            return self.graph.constant(values, dtype, name=name)
        sizes = constant_of_sizes(name, TensorType([len(numbers)] if numbers is values else [], np.int64), numbers)
        return sizes if sizes.dtype == dtype else self.add(ops.Cast(np.dtype(dtype).name), [sizes], name)[0]

    def whole(self, tensor: Tensor) -> int | None:
        """The tensor's one element, if it is a known whole number. It may be an open size cast to a float."""
        data = self._cast_from.get(tensor, tensor).data
        number = None if data is None else data.item()
        return (int(number) if number.is_integer() else None) if isinstance(number, float) else number

    def add(self, op: Op, inputs: Sequence[Tensor], name: str) -> tuple[Tensor, ...]:
        """Add a node and return its outputs, which are folded to constants if its inputs are constants."""
        node = self.graph.add_node(op, *inputs, name=name)
        if any(x.data is None for x in inputs):
            return node.outputs
        if isinstance(op, ops.Cast) and holds_sizes(inputs[0]) and node.output.dtype.itemsize >= 4:
            self._cast_from[node.output] = inputs[0]
        key = None if len(node.outputs) > 1 or depends_on_sizes(node) else (op, *inputs)
        earlier = self.weights.folded.get(key)
        if (constants := (earlier,) if earlier else fold(node, self.allowance)) is None:
            return node.outputs
        self.graph.nodes.pop()
        if key:
            self.weights.folded[key] = constants[0]
        return constants

    def parameter(self, type_: TensorType) -> Tensor:
        """A tensor for a region to read, which no node produces."""
        self.graph.input("<parameter>", type_.shape, type_.dtype)
        return self.graph.inputs.pop("<parameter>")

    @contextlib.contextmanager
    def region(self, types: Sequence[TensorType] = ()) -> Iterator[Region]:
        """Collect the nodes added inside this context. They may read its parameters and any earlier tensor."""
        region, start = Region(list(map(self.parameter, types)), []), len(self.graph.nodes)
        self._depth += 1
        try:
            yield region
        finally:
            self._depth -= 1
            region.nodes.extend(self.graph.nodes[start:])
            del self.graph.nodes[start:]


def _numbered(tensors: Sequence[Tensor]) -> Mapping[str, Tensor]:
    return {str(position): tensor for position, tensor in enumerate(tensors)}
