"""Cuts a graph into parts that each run on one backend."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..backend import Backend
from ..errors import UnsupportedError
from ..graph import Graph, Node, Tensor
from .placement import Placement, describe_reasons


@dataclass(frozen=True)
class Partition:
    backend: Backend
    graph: Graph


def partition(graph: Graph, placements: Mapping[Node[Any], Placement]) -> list[Partition]:
    """Partitions in the order in which they run.

    A node joins the earliest partition of its backend that is not before any of its producers. Data thus only
    flows forwards through the list, which rules out cycles.
    """
    groups: list[tuple[Backend, list[Node[Any]]]] = []
    home: dict[Tensor, int] = {}
    exported = set(graph.outputs.values())
    for node in graph.nodes:
        backend = placements[node].backend
        if backend is None:
            raise UnsupportedError(f"no backend supports {node} ({describe_reasons(placements[node].reasons)})")
        earliest = max((home.get(tensor, 0) for tensor in node.inputs), default=0)
        index = next((i for i in range(earliest, len(groups)) if groups[i][0] is backend), len(groups))
        if index == len(groups):
            groups.append((backend, []))
        groups[index][1].append(node)
        exported.update(tensor for tensor in node.inputs if home.get(tensor) != index)
        home.update(dict.fromkeys(node.outputs, index))
    return [Partition(backend, _extract(nodes, exported)) for backend, nodes in groups]


def _extract(nodes: list[Node[Any]], exported: set[Tensor]) -> Graph:
    produced = dict.fromkeys(tensor for node in nodes for tensor in node.outputs)
    inputs = dict.fromkeys(x for node in nodes for x in node.inputs if x.data is None and x not in produced)
    outputs = [tensor for tensor in produced if tensor in exported]
    return Graph.of(
        {f"input {index}": tensor for index, tensor in enumerate(inputs)},
        nodes,
        {f"output {index}": tensor for index, tensor in enumerate(outputs)},
    )
