"""Cuts a graph into parts that each run on one backend."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...backend import Backend
from ...errors import UnsupportedError
from ...graph import Graph, Node, Tensor
from ...text import describe_reasons
from .placement import Placement


@dataclass(frozen=True)
class Partition:
    """A part of a graph that one backend compiles. `is_match` marks a pattern from `Backend.match`."""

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
    partition_of: dict[Tensor, int] = {}
    exported = set(graph.outputs.values())
    for last in graph.nodes:
        backend, match = placements[last].backend, placements[last].match
        if backend is None:
            raise UnsupportedError(f"no backend supports {last} ({describe_reasons(placements[last].reasons)})")
        if match and last is not match.nodes[-1]:
            continue
        earliest = len(groups) if match else max((partition_of.get(tensor, 0) for tensor in last.inputs), default=0)
        joinable = (i for i in range(earliest, len(groups)) if groups[i].backend is backend and not groups[i].is_match)
        index = next(joinable, len(groups))
        if index == len(groups):
            groups.append(_Group(backend, [], match is not None))
        for node in match.nodes if match else [last]:
            groups[index].nodes.append(node)
            exported.update(tensor for tensor in node.inputs if partition_of.get(tensor) != index)
            partition_of.update(dict.fromkeys(node.outputs, index))
    return [Partition(group.backend, extract(group.nodes, exported), group.is_match) for group in groups]


def halves(part: Partition) -> tuple[Partition, Partition]:
    """Split a partition in two where the fewest bytes cross, within the middle half of the nodes."""
    nodes, outputs = part.graph.nodes, set(part.graph.outputs.values())
    last_reader = {tensor: position for position, node in enumerate(nodes) for tensor in node.inputs}
    change = [0] * (len(nodes) + 1)
    for position, node in enumerate(nodes):
        for tensor in node.outputs:
            change[position + 1] += tensor.type.nbytes
            change[last_reader.get(tensor, position) + 1] -= tensor.type.nbytes
    crossing, margin = list(itertools.accumulate(change)), max(len(nodes) // 4, 1)
    cut = min(range(margin, len(nodes) - margin + 1), key=lambda cut: (crossing[cut], abs(2 * cut - len(nodes))))
    first = extract(nodes[:cut], outputs.union(*(node.inputs for node in nodes[cut:])))
    return Partition(part.backend, first, False), Partition(part.backend, extract(nodes[cut:], outputs), False)


def extract(nodes: Sequence[Node[Any]], exported: Collection[Tensor]) -> Graph:
    """The graph of these nodes, whose outputs are those of their results that are `exported`."""
    produced = dict.fromkeys(tensor for node in nodes for tensor in node.outputs)
    inputs = dict.fromkeys(x for node in nodes for x in node.inputs if x.data is None and x not in produced)
    outputs = [tensor for tensor in produced if tensor in exported]
    return Graph.of(
        {f"input {index}": tensor for index, tensor in enumerate(inputs)},
        nodes,
        {f"output {index}": tensor for index, tensor in enumerate(outputs)},
    )
