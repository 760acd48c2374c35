"""Nodes that are judged as one, and a way to run them apart from the rest of their graph."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..backend import Backend, Timing
from ..errors import BackendUnavailableError, UnsupportedError
from ..graph import Graph, Node, Tensor
from ..graph.ops.elementwise import Elementwise
from ..runtime.compilation import Compilation
from .reference import Values

Unit = tuple[Node[Any], ...]
"""A node, or the nodes of a pattern, which the backend takes only together."""
_BATCH_BYTES = 64 << 20


class Group(NamedTuple):
    units: tuple[Unit, ...]
    outputs: tuple[Tensor, ...]

    @classmethod
    def of(cls, units: Sequence[Unit], everything: Iterable[Node[Any]], results: Collection[Tensor]) -> Group:
        """Its outputs are what the rest of a graph, with these nodes and results, needs of it."""
        nodes = dict.fromkeys(node for unit in units for node in unit)
        needed = {*results, *(tensor for node in everything if node not in nodes for tensor in node.inputs)}
        return cls(tuple(units), tuple(tensor for node in nodes for tensor in node.outputs if tensor in needed))

    @property
    def nodes(self) -> list[Node[Any]]:
        return [node for unit in self.units for node in unit]


def fused_units(units: Sequence[Unit], timings: Iterable[Timing]) -> list[list[Unit]]:
    """Those that share a kernel, by the backend's profile. If that names no nodes, each op and its epilogue."""
    leaders = {unit: unit for unit in units}

    def leader(unit: Unit) -> Unit:
        while leaders[unit] is not unit:
            unit = leaders[unit] = leaders[leaders[unit]]
        return unit

    named: dict[str, list[Unit]] = defaultdict(list)
    readers: dict[Tensor, list[Unit]] = defaultdict(list)
    for unit in units:
        for node in unit:
            named[node.name].append(unit)
            for tensor in dict.fromkeys(node.inputs):
                readers[tensor].append(unit)
    kernels = [[unit for name in timing.nodes for unit in named[name]] for timing in timings if timing.nodes]
    listed = {unit for kernel in kernels for unit in kernel}
    for unit in (unit for unit in units if unit not in listed):  # a view, or part of an op that a pass has found
        following = readers[unit[-1].output]
        if listed or (len(following) == 1 and isinstance(following[0][0].op, Elementwise)):
            kernels.append([unit, *following[:1]])
    for kernel in kernels:
        for unit in kernel:
            leaders[leader(unit)] = leader(kernel[0])
    members: dict[Unit, list[Unit]] = defaultdict(list)
    for unit in units:
        members[leader(unit)].append(unit)
    return [each for each in members.values() if len(each) > 1]


class Bench:
    """Groups side by side in one graph, each on inputs of its own."""

    def __init__(self, groups: Sequence[Group], backend: Backend) -> None:
        self.groups = groups
        self._inputs: dict[Tensor, Tensor] = {}
        nodes = []
        for group in groups:
            inner = {tensor for node in group.nodes for tensor in node.outputs}
            for node in group.nodes:
                inputs = (x if x in inner or x.data is not None else self._input(x) for x in node.inputs)
                nodes.append(dataclasses.replace(node, inputs=tuple(inputs)))
        self._outputs = [tensor for group in groups for tensor in group.outputs]
        graph = Graph.of(_numbered(self._inputs.values()), nodes, _numbered(self._outputs))
        self.pipeline = Compilation(graph, [backend], {}).pipeline

    def run(self, values: Values) -> Values:
        results = [self.pipeline.new_result(position) for position in range(len(self._outputs))]
        self.pipeline.execute([values[tensor].copy() for tensor in self._inputs], results)
        return dict(zip(self._outputs, results, strict=True))

    def _input(self, tensor: Tensor) -> Tensor:
        return self._inputs.setdefault(tensor, Tensor(tensor.name, tensor.type))


def benches(groups: Sequence[Group], backend: Backend) -> Iterator[Bench]:
    """As few as memory allows. A group that the backend cannot hold by itself is left out."""
    if len(groups) > 1 and sum(tensor.type.nbytes for group in groups for tensor in group.outputs) > _BATCH_BYTES:
        bench = None
    else:
        try:
            bench = Bench(groups, backend) if groups else None
        except (BackendUnavailableError, UnsupportedError):
            bench = None
    if bench:
        yield bench
    elif len(groups) > 1:
        yield from benches(groups[: len(groups) // 2], backend)
        yield from benches(groups[len(groups) // 2 :], backend)


def _numbered(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    return {str(position): tensor for position, tensor in enumerate(tensors)}
