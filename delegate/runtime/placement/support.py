"""Asks a backend about nodes, without trusting it to answer."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from ...backend import Backend, Support, Tolerance
from ...errors import BackendWarning
from ...graph import Graph, Node
from ...graph.ops.control import inner_nodes

CHECK_RAISED = "its support check raised"


def ask(backend: Backend, node: Node[Any]) -> Support:
    """A loop or a branch is supported only if each node in it is too."""
    for inner in inner_nodes(node):
        if not (answer := _ask(backend, backend.supports, inner)):
            return Support.no(f"{answer.reason} (its {inner})")
    return _ask(backend, backend.supports, node)


def ask_worthwhile(backend: Backend, graph: Graph) -> Support:
    return _ask(backend, backend.worthwhile, graph)


def ask_accuracy(backend: Backend, node: Node[Any]) -> Tolerance:
    """A backend that fails to say is held to the op's own tolerance."""
    try:
        return Tolerance() + backend.stated_accuracy(node)
    except Exception as error:
        warnings.warn(f"{backend.name} failed to state its accuracy: {error!r}", BackendWarning, stacklevel=2)
        return Tolerance()


def _ask(backend: Backend, check: Callable[[Any], Support], subject: object) -> Support:
    """A check that fails is a warning and a refusal, so that the other backends still get their turn."""
    try:
        answer = check(subject)
        if not isinstance(answer, Support):
            raise TypeError(f"the answer must be Support.yes() or Support.no(reason), not {answer!r}")
    except Exception as error:
        warnings.warn(f"the support check of {backend.name} raised {error!r}", BackendWarning, stacklevel=2)
        return Support.no(f"{CHECK_RAISED} {error!r}")
    return answer
