"""Builds graphs once for all values of a count that only a run knows: the turn of a loop, or a number of rows.

The front end builds them with a `Size` for each count. The extents that depend on it are then *varying*, and the
conditions that the `Size` has noted tell for which counts the graphs are right.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...errors import GraphError, UnsupportedError
from ...graph import Graph, Tensor, ops
from ...sizes import Size, Trace
from .size_folding import holds_sizes

Build = Callable[..., Sequence[Graph]]
"""From the counts to the graphs for them."""

_EXAMPLE = 1009
"""A prime, so that a count is seldom equal to another extent, or divisible, by chance."""
_UNREACHABLE = 2**30
"""Only the limit on a tensor's size bounds an extent this far out. A nearer bound is an op's, as in `x[:5000]`."""
_FEW = 4
"""Shape rules treat the smallest extents apart, as broadcasting does 1. So these counts are built one by one."""


class Line(NamedTuple):
    """A number that is `first + slope * counts[which]`."""

    first: int
    slope: int = 0
    which: int = 0

    @classmethod
    def of(cls, number: int) -> Line:
        form = number.linear_form() if isinstance(number, Size) else (number, 0, 0)
        if form is None:
            raise UnsupportedError("a size does not grow evenly")
        return cls(*form)

    def at(self, count: int) -> int:
        return self.first + self.slope * count


def lines_of(tensor: Tensor) -> list[Line]:
    return list(map(Line.of, tensor.shape))


def varying_axes(tensor: Tensor) -> list[int]:
    return [axis for axis, extent in enumerate(tensor.shape) if isinstance(extent, Size)]


def tensors_in(graph: Graph) -> list[Tensor]:
    inner = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    return [*graph.inputs.values(), *inner, *graph.outputs.values()]


def pinned(tensor: Tensor) -> Tensor:
    """With plain ints for a partition's open sizes, which cannot be mixed with the counts."""
    data = np.asarray(tensor.data).astype(tensor.dtype) if holds_sizes(tensor) else tensor.data
    return Tensor(tensor.name, tensor.type.with_shape(map(int, tensor.shape)), data)


def for_any_counts(build: Build, how_many: int = 1) -> Sequence[Graph]:
    """Raises DelegateError unless the same graphs, apart from their varying extents, are right for all counts."""
    trace = Trace(_EXAMPLE + 4 * which for which in range(how_many))
    graphs = build(*trace.arguments)
    doubtful, formulas = trace.doubtful_values(_FEW, _UNREACHABLE), trace.end()
    for tensor in (tensor for graph in _with_inner(graphs) for tensor in tensors_in(graph)):
        need(not holds_sizes(tensor), f"{tensor.name!r} is computed from its size")
        need(all(line.slope >= 0 for line in lines_of(tensor)), f"{tensor.name!r} shrinks")
    need(doubtful is not None, "it does not grow evenly, or depends on its size")
    for count in doubtful or ():
        if formulas.evaluate([count] * how_many) is None:
            try:
                exact = build(*[count] * how_many)
            except GraphError:  # the model has no result for this count
                continue
            need(_are_alike(graphs, exact, count), f"it does something else for a count of {count}")
    return graphs


def need(condition: object, problem: str) -> None:
    if not condition:
        raise UnsupportedError(problem)


def _with_inner(graphs: Sequence[Graph]) -> Iterator[Graph]:
    for graph in graphs:
        yield graph
        yield from _with_inner([x for node in graph.nodes for x in vars(node.op).values() if isinstance(x, Graph)])


def _are_alike(general: Sequence[Graph], exact: Sequence[Graph], count: int) -> bool:
    """Whether they have the same ops, shapes, starts of slices and constants at this count."""

    def outline(graph: Graph) -> object:
        starts = [node.op.start for node in graph.nodes if isinstance(node.op, ops.Slice)]
        numbers = [[Line.of(x).at(count) for x in row] for row in (*starts, *(x.shape for x in tensors_in(graph)))]
        return [type(node.op) for node in graph.nodes], numbers

    return all(
        outline(first) == outline(second)
        and all(
            x.data is y.data or np.asarray(x.data).tobytes() == np.asarray(y.data).tobytes()
            for x, y in zip(tensors_in(first), tensors_in(second), strict=True)
        )
        for first, second in zip(_with_inner(general), _with_inner(exact), strict=True)
    )
