"""Leaves nodes to the host where it is faster than we could be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ...backend import Backend
from ...graph import Graph, Tensor, ops
from ...runtime.placement.support import ask
from ..host.context import ABSENT
from ..host.subgraph import Subgraph
from .verdict import Verdict

STRANDED = "it is one of a few scalar ops among nodes that stay with the interpreter, which runs them faster"
_A_FEW = 4


def stranded_nodes(
    subgraph: Subgraph, verdicts: Mapping[int, Verdict], imported: Mapping[int, Tensor]
) -> Iterator[int]:
    """The claimed nodes in small groups that handle nothing but scalars, and have only the host's as neighbours."""
    if all(verdict.backend for verdict in verdicts.values()):
        return
    nodes = {index: node for index, node in subgraph.nodes.items() if not verdicts[index].constant}
    makers = {tensor: index for index, node in nodes.items() for tensor in node.outputs if tensor != ABSENT}
    neighbours: dict[int, set[int]] = defaultdict(set)
    for index, node in nodes.items():
        for maker in (makers[tensor] for tensor in node.inputs if tensor in makers):
            neighbours[index].add(maker)
            neighbours[maker].add(index)

    def is_scalar(index: int) -> bool:
        node = nodes[index]
        tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor != ABSENT]
        if any(tensor in imported and imported[tensor].size > 1 for tensor in tensors):  # a model may omit shapes
            return False
        is_plain = not node.custom and not verdicts[index].pattern and not any(subgraph.called_by(node))
        return is_plain and all(set(subgraph.shape(tensor, (2, 2))) <= {1} for tensor in tensors)

    unseen = {index for index in nodes if verdicts[index].backend}
    while unseen:
        group = [unseen.pop()]
        for index in group:  # it grows on the way
            group += neighbours[index] & unseen
            unseen -= neighbours[index]
        around = {other for index in group for other in neighbours[index]}.difference(group)
        if around and len(group) <= _A_FEW and all(map(is_scalar, group)):
            yield from group


def runs_loops(backend: Backend) -> bool:
    """A backend that does not can only ever get a loop's body, whatever that costs."""
    same = Graph()
    same.output("same", same.input("flag", (), bool))
    outer = Graph()
    return bool(ask(backend, outer.add_node(ops.While(same, same), outer.input("flag", (), bool))))
