"""The option `asymmetric_activations`: each dynamic-range op that can give its rows a zero point does.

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
# Each form is made once, so that the lowering which answered `supports` is found again when compiling.
_FORMS: weakref.WeakKeyDictionary[Node[Any], Node[Any]] = weakref.WeakKeyDictionary()


def has_the_choice(node: Node[Any]) -> bool:
    """Whether it quantises a float input, and can do so with a zero point or without."""
    if not isinstance(node.op, WITH_THE_CHOICE):
        return False
    return node.inputs[0].dtype == "float32" and any(x.dtype != "float32" for x in node.inputs)


def is_symmetric(node: Node[Any]) -> bool:
    """Whether it has that choice, and uses no zero point."""
    return has_the_choice(node) and not node.op.asymmetric


def preferred_form(node: Node[Any], options: Options) -> Node[Any]:
    """The node as the options would have it, with the same tensors. It is the same object if they change nothing."""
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
