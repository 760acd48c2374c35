"""Cuts a graph into parts that each run on one backend."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..backend import Backend
from ..errors import UnsupportedError
from ..graph import Graph, Node, Tensor
from ..text import describe_reasons
from .placement import Placement


@dataclass(frozen=True)
class Partition:
    backend: Backend
    graph: Graph
    is_match: bool


class _Group(NamedTuple):
    backend: Backend
    nodes: list[Node[Any]]
    is_match: bool


def partition(graph: Graph, placements: Mapping[Node[Any], Placement]) -> list[Partition]:
    """Partitions in the order in which they run.

    A node joins the earliest partition of its backend that is not before any of its producers. Data thus only
    flows forwards through the list, which rules out cycles. A pattern is a partition of its own, at its last node.
    """
    groups: list[_Group] = []
    home: dict[Tensor, int] = {}
    exported = set(graph.outputs.values())
    for last in graph.nodes:
        backend, match = placements[last].backend, placements[last].match
        if backend is None:
            raise UnsupportedError(f"no backend supports {last} ({describe_reasons(placements[last].reasons)})")
        if match and last is not match.nodes[-1]:
            continue
        earliest = len(groups) if match else max((home.get(tensor, 0) for tensor in last.inputs), default=0)
        joinable = (i for i in range(earliest, len(groups)) if groups[i].backend is backend and not groups[i].is_match)
        index = next(joinable, len(groups))
        if index == len(groups):
            groups.append(_Group(backend, [], match is not None))
        for node in match.nodes if match else [last]:
            groups[index].nodes.append(node)
            exported.update(tensor for tensor in node.inputs if home.get(tensor) != index)
            home.update(dict.fromkeys(node.outputs, index))
    return [Partition(group.backend, _extract(group.nodes, exported), group.is_match) for group in groups]


def _extract(nodes: list[Node[Any]], exported: set[Tensor]) -> Graph:
    produced = dict.fromkeys(tensor for node in nodes for tensor in node.outputs)
    inputs = dict.fromkeys(x for node in nodes for x in node.inputs if x.data is None and x not in produced)
    outputs = [tensor for tensor in produced if tensor in exported]
    return Graph.of(
        {f"input {index}": tensor for index, tensor in enumerate(inputs)},
        nodes,
        {f"output {index}": tensor for index, tensor in enumerate(outputs)},
    )
