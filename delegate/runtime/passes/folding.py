"""Constant folding: evaluates nodes whose inputs are all constants, once, on the reference backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Options
from ...errors import ExecutionError
from ...graph import Graph, Node, Tensor
from ...graph.ops.control import Control
from ...graph.rewriting import with_inputs
from ..opening import reference_backend
from ..placement.asymmetry import preferred_form
from ..shapes.float_sizes import Shadows
from ..shapes.size_folding import depends_on_sizes, fold_sizes

_FREE_BYTES = 1024  # shapes are this small, and must always be folded
_BASE_BYTES, _BYTES_PER_STORED_BYTE = 64 << 20, 16


class Allowance:
    """The memory budget for folding one graph, so that a tiny FILL or TILE node cannot exhaust memory.

    It grows with the stored constants that are read, since weights widen when they are unpacked.
    """

    def __init__(self) -> None:
        self._left = _BASE_BYTES
        self._counted: set[Tensor] = set()
        self.shadows = Shadows()

    def grants(self, nbytes: int, sources: Sequence[Tensor] = ()) -> bool:
        """Deduct `nbytes` and return True, if the budget allows. `sources` are the constants that are read."""
        for tensor in set(sources) - self._counted:
            self._left += _BYTES_PER_STORED_BYTE * tensor.type.nbytes
            self._counted.add(tensor)
        if nbytes > max(self._left, _FREE_BYTES):
            return False
        self._left -= nbytes
        return True

    def made(self, tensors: Sequence[Tensor]) -> None:
        """Mark constants as results of folding, so that reading them does not raise the budget."""
        self._counted.update(tensors)


def fold_constants(graph: Graph, options: Options | None = None) -> Graph:
    """Fold the graph's constant nodes, in the form that `options` prefer, or without options as written."""
    known: dict[Tensor, Tensor] = {}
    nodes, allowance = [], Allowance()
    for original in graph.nodes:
        node = with_inputs(original, (known.get(tensor, tensor) for tensor in original.inputs))
        if (constants := fold(preferred_form(node, options) if options else node, allowance)) is None:
            nodes.append(node)
        else:
            known.update(zip(node.outputs, constants, strict=True))
    return Graph.of(graph.inputs, nodes, {name: known.get(tensor, tensor) for name, tensor in graph.outputs.items()})


def fold(node: Node[Any], allowance: Allowance | None = None) -> tuple[Tensor, ...] | None:
    """The node's outputs as constants, or None if they must be computed at run time."""
    if isinstance(node.op, Control):  # a loop may never end, and the model must still load
        return None
    if allowance and (sizes := allowance.shadows.follow(node, fold)):
        return sizes
    if any(tensor.data is None for tensor in node.inputs):
        return None
    if depends_on_sizes(node):
        return fold_sizes(node, fold)
    if not reference_backend().supports(node):
        return None
    allowance = allowance or Allowance()
    if not allowance.grants(sum(tensor.type.nbytes for tensor in node.outputs), node.inputs):
        return None
    arrays = [np.empty(tensor.shape, tensor.dtype) for tensor in node.outputs]
    graph = Graph.of({}, [node], {str(index): tensor for index, tensor in enumerate(node.outputs)})
    try:
        reference_backend().compile(graph).run([], arrays)
    except ExecutionError:
        return None  # a run raises the same error, if it ever reaches the node
    constants = tuple(Tensor(x.name, x.type, array) for x, array in zip(node.outputs, arrays, strict=True))
    allowance.made(constants)
    return constants
