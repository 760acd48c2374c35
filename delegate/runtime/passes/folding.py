"""Evaluates nodes whose inputs are all known, once, on the reference backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...graph import Graph, Node, Tensor
from ...graph.ops.control import Control
from ..opening import reference_backend
from ..shapes.size_folding import depends_on_sizes, fold_sizes

_FREE_BYTES = 1024  # shapes are this small, and must always be known
_BASE_BYTES, _BYTES_PER_STORED_BYTE = 64 << 20, 16


class Allowance:
    """The memory that folding may fill for one graph, so that a few bytes of FILL or TILE cannot ask for all there is.

    It grows with the stored constants that are read, since weights widen when they are unpacked.
    """

    def __init__(self) -> None:
        self._left = _BASE_BYTES
        self._counted: set[Tensor] = set()

    def grants(self, nbytes: int, sources: Sequence[Tensor] = ()) -> bool:
        for tensor in set(sources) - self._counted:
            self._left += _BYTES_PER_STORED_BYTE * tensor.type.nbytes
            self._counted.add(tensor)
        if nbytes > max(self._left, _FREE_BYTES):
            return False
        self._left -= nbytes
        return True

    def made(self, tensors: Sequence[Tensor]) -> None:
        """These constants were computed, and so earn nothing."""
        self._counted.update(tensors)


def fold(node: Node[Any], allowance: Allowance | None = None) -> tuple[Tensor, ...] | None:
    """The node's outputs as constants, or None if they must wait for a run."""
    if isinstance(node.op, Control):  # a loop may never end, and a model must load all the same
        return None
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
        return None  # the same error comes from the run, if the node is ever reached
    constants = tuple(Tensor(x.name, x.type, array) for x, array in zip(node.outputs, arrays, strict=True))
    allowance.made(constants)
    return constants
