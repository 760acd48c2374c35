"""STABLEHLO_COMPOSITE, which calls another subgraph: its decomposition.

That is always inlined, whatever the composite's name. The passes then find attention and normalisation in its nodes,
and so cannot come to compute something else than the interpreter would.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from ...errors import DelegateError, GraphError, UnsupportedError
from ...graph import Tensor
from ...graph.graph import MAX_NODES
from ..importer import Importer, Source, imports
from ..subgraph import COMPOSITE, HostNode, Subgraph

_DEEPEST = 16


@imports(COMPOSITE, newest_version=1)
def composite(node: Source) -> Sequence[Tensor]:
    outer = node._importer
    body = outer.subgraph.decomposition_of(node.host)
    if body.flaw:
        raise UnsupportedError(f"in its decomposition, {body.flaw}")
    if (len(body.inputs), len(body.ordered_outputs)) != (len(node.host.inputs), len(node.host.outputs)):
        raise GraphError(f"it has other numbers of inputs and outputs than its decomposition, subgraph {body.number}")
    inliner = _Inliner(outer, body)
    for position, index in enumerate(body.inputs):
        inliner.bind(index, node._tensor(position))
    sources = [inliner.add_inner(inner) for inner in body.nodes.values()]
    results = [inliner.tensor(index) for index in body.ordered_outputs]

    read = set(body.ordered_outputs).union(*(source.read for source in sources))
    static = _needed_by_value(sources)
    for index in sorted(static.difference(body.inputs)):
        if inliner.tensor(index).data is None:
            raise UnsupportedError(f"a shape in its decomposition depends on {body.name(index)!r}, computed there")
    for inner, index in zip(body.inputs, node.host.inputs, strict=True):
        node.read.update([index] if inner in read else [])
        node.static.update([index] if inner in static else [])
    node.nodes += (added for source in sources for added in source.nodes)
    node.has_guessed |= any(source.has_guessed for source in sources)
    return results


class _Inliner(Importer):
    """Adds the nodes of a decomposition to the graph of the importer that met the composite."""

    def __init__(self, outer: Importer, body: Subgraph) -> None:
        super().__init__(body, outer._backends, outer.provisional, outer.open_extents)
        self.graph, self.allowance = outer.graph, outer.allowance
        self._callers: tuple[int, ...] = (
            *(outer._callers if isinstance(outer, _Inliner) else ()),
            outer.subgraph.number,
        )
        # Nodes that fold never reach the graph's own limit, and nesting can multiply them without bound.
        self._counter: Iterator[int] = outer._counter if isinstance(outer, _Inliner) else itertools.count()
        if body.number in self._callers:
            raise UnsupportedError(f"its decomposition, subgraph {body.number}, calls itself")
        if len(self._callers) > _DEEPEST:
            raise UnsupportedError(f"composites are nested more than {_DEEPEST} deep")

    def bind(self, index: int, tensor: Tensor) -> None:
        declared = self.subgraph.type(index, tensor.shape)
        if declared != tensor.type:
            raise UnsupportedError(f"its decomposition takes {declared}, but is given {tensor.type}")
        written = (output for node in self.subgraph.nodes.values() for output in node.outputs)
        if index in self.tensors or index in written or self.subgraph.is_read_only(index):
            raise UnsupportedError(f"the input {self.subgraph.name(index)!r} of its decomposition has a second source")
        self.tensors[index] = tensor

    def add_inner(self, node: HostNode) -> Source:
        try:
            if next(self._counter) >= MAX_NODES:
                raise UnsupportedError(f"a composite may come to at most {MAX_NODES:,} nodes")
            source = self.add(node)
            if source.updated:
                raise UnsupportedError("it updates a variable")
            if source.lengths or (source.measured and source.has_guessed):
                raise UnsupportedError("its result's shape depends on the data")
        except DelegateError as error:
            raise type(error)(f"node {self.subgraph.number}/{node.index} ({node.op}): {error}") from None
        return source

    def _new_input(self, index: int, preferred: Tensor | None) -> Tensor:
        raise UnsupportedError(f"{self.subgraph.name(index)!r} is a variable, or has no source in the decomposition")


def _needed_by_value(sources: Sequence[Source]) -> set[int]:
    """The tensors whose values become attributes, and all that those are computed from."""
    needed: set[int] = set()
    for source in reversed(sources):
        needed |= source.static | source.measured if needed.isdisjoint(source.host.outputs) else source.read
    return needed
