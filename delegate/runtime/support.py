"""Asks a backend about a node, without trusting it to answer."""

from __future__ import annotations

import warnings
from typing import Any

from ..backend import Backend, Support
from ..errors import BackendWarning
from ..graph import Node
from ..graph.ops.control import inner_nodes

CHECK_RAISED = "its support check raised"


def ask(backend: Backend, node: Node[Any]) -> Support:
    """A loop or a branch is supported only if each node in it is too."""
    for inner in inner_nodes(node):
        if not (answer := _ask(backend, inner)):
            return Support.no(f"{answer.reason} (its {inner})")
    return _ask(backend, node)


def _ask(backend: Backend, node: Node[Any]) -> Support:
    """A check that fails is a warning and a refusal, so that the other backends still get their turn."""
    try:
        answer = backend.supports(node)
        if not isinstance(answer, Support):
            raise TypeError(f"the answer must be Support.yes() or Support.no(reason), not {answer!r}")
    except Exception as error:
        warnings.warn(f"the support check of {backend.name} raised {error!r}", BackendWarning, stacklevel=2)
        return Support.no(f"{CHECK_RAISED} {error!r}")
    return answer
