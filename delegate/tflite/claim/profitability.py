"""Finds the nodes that a backend could run, but that are faster elsewhere.

This must be decided while nodes are claimed, since a delegated node cannot be handed back to TFLite.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...backend import Backend
from ...backend.contract import traits_of
from ...graph import Graph, Node, Tensor, ops
from ...runtime.placement.partition import extract
from ...runtime.placement.placement import Placement
from ...runtime.placement.support import ask, ask_worthwhile
from ..host.context import ABSENT
from ..host.subgraph import Subgraph
from .verdict import Verdict

Placements = Mapping[Node[Any], Placement]
STRANDED = "it is one of a few scalar ops among nodes that stay with the interpreter, which runs them faster"
_A_FEW = 4


def stranded_nodes(
    subgraph: Subgraph, verdicts: Mapping[int, Verdict], imported: Mapping[int, Tensor]
) -> Iterator[int]:
    """The claimed nodes that form small scalar-only groups between nodes that stay with TFLite."""
    if all(verdict.backend for verdict in verdicts.values()):
        return
    nodes = {index: node for index, node in subgraph.nodes.items() if not verdicts[index].constant}
    makers = {tensor: index for index, node in nodes.items() for tensor in node.outputs if tensor != ABSENT}
    neighbours: dict[int, set[int]] = defaultdict(set)
    for index, node in nodes.items():
        for maker in (makers[tensor] for tensor in node.inputs if tensor in makers):
            neighbours[index].add(maker)
            neighbours[maker].add(index)

    def is_scalar(index: int) -> bool:
        node = nodes[index]
        tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor != ABSENT]
        if any(tensor in imported and imported[tensor].size > 1 for tensor in tensors):  # a model may omit shapes
            return False
        if not subgraph.shapeless.isdisjoint(tensors):
            return False
        is_plain = not node.custom and not verdicts[index].pattern and not any(subgraph.called_by(node))
        return is_plain and all(set(subgraph.shape(tensor, (2, 2))) <= {1} for tensor in tensors)

    unseen = {index for index in nodes if verdicts[index].backend}
    while unseen:
        group = [unseen.pop()]
        for index in group:  # a breadth-first search: the list grows during the loop
            group += neighbours[index] & unseen
            unseen -= neighbours[index]
        around = {other for index in group for other in neighbours[index]}.difference(group)
        if around and len(group) <= _A_FEW and all(map(is_scalar, group)):
            yield from group


def runs_loops(backend: Backend) -> bool:
    """Whether the backend supports While. If not, it gets a loop body's nodes even if their shapes keep changing."""
    same = Graph()
    same.output("same", same.input("flag", (), bool))
    outer = Graph()
    return bool(ask(backend, outer.add_node(ops.While(same, same), outer.input("flag", (), bool))))


def refused_nodes(
    subgraph: Subgraph, claimed: Mapping[int, Placements], tensors: Mapping[int, Tensor], backends: Sequence[Backend]
) -> Iterator[tuple[int, str, str]]:
    """Each node of a partition that is not worth its transfers, with the backend's name and its reason.

    `claimed` maps each claimed TFLite node to its graph nodes, and `tensors` each TFLite tensor to its graph tensor.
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
    """Predict the partitions by the rule of `runtime.partition`, treating TFLite as one more backend."""
    groups: list[tuple[Backend | None, dict[int, None]]] = []
    group_of: dict[int, int] = {}
    for index, node in subgraph.nodes.items():
        position = max((group_of.get(tensor, 0) for tensor in node.inputs), default=0)
        if index not in claimed or claimed[index]:  # a claimed node with no graph nodes was constant-folded
            backend = [*claimed[index].values()][-1].backend if index in claimed else None
            position = next((i for i in range(position, len(groups)) if groups[i][0] is backend), len(groups))
            if position == len(groups):
                groups.append((backend, {}))
            groups[position][1][index] = None
        group_of.update(dict.fromkeys(node.outputs, position))
    return groups
