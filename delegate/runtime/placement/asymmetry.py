"""The option `asymmetric_activations`: dynamic-range ops quantise their rows with a zero point wherever they can.

A backend is offered that form of a node first, and the node as it was written if it declines.
"""

from __future__ import annotations

import dataclasses
import weakref
from typing import Any

from ...backend import Options
from ...graph import Graph, Node, ops
from ...graph.ops.control import with_inner_graphs

WITH_THE_CHOICE = ops.FullyConnected, ops.BatchMatMul, ops.Lstm, ops.Rnn, ops.Svdf
# Cache each form, so that compiling finds the lowering that `supports` already made for it.
_FORMS: weakref.WeakKeyDictionary[Node[Any], Node[Any]] = weakref.WeakKeyDictionary()


def has_the_choice(node: Node[Any]) -> bool:
    """Whether the node quantises a float input, and can do so with or without a zero point."""
    if not isinstance(node.op, WITH_THE_CHOICE):
        return False
    return node.inputs[0].dtype == "float32" and any(x.dtype != "float32" for x in node.inputs)


def is_symmetric(node: Node[Any]) -> bool:
    """Whether the node has that choice, and uses no zero point."""
    return has_the_choice(node) and not node.op.asymmetric


def preferred_form(node: Node[Any], options: Options) -> Node[Any]:
    """The form of the node that the options prefer, with the same tensors; the node itself if nothing changes."""
    return _asymmetric(node) if options.asymmetric_activations else node


def _asymmetric(node: Node[Any]) -> Node[Any]:
    if node in _FORMS:
        return _FORMS[node]
    if is_symmetric(node):
        form = dataclasses.replace(node, op=dataclasses.replace(node.op, asymmetric=True))
    else:
        form = with_inner_graphs(node, _asymmetric_graph)
    if form is not node:
        _FORMS[node] = form
    return form


def _asymmetric_graph(graph: Graph) -> Graph:
    return Graph.of(graph.inputs, map(_asymmetric, graph.nodes), graph.outputs)
