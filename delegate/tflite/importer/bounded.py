"""Keeps a node whose inputs are bounded (see `runtime/shapes/rows.py`) in the partition that computes them.

A node that cannot take bounded inputs goes to a later partition, which gets the tensors in their true shapes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ...graph import Graph, Tensor, TensorType
from ...runtime.shapes.counts import need
from ...runtime.shapes.rows import Operand, add_on_bounded
from ..host.context import ABSENT
from ..host.subgraph import HostNode
from .registry import Translate
from .source import Scope, Source

_MOST_ELEMENTS = 2**20
"""The largest bounded result. Above it, computing the padding rows costs more than starting another partition."""


def translate_bounded(node: Source, translate: Translate) -> Sequence[Tensor]:
    """Like `translate(node)`, but it passes the lengths on. Raises DelegateError if the node cannot do that."""
    scope, host, subgraph = node.scope, node.host, node.scope.subgraph
    need(not host.custom and not any(subgraph.called_by(host)), "it is a custom op, or calls a subgraph")
    indices = [index for index in dict.fromkeys(host.inputs) if index != ABSENT and not subgraph.constant(index)]

    def build(types: Sequence[TensorType]) -> Graph:
        inner = Scope(subgraph, scope.backends, provisional=True, open_extents=scope.open_extents)
        for index, type_ in zip(indices, types, strict=True):
            inner.tensors[index] = inner.graph.input(str(index), type_.shape, type_.dtype, type_.quantization)
        source = Source(inner, host)
        for position, result in enumerate(translate(source)):
            inner.graph.output(str(position), result)
        need(not (source.has_guessed or source.lengths or source.updated), "its result's shape depends on the data")
        node.read, node.static, node.measured = source.read, source.static, source.measured
        return inner.graph

    operands, start = [Operand(scope.tensor(i), scope.lengths.get(i)) for i in indices], len(scope.graph.nodes)
    results = add_on_bounded(scope.graph, build, operands)
    need(not scope.provisional or all(x.tensor.size <= _MOST_ELEMENTS for x in results), "its result is too large")
    node.nodes, node.carried = scope.graph.nodes[start:], scope.lengths.keys() & indices
    node.lengths = {index: x.length for index, x in zip(host.outputs, results, strict=False) if x.length}
    return [result.tensor for result in results]


def last_bounded(nodes: Iterable[HostNode], lengths: Mapping[int, Tensor], outputs: Iterable[int]) -> list[int]:
    """The bounded tensors whose length no consumer passes on. A backend works back from these to skip rows."""
    ends = [index for index in outputs if index in lengths]
    for node in nodes:
        passed_on = set(map(lengths.get, node.outputs))
        ends += (index for index in node.inputs if index in lengths and lengths[index] not in passed_on)
    return ends
