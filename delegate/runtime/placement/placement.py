"""Chooses a backend for each node."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...backend import Backend, Tolerance
from ...graph import Graph, Node, Tensor
from .approximation import approximable
from .asymmetry import preferred_form
from .support import Match, ask, ask_accuracy, find_matches

Barred = Mapping[Tensor, Mapping[str, str]]
"""For each node, the backends that must not take it and why. Keyed by its first output, which rewrites keep."""


@dataclass(frozen=True)
class Placement:
    """The first backend that supports a node, if any, and why each one before it declined."""

    backend: Backend | None
    reasons: dict[str, str]
    match: Match | None = None
    """The matched pattern that the node is part of, if any."""
    form: Node[Any] | None = None
    """What the backend agreed to compute: the node itself, or its asymmetric or approximate form."""


def place(graph: Graph, backends: Sequence[Backend], barred: Barred) -> dict[Node[Any], Placement]:
    placements = {node: place_node(node, backends, barred.get(node.output, {})) for node in graph.nodes}
    if backends[0].options.asymmetric_activations:
        placements |= {node: _approximate(node, placements[node]) for node in approximable(graph)}

    def is_candidate(node: Node[Any], backend: Backend) -> bool:
        return may_match(placements[node], backend, barred.get(node.output, {}))

    matches = find_matches(graph, backends, is_candidate)
    return placements | {node: matched(placements[node], match) for match in matches for node in match.nodes}


def _approximate(node: Node[Any], placement: Placement) -> Placement:
    """Only a backend that states an accuracy for the approximate form gets it."""
    backend, form = placement.backend, dataclasses.replace(node, op=dataclasses.replace(node.op, approximate=True))
    if backend and ask_accuracy(backend, form) != ask_accuracy(backend, node):
        return dataclasses.replace(placement, form=form)
    return placement


def as_agreed(placements: Mapping[Node[Any], Placement]) -> dict[Node[Any], Placement]:
    """The placements with each node replaced by the form that its backend agreed to compute."""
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
    """A description of the accuracy that the backends state for these nodes. Empty if they state none."""
    stated = dict.fromkeys(ask_accuracy(x.backend, x.form or node) for node, x in placements.items() if x.backend)
    return ", ".join(str(each) for each in stated if each != Tolerance())


def may_match(placement: Placement, backend: Backend, barred: Mapping[str, str]) -> bool:
    """Whether the backend may use the node in a pattern: not if it is barred, or an earlier backend took the node."""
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
