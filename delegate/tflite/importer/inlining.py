"""Imports a subgraph that a node calls: a composite's decomposition, a branch, or a loop's body or condition."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Sequence

from ...errors import DelegateError, GraphError, UnsupportedError
from ...graph import Graph, Tensor
from ...graph.graph import MAX_NODES
from ...runtime.shapes.size_folding import following_from, is_like_a_shape
from ..host.subgraph import Callee, HostNode
from .idioms import with_idioms
from .importer import Importer
from .source import Source

_DEEPEST = 16


class UnsteadyShapesError(UnsupportedError):
    """Shapes in a callee may differ from one call to the next."""


class Inliner(Importer):
    """Adds the nodes of a callee to the caller's graph, or to one that a loop or a branch will hold."""

    def __init__(self, caller: Source, callee: Callee, role: str, graph: Graph | None = None) -> None:
        outer = caller.scope
        super().__init__(callee, outer.backends, outer.provisional, outer.open_extents)
        self._caller, self._callee, self._role = caller, callee, role
        self.graph, self.allowance = graph or outer.graph, outer.allowance
        self.variables = outer.variables if graph is None else {}
        self.sources: list[Source] = []
        self._callers: tuple[int, ...] = (*getattr(outer, "_callers", ()), outer.subgraph.number)
        if callee.flaw:
            raise UnsupportedError(f"in its {role}, {callee.flaw}")
        if callee.number in self._callers:
            raise UnsupportedError(f"its {role}, subgraph {callee.number}, calls itself")
        if len(self._callers) > _DEEPEST:
            raise UnsupportedError(f"composites, loops and branches are nested more than {_DEEPEST} deep")
        # Constant-folded nodes do not count towards the graph's limit, and nesting can multiply them without bound.
        if not isinstance(outer, Inliner) and _expanded_size(callee, {}, _DEEPEST) > MAX_NODES:
            raise UnsupportedError(f"a composite, a loop or a branch may come to at most {MAX_NODES:,} nodes")

    def call(
        self, operands: Sequence[Tensor], count: int, first: int = 0, varying: Container[int] = ()
    ) -> list[Tensor]:
        """Add the callee's nodes, and return its `count` results.

        `operands` stand for the caller's inputs from position `first` on. No shape may depend on an operand whose
        position is in `varying`.
        """
        callee, caller, role = self._callee, self._caller, self._role
        if (len(callee.inputs), len(callee.ordered_outputs)) != (len(operands), count):
            raise GraphError(f"it has other numbers of inputs and outputs than its {role}, subgraph {callee.number}")
        for index, tensor in zip(callee.inputs, operands, strict=True):
            self._bind(index, tensor)
        self.sources = sources = [self._add_inner(node) for node in with_idioms(callee)]
        results = [self.tensor(index) for index in callee.ordered_outputs]

        read = set(callee.ordered_outputs).union(*(source.read for source in sources))
        static = _needed_by_value(sources)
        steady = [index for position, index in enumerate(callee.inputs) if position not in varying]
        # These inputs will be static when the caller is compiled, so whatever is computed from them is known too.
        counts = (self.tensor(index) for index in steady if self.provisional and self._may_be_a_count(index))
        known = following_from(counts, (added for source in sources for added in source.nodes))
        for index in sorted(static.difference(steady)):
            if self.tensor(index).data is None and self.tensor(index) not in known:
                raise UnsteadyShapesError(f"a shape in its {role} depends on {callee.name(index)!r}, computed there")
        for inner, index in zip(callee.inputs, caller.host.inputs[first:], strict=True):
            caller.read.update([index] if inner in read else [])
            caller.static.update([index] if inner in static else [])
        caller.has_guessed |= any(source.has_guessed for source in sources)
        return results

    def _may_be_a_count(self, index: int) -> bool:
        tensor, is_fixed = self.tensor(index), -1 not in self.subgraph.shape(index, (-1, -1))
        return is_fixed and is_like_a_shape(tensor) and tensor.dtype.kind != "f" and tensor.rank <= 1

    def _bind(self, index: int, tensor: Tensor) -> None:
        declared = self.subgraph.type(index, tensor.shape)
        if declared != tensor.type:
            raise UnsupportedError(f"its {self._role} takes {declared}, but is given {tensor.type}")
        written = (output for node in self.subgraph.nodes.values() for output in node.outputs)
        if index in self.tensors or index in written or self.subgraph.is_read_only(index):
            raise UnsupportedError(f"the input {self.subgraph.name(index)!r} of its {self._role} has a second source")
        self.tensors[index] = tensor

    def _add_inner(self, node: HostNode) -> Source:
        try:
            source = self.add(node)
            if source.updated:
                raise UnsupportedError("it updates a variable")
            if source.lengths or (source.measured and source.has_guessed):
                raise UnsteadyShapesError("its result's shape depends on the data")
        except DelegateError as error:
            raise type(error)(f"node {self.subgraph.number}/{node.index} ({node.op}): {error}") from None
        return source

    def _new_input(self, index: int, preferred: Tensor | None) -> Tensor:
        raise UnsupportedError(f"{self.subgraph.name(index)!r} is a variable, or has no source in the {self._role}")


def _expanded_size(callee: Callee, known: dict[int, int], depth: int) -> int:
    """The callee's node count with all calls inlined. Invalid calls count as 0, since importing them fails anyway."""
    if depth and callee.number not in known:
        known[callee.number], size = 0, len(callee.nodes)
        for node in callee.nodes.values():
            with contextlib.suppress(DelegateError):
                size += sum(_expanded_size(inner, known, depth - 1) for inner in callee.callees_of(node))
        known[callee.number] = size
    return known.get(callee.number, 0)


def inline(
    caller: Source, callee: Callee, role: str, operands: Sequence[Tensor], first: int = 0, varying: Container[int] = ()
) -> list[Tensor]:
    """Add the nodes of a callee to the caller's own, and return its results. See `Inliner.call`."""
    inliner = Inliner(caller, callee, role)
    results = inliner.call(operands, len(caller.host.outputs), first, varying)
    caller.nodes += (added for source in inliner.sources for added in source.nodes)
    return results


def _needed_by_value(sources: Sequence[Source]) -> set[int]:
    """The tensors whose values become attributes, and all that those are computed from."""
    needed: set[int] = set()
    for source in reversed(sources):
        needed |= source.static | source.measured if needed.isdisjoint(source.host.outputs) else source.read
    return needed
