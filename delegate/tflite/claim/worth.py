"""Asks the backends about whole partitions while nodes are claimed, since the host never takes a node back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...backend import Backend
from ...backend.contract import traits_of
from ...graph import Node, Tensor
from ...runtime.placement.partition import extract
from ...runtime.placement.placement import Placement
from ...runtime.placement.support import ask_worthwhile
from ..host.subgraph import Subgraph

Placements = Mapping[Node[Any], Placement]


def refused_nodes(
    subgraph: Subgraph, claimed: Mapping[int, Placements], tensors: Mapping[int, Tensor], backends: Sequence[Backend]
) -> Iterator[tuple[int, str, str]]:
    """Each node of a partition that is not worth its transfers, with the backend's name and its reason.

    `claimed` has the graph nodes that each claimed node became, and `tensors` what the host's tensors became.
    """
    if not any(traits_of(backend).may_refuse_partitions for backend in backends):
        return
    for backend, members in _likely_partitions(subgraph, claimed):
        if backend is not None:
            outside = (tensor for i, node in subgraph.nodes.items() if i not in members for tensor in node.inputs)
            exported = {tensors[index] for index in (*subgraph.outputs, *outside) if index in tensors}
            graph = extract([node for index in members for node in claimed[index]], exported)
            if (reason := ask_worthwhile(backend, graph).reason) is not None:
                yield from ((index, backend.name, reason) for index in members)


def _likely_partitions(
    subgraph: Subgraph, claimed: Mapping[int, Placements]
) -> list[tuple[Backend | None, dict[int, None]]]:
    """By the rule of `runtime.partition`, with the host as one more backend."""
    groups: list[tuple[Backend | None, dict[int, None]]] = []
    home: dict[int, int] = {}
    for index, node in subgraph.nodes.items():
        position = max((home.get(tensor, 0) for tensor in node.inputs), default=0)
        if index not in claimed or claimed[index]:  # the others were folded
            backend = [*claimed[index].values()][-1].backend if index in claimed else None
            position = next((i for i in range(position, len(groups)) if groups[i][0] is backend), len(groups))
            if position == len(groups):
                groups.append((backend, {}))
            groups[position][1][index] = None
        home.update(dict.fromkeys(node.outputs, position))
    return groups
