"""Rewrites of a graph. Each takes time in proportion to the number of nodes.

Finding attention and normalisations, hoisting products and splitting off uniform channels change how floats round. The
other passes are bit-exact.
"""

from __future__ import annotations

from ...backend import Backend
from ...graph import Graph
from ...graph.ops.control import with_inner_graphs
from ...graph.rewriting import Accepts, GraphPass, remove_dead_nodes
from ...sizes import for_the_general_case
from ..placement.support import ask
from .attention import find_attention
from .folding import fold_constants
from .hoisting import hoist_products
from .layout import cancel_rearrangements
from .neighbours import fold_activations, fold_paddings, restore_dilations
from .normalization import find_normalizations
from .planes import resize_planes
from .uniform_channels import split_uniform_channels
from .unused_channels import drop_unused_channels

__all__ = ["fold_constants", "remove_dead_nodes", "simplify"]


def _rearrange(graph: Graph, accepts: Accepts = lambda _: True) -> Graph:
    """Cancel transpositions first, since only those that remain show which images are stored channels-first."""
    graph = cancel_rearrangements(graph, accepts)
    in_planes = resize_planes(graph, accepts)
    return graph if in_planes is graph else cancel_rearrangements(in_planes, accepts)


_PASSES: tuple[GraphPass, ...] = (
    hoist_products,
    find_normalizations,
    find_attention,
    _rearrange,
    restore_dilations,
    fold_paddings,
    fold_activations,
    split_uniform_channels,
    drop_unused_channels,
)


@for_the_general_case
def simplify(graph: Graph, backend: Backend) -> Graph:
    """Apply each rewrite whose result the backend supports, also in loops and branches. Keeps inputs and outputs."""
    nodes = [with_inner_graphs(node, lambda inner: simplify(inner, backend)) for node in graph.nodes]
    graph = remove_dead_nodes(Graph.of(graph.inputs, nodes, graph.outputs))
    for each in _PASSES:
        graph = each(graph, lambda node: ask(backend, node))
    return graph
