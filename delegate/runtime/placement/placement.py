"""Chooses a backend for each node."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...backend import Backend, Tolerance
from ...graph import Graph, Node, Tensor
from .asymmetry import preferred_form
from .matching import Match, find_matches
from .support import ask, ask_accuracy

Barred = Mapping[Tensor, Mapping[str, str]]
"""By a node's first output, which outlasts rewrites of the node: the backends to pass over, with reasons."""


@dataclass(frozen=True)
class Placement:
    """The first backend that supports a node, if any, and why each one before it declined."""

    backend: Backend | None
    reasons: dict[str, str]
    match: Match | None = None
    """The pattern as part of which the backend takes the node."""
    form: Node[Any] | None = None
    """What the backend agreed to compute: the node itself, or its asymmetric form."""


def place(graph: Graph, backends: Sequence[Backend], barred: Barred) -> dict[Node[Any], Placement]:
    placements = {node: place_node(node, backends, barred.get(node.output, {})) for node in graph.nodes}

    def is_candidate(node: Node[Any], backend: Backend) -> bool:
        return is_open(placements[node], backend, barred.get(node.output, {}))

    matches = find_matches(graph, backends, is_candidate)
    return placements | {node: matched(placements[node], match) for match in matches for node in match.nodes}


def as_agreed(placements: Mapping[Node[Any], Placement]) -> dict[Node[Any], Placement]:
    """The same, with each node in the form that its backend computes."""
    matches = {match: _preferred_match(match) for match in {each.match for each in placements.values()} if match}
    agreed = {}
    for node, placement in placements.items():
        if placement.match:
            match = matches[placement.match]
            agreed[match.nodes[placement.match.nodes.index(node)]] = matched(placement, match)
        else:
            agreed[placement.form or node] = placement
    return agreed


def _preferred_match(match: Match) -> Match:
    """The pattern with its nodes in their preferred forms, if the backend matches those too."""
    backend = match.backend
    preferred = Match(backend, tuple(preferred_form(node, backend.options) for node in match.nodes))
    if preferred == match or preferred in find_matches(Graph.of({}, preferred.nodes, {}), [backend], lambda *_: True):
        return preferred
    return match


def stated_accuracy(placements: Mapping[Node[Any], Placement]) -> str:
    """In words, what the backends say of these nodes. It is empty where they keep to the ops' own tolerances."""
    stating = (
        (node, each.backend) for node, each in placements.items() if each.backend and states_accuracy(each.backend)
    )
    stated = dict.fromkeys(ask_accuracy(backend, node) for node, backend in stating)
    return ", ".join(str(each) for each in stated if each != Tolerance())


def states_accuracy(backend: Backend) -> bool:
    return type(backend).stated_accuracy is not Backend.stated_accuracy


def is_open(placement: Placement, backend: Backend, barred: Mapping[str, str]) -> bool:
    """Whether a pattern of this backend may have the node, which it may unless a preferred backend wants it."""
    return backend.name not in barred and (placement.backend is backend or backend.name in placement.reasons)


def matched(placement: Placement, match: Match) -> Placement:
    preferred = itertools.takewhile(lambda item: item[0] != match.backend.name, placement.reasons.items())
    return Placement(match.backend, dict(preferred), match)


def place_node(node: Node[Any], backends: Sequence[Backend], barred: Mapping[str, str]) -> Placement:
    reasons: dict[str, str] = {}
    for backend in backends:
        for form in dict.fromkeys([preferred_form(node, backend.options), node]):
            reason = barred.get(backend.name) or ask(backend, form).reason
            if reason is None:
                return Placement(backend, reasons, form=form)
        reasons[backend.name] = str(reason)
    return Placement(None, reasons)
