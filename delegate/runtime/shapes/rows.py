"""Passes tensors whose number of rows depends on the data through ops, so that one compilation serves every number.

Such a *bounded* tensor has the most rows that it can have, and an int32 scalar, its length, says how many count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...graph import Graph, Node, Tensor, TensorType, ops
from ...graph.ops.elementwise import Elementwise
from .counts import Line, for_any_counts, lines_of, need, varying_axes
from .padding import Padder


class Operand(NamedTuple):
    tensor: Tensor
    length: Tensor | None
    """None unless it is bounded."""


def add_on_bounded(
    graph: Graph, build: Callable[[Sequence[TensorType]], Graph], operands: Sequence[Operand]
) -> list[Operand]:
    """Add the graph that `build` makes for inputs of the operands' types, and return its outputs.

    Raises DelegateError unless it works row by row. That depends on ranks and on the constants in it, and not on how
    many rows the operands have. So the answer holds for the other shapes that a model may be given.
    """
    rooms = {length: tensor.shape[0] for tensor, length in operands if length}
    lengths = list(rooms)

    def at_counts(*counts: int) -> list[Graph]:
        return [build([_general_type(x, counts[lengths.index(n)] if n else None) for x, n in operands])]

    (general,) = for_any_counts(at_counts, len(lengths))
    for node in general.nodes:
        need(_works_row_by_row(node), f"{node} needs the true number of rows")
    padder = Padder(graph, lambda line: line.at(rooms[lengths[line.which]]), lengths)
    results = padder.inline(general, [operand.tensor for operand in operands])
    rows = [Line.of(x.shape[0]) if varying_axes(x) else None for x in general.outputs.values()]
    new_lengths = {line: padder.value_of(line) for line in dict.fromkeys(rows) if line}
    return [Operand(result, new_lengths[line] if line else None) for result, line in zip(results, rows, strict=True)]


def _general_type(tensor: Tensor, rows: int | None) -> TensorType:
    """Open sizes are pinned, since they cannot be mixed with the counts."""
    if rows is None:  # an empty table would rule out every count of indices but 0
        return tensor.type.with_shape(int(extent) or 1 for extent in tensor.shape)
    return tensor.type.with_shape((rows, *map(int, tensor.shape[1:])))


def _works_row_by_row(node: Node[Any]) -> bool:
    """There may be no rows at all, and far more padding than rows. So none are combined, and no product is taken."""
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
