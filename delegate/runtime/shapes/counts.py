"""Builds graphs once for all values of a count that only a run knows: a loop's iteration, or a number of rows.

The front end builds them with a `Size` for each count. The extents that depend on it are then *varying*, and the
conditions that the `Size` has recorded tell for which counts the graphs are correct.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from ...errors import GraphError, UnsupportedError
from ...fields import dataclass
from ...graph import Graph, Node, Tensor, ops
from ...sizes import Size, Trace, is_open
from .size_folding import constant_of_sizes, holds_sizes

Build = Callable[..., Sequence[Graph]]
"""Builds the graphs for the given counts."""

_EXAMPLE = 1009
"""A prime, so that a count is seldom equal to another extent, or divisible, by chance."""
_UNREACHABLE = 2**30
"""Only the limit on a tensor's size gives a bound this large. A smaller one comes from an op, as in `x[:5000]`."""
_FEW = 4
"""Shape rules special-case small extents, as broadcasting does 1. So counts below this are checked one by one."""


class Line(NamedTuple):
    """A number that is `first + slope * counts[which]`."""

    first: int
    slope: int = 0
    which: int = 0

    @classmethod
    def of(cls, number: int | Line) -> Line:
        """The line of an extent. Raises UnsupportedError if it is not linear in one count."""
        if isinstance(number, Line):
            return number
        form = number.linear_form() if _varies(number) else (number, 0, 0)
        if form is None:
            raise UnsupportedError("a size does not grow evenly")
        return cls(*form)

    def at(self, count: int) -> int:
        """The value for a count."""
        return self.first + self.slope * count


@dataclass(frozen=True, eq=False, repr=False)
class _Sloped(Tensor):
    """A tensor whose shape is for particular counts, and may have open sizes. `lines` gives it for all counts."""

    lines: Sequence[Line] = ()


def _varies(number: int) -> TypeGuard[Size]:
    """Whether `number` depends on a count. The counts' trace has ended, unlike that of open sizes."""
    return isinstance(number, Size) and not is_open(number)


def lines_of(tensor: Tensor) -> Sequence[Line]:
    """The line of each of the tensor's extents."""
    return tensor.lines if isinstance(tensor, _Sloped) else list(map(Line.of, tensor.shape))


def varying_axes(tensor: Tensor) -> list[int]:
    """The axes whose extents depend on a count."""
    return [axis for axis, line in enumerate(lines_of(tensor)) if line.slope]


def tensors_in(graph: Graph) -> list[Tensor]:
    """Every mention of a tensor in the graph, in a fixed order."""
    inner = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    return [*graph.inputs.values(), *inner, *graph.outputs.values()]


def with_plain_sizes(tensor: Tensor, plain: Callable[[int], int] = int) -> Tensor:
    """The tensor with ints in place of open sizes. By default that pins them."""
    type_ = tensor.type.with_shape(map(plain, tensor.shape))
    if holds_sizes(tensor):
        return constant_of_sizes(tensor.name, type_, map(plain, np.asarray(tensor.data).ravel().tolist()))
    return Tensor(tensor.name, type_, tensor.data)


def for_any_counts(build: Build, how_many: int = 1) -> Sequence[Graph]:
    """Build graphs for all counts. Raises DelegateError unless only their varying extents differ between counts."""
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


def for_any_count_and_open_sizes(fixed: Build, open_: Build) -> list[Graph]:
    """Like `for_any_counts(fixed)`, but with the open sizes that the graphs of `open_` have.

    Those are built for a large count and for 0, so that their conditions hold for the counts between.
    """
    general = for_any_counts(fixed)
    large, least = (
        [with_open_sizes(*pair, [count]) for pair in zip(general, open_(count), strict=True)] for count in (_EXAMPLE, 0)
    )
    need(list(map(lines_in, large)) == list(map(lines_in, least)), "how fast it grows depends on a size")
    return large


def with_open_sizes(general: Graph, exact: Graph, counts: Sequence[int]) -> Graph:
    """Merge two builds of a graph, since one build cannot mix a partition's open sizes with the counts.

    `general` is for any counts and fixed sizes, and gives the slopes. `exact` is for these counts and open sizes.
    """
    need([type(x.op) for x in general.nodes] == [type(x.op) for x in exact.nodes], "its ops depend on a size")

    def lines(models: Sequence[int], numbers: Sequence[int]) -> list[Line]:
        need(len(models) == len(numbers), "a rank depends on a size")
        pairs = zip(map(Line.of, models), numbers, strict=True)
        return [line._replace(first=number - line.slope * counts[line.which]) for line, number in pairs]

    joined = {
        tensor: _Sloped(tensor.name, tensor.type, lines=lines(model.shape, tensor.shape))
        for model, tensor in zip(tensors_in(general), tensors_in(exact), strict=True)
        if varying_axes(model)
    }

    def own(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(joined.get(tensor, tensor) for tensor in tensors)

    nodes = []
    for model, node in zip(general.nodes, exact.nodes, strict=True):
        op = node.op
        if isinstance(op, ops.Slice):
            starts: Any = tuple(line if line.slope else line.first for line in lines(model.op.start, op.start))
            op = dataclasses.replace(op, start=starts)
        nodes.append(Node(op, own(node.inputs), own(node.outputs), node.name))
    inputs, outputs = (dict(zip(side, own(side.values()), strict=True)) for side in (exact.inputs, exact.outputs))
    return Graph.of(inputs, nodes, outputs)


def lines_in(graph: Graph) -> list[Line]:
    """The lines of all the graph's extents, and of the starts of its slices."""
    starts = (Line.of(start) for node in graph.nodes if isinstance(node.op, ops.Slice) for start in node.op.start)
    return [*starts, *(line for tensor in tensors_in(graph) for line in lines_of(tensor))]


def need(condition: object, problem: str) -> None:
    """Raise UnsupportedError with the message `problem` unless `condition` holds."""
    if not condition:
        raise UnsupportedError(problem)


def _with_inner(graphs: Sequence[Graph]) -> Iterator[Graph]:
    for graph in graphs:
        yield graph
        yield from _with_inner([x for node in graph.nodes for x in vars(node.op).values() if isinstance(x, Graph)])


def _are_alike(general: Sequence[Graph], exact: Sequence[Graph], count: int) -> bool:
    """Whether they have the same ops, shapes, starts of slices and constants at this count."""

    def outline(graph: Graph) -> object:
        ranks = [tensor.rank for tensor in tensors_in(graph)]
        return [type(node.op) for node in graph.nodes], ranks, [line.at(count) for line in lines_in(graph)]

    return all(
        outline(first) == outline(second)
        and all(
            x.data is y.data or np.asarray(x.data).tobytes() == np.asarray(y.data).tobytes()
            for x, y in zip(tensors_in(first), tensors_in(second), strict=True)
        )
        for first, second in zip(_with_inner(general), _with_inner(exact), strict=True)
    )
