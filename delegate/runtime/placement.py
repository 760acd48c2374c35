"""Chooses a backend for each node."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..backend import Backend, Options, create_backend
from ..backend.bundle import load_bundle
from ..errors import BackendUnavailableError, OptionError
from ..graph import Graph, Node, Tensor
from .diagnostics import start_logging

Barred = Mapping[Tensor, Mapping[str, str]]
"""By a node's first output, which outlasts rewrites of the node: the backends to pass over, with reasons."""


@dataclass(frozen=True)
class Placement:
    """The first backend that supports a node, if any, and why each one before it declined."""

    backend: Backend | None
    reasons: dict[str, str]


def open_backends(options: Options) -> list[Backend]:
    """The chosen backends that work here. Each one that does not is a warning, and none at all is an error."""
    if not options.backends:
        raise OptionError("the list of backends is empty")
    start_logging(options)
    if options.cached_network_filepath and not options.save_cached_network:
        load_bundle(options.cached_network_filepath)
    backends, problems = {}, []
    for name in options.backends:
        try:
            backend = create_backend(name, options)
            backends[backend.name] = backend
        except BackendUnavailableError as error:
            problems.append(f"{name} is unavailable: {error}")
    if not backends:
        raise BackendUnavailableError("; ".join(problems))
    for problem in problems:
        warnings.warn(problem, stacklevel=3)
    return list(backends.values())


def place(graph: Graph, backends: Sequence[Backend], barred: Barred) -> dict[Node[Any], Placement]:
    return {node: place_node(node, backends, barred.get(node.output, {})) for node in graph.nodes}


def place_node(node: Node[Any], backends: Sequence[Backend], barred: Mapping[str, str]) -> Placement:
    reasons: dict[str, str] = {}
    for backend in backends:
        reason = barred.get(backend.name) or backend.supports(node).reason
        if reason is None:
            return Placement(backend, reasons)
        reasons[backend.name] = reason
    return Placement(None, reasons)


def describe_reasons(reasons: dict[str, str]) -> str:
    return "; ".join(f"{who}: {reason}" for who, reason in reasons.items())
