"""Evaluates nodes whose inputs are all known, once, on the reference backend."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..backend import Backend, Options, create_backend
from ..errors import ExecutionError
from ..graph import Graph, Node, Tensor

REFERENCE_BACKEND = "CpuRef"


@functools.cache
def _reference() -> Backend:
    return create_backend(REFERENCE_BACKEND, Options())


def fold(node: Node[Any]) -> tuple[Tensor, ...] | None:
    """The node's outputs as constants, or None if they must wait for a run."""
    if any(tensor.data is None for tensor in node.inputs) or not _reference().supports(node):
        return None
    arrays = [np.empty(tensor.shape, tensor.dtype) for tensor in node.outputs]
    graph = Graph.of({}, [node], {str(index): tensor for index, tensor in enumerate(node.outputs)})
    try:
        _reference().compile(graph).run([], arrays)
    except ExecutionError:
        return None  # the same error comes from the run, if the node is ever reached
    return tuple(Tensor(tensor.name, tensor.type, array) for tensor, array in zip(node.outputs, arrays, strict=True))
