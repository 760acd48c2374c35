"""Rewrites of a graph. Each takes time in proportion to the number of nodes.

Finding attention and normalisations, hoisting products and splitting off uniform channels change how floats round.
The others change no bit.
"""

from __future__ import annotations

from ...backend import Backend
from ...graph import Graph
from ...graph.ops.control import with_inner_graphs
from ..placement.support import ask
from .activations import fold_activations
from .attention import find_attention
from .convolutions import fold_paddings, restore_dilations
from .hoisting import hoist_products
from .layout import cancel_rearrangements
from .normalization import find_normalizations
from .pruning import fold_constants, remove_dead_nodes
from .uniform_channels import split_uniform_channels

__all__ = ["fold_constants", "remove_dead_nodes", "simplify"]

_REWRITES = (
    hoist_products,
    find_normalizations,
    find_attention,
    cancel_rearrangements,
    restore_dilations,
    fold_paddings,
    fold_activations,
    split_uniform_channels,
)


def simplify(graph: Graph, backend: Backend) -> Graph:
    """A partition with the same input and output tensors, by every rewrite whose result the backend supports."""
    nodes = [with_inner_graphs(node, lambda inner: simplify(inner, backend)) for node in graph.nodes]
    graph = Graph.of(graph.inputs, nodes, graph.outputs)
    for rewrite in _REWRITES:
        rewritten = remove_dead_nodes(rewrite(graph))
        # A node that kept its op and outputs has at most been given another tensor of the same type.
        accepted = {node.outputs: node.op for node in graph.nodes}
        if all(accepted.get(node.outputs) is node.op or ask(backend, node) for node in rewritten.nodes):
            graph = rewritten
    return graph
