"""Finds the patterns of several nodes that backends take as one workload."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...backend import Backend
from ...errors import BackendWarning
from ...graph import Graph, Node, Tensor


class Match(NamedTuple):
    """Nodes in the order in which they run. Only the results of the last are read by anything else."""

    backend: Backend
    nodes: tuple[Node[Any], ...]


def has_patterns(backend: Backend) -> bool:
    return type(backend).match is not Backend.match


def find_matches(
    graph: Graph, backends: Sequence[Backend], is_open: Callable[[Node[Any], Backend], bool]
) -> Iterator[Match]:
    """Matches that share no node, among the nodes that are open to each backend. Later nodes are tried first."""
    if not any(map(has_patterns, backends)):
        return
    positions = {node: position for position, node in enumerate(graph.nodes)}
    readers: dict[Tensor, set[Node[Any] | None]] = defaultdict(set, {x: {None} for x in graph.outputs.values()})
    for node in graph.nodes:
        for tensor in node.inputs:
            readers[tensor].add(node)
    taken: set[Node[Any]] = set()
    for backend in filter(has_patterns, backends):
        candidates = [node for node in graph.nodes if node not in taken and is_open(node, backend)]
        producers = {tensor: node for node in candidates for tensor in node.outputs}
        for last in reversed(candidates):
            nodes = set() if last in taken else _ask(backend, last, producers)
            earlier = nodes - {last}
            closed = all(readers[tensor] <= nodes for node in earlier for tensor in node.outputs)
            if nodes and closed and all(positions[node] < positions[last] and node not in taken for node in earlier):
                taken |= nodes
                yield Match(backend, tuple(sorted(nodes, key=positions.__getitem__)))


def _ask(backend: Backend, last: Node[Any], producers: Mapping[Tensor, Node[Any]]) -> set[Node[Any]]:
    try:
        nodes = set(backend.match(last, producers))
        if nodes and (last not in nodes or any(producers.get(node.output) is not node for node in nodes)):
            raise ValueError("a match must consist of the node itself and of nodes from `producers`")
    except Exception as error:
        warnings.warn(f"{backend.name} failed to match a pattern: {error!r}", BackendWarning, stacklevel=2)
        return set()
    return nodes
