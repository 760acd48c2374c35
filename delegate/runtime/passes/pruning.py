"""Leaves out the nodes that need not run."""

from __future__ import annotations

import dataclasses
from typing import Any

from ...backend import Options
from ...graph import Graph, Node, Tensor
from ..placement.asymmetry import preferred_form
from .folding import Allowance, fold


def fold_constants(graph: Graph, options: Options | None = None) -> Graph:
    """Nodes are computed in the form that `options` prefer, or else as they were written."""
    known: dict[Tensor, Tensor] = {}
    nodes, allowance = [], Allowance()
    for original in graph.nodes:
        node = _with_inputs(original, known)
        if (constants := fold(preferred_form(node, options) if options else node, allowance)) is None:
            nodes.append(node)
        else:
            known.update(zip(node.outputs, constants, strict=True))
    return Graph.of(graph.inputs, nodes, {name: known.get(tensor, tensor) for name, tensor in graph.outputs.items()})


def remove_dead_nodes(graph: Graph) -> Graph:
    live, nodes = set(graph.outputs.values()), []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            live.update(node.inputs)
            nodes.append(node)
    return Graph.of(graph.inputs, reversed(nodes), graph.outputs)


def _with_inputs(node: Node[Any], replacements: dict[Tensor, Tensor]) -> Node[Any]:
    inputs = tuple(replacements.get(tensor, tensor) for tensor in node.inputs)
    return node if inputs == node.inputs else dataclasses.replace(node, inputs=inputs)
