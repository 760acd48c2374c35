"""Asks a backend about nodes, partitions and patterns. An exception from it becomes a warning and a refusal."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...backend import Backend, Support, Tolerance
from ...backend.contract import traits_of
from ...errors import BackendWarning
from ...graph import Graph, Node, Tensor
from ...graph.ops.control import inner_nodes
from ...graph.rewriting import Links

CHECK_RAISED = "its support check raised"


def ask(backend: Backend, node: Node[Any]) -> Support:
    """Whether the backend supports a node. For a loop or a branch, it must also support each node inside."""
    for inner in inner_nodes(node):
        if not (answer := _ask(backend, backend.supports, inner)):
            return Support.no(f"{answer.reason} (its {inner})")
    return _ask(backend, backend.supports, node)


def ask_worthwhile(backend: Backend, graph: Graph) -> Support:
    """Whether the backend finds a partition worth running."""
    return _ask(backend, backend.worthwhile, graph)


def ask_accuracy(backend: Backend, node: Node[Any]) -> Tolerance:
    """The backend's stated accuracy for a node, or no extra tolerance if asking fails."""
    try:
        return Tolerance() + backend.stated_accuracy(node)
    except Exception as error:
        warnings.warn(f"{backend.name} failed to state its accuracy: {error!r}", BackendWarning, stacklevel=2)
        return Tolerance()


def _ask(backend: Backend, check: Callable[[Any], Support], subject: object) -> Support:
    """Call a check. An exception becomes a warning and a refusal, so that the other backends are still tried."""
    try:
        answer = check(subject)
        if not isinstance(answer, Support):
            raise TypeError(f"the answer must be Support.yes() or Support.no(reason), not {answer!r}")
    except Exception as error:
        warnings.warn(f"the support check of {backend.name} raised {error!r}", BackendWarning, stacklevel=2)
        return Support.no(f"{CHECK_RAISED} {error!r}")
    return answer


class Match(NamedTuple):
    """A pattern's nodes, in the order in which they run. Only the last one's results are read from outside."""

    backend: Backend
    nodes: tuple[Node[Any], ...]


def find_matches(
    graph: Graph, backends: Sequence[Backend], is_candidate: Callable[[Node[Any], Backend], bool]
) -> Iterator[Match]:
    """Matches that share no node, among the nodes that each backend may take. Later nodes are tried first."""
    backends = [backend for backend in backends if traits_of(backend).may_match]
    if not backends:
        return
    positions = {node: position for position, node in enumerate(graph.nodes)}
    readers = Links(graph).readers
    taken: set[Node[Any]] = set()
    for backend in backends:
        candidates = [node for node in graph.nodes if node not in taken and is_candidate(node, backend)]
        producers = Links(Graph.of({}, candidates, {})).producers
        for last in reversed(candidates):
            nodes = set() if last in taken else _ask_match(backend, last, producers)
            earlier = nodes - {last}
            is_private = all(set(readers[tensor]) <= nodes for node in earlier for tensor in node.outputs)
            if (
                nodes
                and is_private
                and all(positions[node] < positions[last] and node not in taken for node in earlier)
            ):
                taken |= nodes
                yield Match(backend, tuple(sorted(nodes, key=positions.__getitem__)))


def _ask_match(backend: Backend, last: Node[Any], producers: Mapping[Tensor, Node[Any]]) -> set[Node[Any]]:
    try:
        nodes = set(backend.match(last, producers))
        if nodes and (last not in nodes or any(producers.get(node.output) is not node for node in nodes)):
            raise ValueError("a match must consist of the node itself and of nodes from `producers`")
    except Exception as error:
        warnings.warn(f"{backend.name} failed to match a pattern: {error!r}", BackendWarning, stacklevel=2)
        return set()
    return nodes
