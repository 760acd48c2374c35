"""Passes tensors whose number of rows depends on the data through ops, so that one compilation serves every number.

Such a *bounded* tensor has the largest possible number of rows, and an int32 scalar, its length, says how many are
valid.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...errors import DelegateError
from ...graph import Graph, Node, Tensor, TensorType, ops
from ...graph.ops.elementwise import Elementwise
from ...sizes import example, is_open
from .counts import for_any_counts, lines_in, lines_of, need, varying_axes, with_open_sizes, with_plain_sizes
from .padding import Padder


class Operand(NamedTuple):
    """A tensor, and its length if it is bounded."""

    tensor: Tensor
    length: Tensor | None
    """None unless the tensor is bounded."""


def add_on_bounded(
    graph: Graph, build: Callable[[Sequence[TensorType]], Graph], operands: Sequence[Operand]
) -> list[Operand]:
    """Add the graph that `build` makes for inputs of the operands' types, and return its outputs.

    Raises DelegateError unless the graph works row by row. That depends on ranks and on the graph's constants, not on
    how many rows the operands have. So the answer also holds for other input shapes of the model.
    """
    rooms = {length: tensor.shape[0] for tensor, length in operands if length}
    lengths = list(rooms)

    def at_counts(*counts: int) -> list[Graph]:
        return [build([_general_type(x, counts[lengths.index(n)] if n else None) for x, n in operands])]

    (general,) = for_any_counts(at_counts, len(lengths))
    for node in general.nodes:
        need(_works_row_by_row(node), f"{node} needs the true number of rows")
    if is_open(*(extent for tensor, _ in operands for extent in tensor.shape)):
        general = _reopened(general, build, [tensor for tensor, _ in operands], list(rooms.values()))
    padder = Padder(graph, lambda line: line.at(rooms[lengths[line.which]]), lengths)
    results = padder.inline(general, [operand.tensor for operand in operands])
    rows = [lines_of(x)[0] if varying_axes(x) else None for x in general.outputs.values()]
    new_lengths = {line: padder.value_of(line) for line in dict.fromkeys(rows) if line}
    return [Operand(result, new_lengths[line] if line else None) for result, line in zip(results, rows, strict=True)]


def _general_type(tensor: Tensor, rows: int | None) -> TensorType:
    """Open sizes cannot be mixed with the counts, so their examples stand in for them."""
    if rows is None:  # an empty table would rule out every count of indices but 0
        return tensor.type.with_shape(example(extent) or 1 for extent in tensor.shape)
    return tensor.type.with_shape((rows, *map(example, tensor.shape[1:])))


def _reopened(
    general: Graph, build: Callable[[Sequence[TensorType]], Graph], operands: Sequence[Tensor], rooms: Sequence[int]
) -> Graph:
    """The graph with the operands' open sizes in place of their examples. If that fails, the sizes are pinned."""
    try:
        need(all(x.size for x in operands), "an operand is empty")
        joined = with_open_sizes(general, build([x.type for x in operands]), rooms)
        pairs = zip(lines_in(general), lines_in(joined), strict=True)
        need(all(old == new for old, new in pairs if old.slope), "its number of rows depends on a size")
    except DelegateError:
        for operand in operands:
            with_plain_sizes(operand)
        return general
    return joined


def _works_row_by_row(node: Node[Any]) -> bool:
    """Whether a node may take bounded rows. There may be none, or mostly padding, so no reductions or products."""
    if not any(map(varying_axes, node.inputs)) or isinstance(node.op, ops.NonMaxSuppression):
        return True
    if isinstance(node.op, Elementwise | ops.Select):
        # An operand that is not constant may have one row now, and another number at the model's next shapes.
        unbounded = (x for x in node.inputs if not varying_axes(x) and x.data is None)
        if any(x.rank == node.output.rank for x in unbounded):
            return False
    if isinstance(node.op, ops.Gather) and not varying_axes(node.output):
        return True
    keeps_rows = all(varying_axes(x) == [0] and not lines_of(x)[0].first for x in node.outputs)
    return keeps_rows and not isinstance(node.op, ops.FullyConnected | ops.BatchMatMul)
