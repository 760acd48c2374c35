"""Groups of nodes that the converter writes for one operation, and that run far better as one."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Container, Iterator
from ctypes import c_int

from ...graph.rewriting import MismatchError, need
from ..host.subgraph import HostNode, Subgraph

SET_ITEM = "set item"


def with_idioms(subgraph: Subgraph) -> list[HostNode]:
    """The subgraph's nodes, with each idiom merged into one node."""
    nodes = dict(subgraph.nodes)
    for merged, idle in set_items(subgraph, subgraph.nodes):
        nodes[merged.index] = merged
        for index in idle:
            del nodes[index]
    return list(nodes.values())


def set_items(subgraph: Subgraph, members: Container[int]) -> Iterator[tuple[HostNode, list[int]]]:
    """Each `x[i] = item` among `members`, as one merged node and the indices of the two slices that it replaces.

    Keras loops collect their results as concatenate(x[:i], item, x[i + 1:]). The two slices change shape in every
    iteration, although the result does not. The merged node's inputs are x, the item and [i, -1, ...].
    """
    joins = [node for node in subgraph.nodes.values() if node.op == "CONCATENATION" and len(node.inputs) == 3]
    joins = [node for node in joins if node.index in members]
    if not joins:
        return
    matcher = _Matcher(subgraph)
    for join in joins:
        try:
            head, tail = matcher.slices_around_item(join)
        except MismatchError:
            continue
        if head.index in members and tail.index in members:
            inputs = head.inputs[0], join.inputs[1], head.inputs[2]
            yield dataclasses.replace(join, op=SET_ITEM, version=1, inputs=inputs), [head.index, tail.index]


class _Matcher:
    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph
        self._producers = subgraph.producers
        self._uses = Counter([*subgraph.outputs, *(i for node in subgraph.nodes.values() for i in node.inputs)])

    def slices_around_item(self, join: HostNode) -> tuple[HostNode, HostNode]:
        before, item, after = join.inputs
        head, tail = self._producer(before, "SLICE"), self._producer(after, "SLICE")
        need(head.inputs[0] == tail.inputs[0] and self._uses[before] == self._uses[after] == 1)
        need(join.options_address is not None and c_int.from_address(join.options_address).value == 0)  # the axis
        need(len({self._subgraph.type(i, ()) for i in (head.inputs[0], *join.inputs, *join.outputs)}) == 1)
        need(self._is_one_row(item))
        need(self._holds(head.inputs[1], 0) and self._holds(tail.inputs[2], -1))
        index, one = self._producer(self._first_of(tail.inputs[1], rest=0), "ADD").inputs
        need(index == self._first_of(head.inputs[2], rest=-1) and self._holds(one, 1))
        return head, tail

    def _is_one_row(self, item: int) -> bool:
        need(item in self._producers and len((maker := self._producers[item]).inputs) == 2)
        if maker.op == "EXPAND_DIMS":
            return self._holds(maker.inputs[1], 0)
        return maker.op == "RESHAPE" and self._subgraph.shape(item, (-1, -1))[:1] == (1,)

    def _first_of(self, vector: int, rest: int) -> int:
        """The scalar s, if the vector is [s, rest, rest, ...]."""
        first, *others = self._producer(vector, "CONCATENATION").inputs
        need(all(self._holds(other, rest) for other in others))
        scalar = self._producer(first, "RESHAPE").inputs[0]
        need(self._subgraph.shape(first) == (1,))
        return scalar

    def _producer(self, tensor: int, op: str) -> HostNode:
        need(tensor in self._producers and self._producers[tensor].op == op)
        return self._producers[tensor]

    def _holds(self, tensor: int, value: int) -> bool:
        constant = self._subgraph.constant(tensor)
        return constant is not None and constant.data is not None and bool((constant.data == value).all())
