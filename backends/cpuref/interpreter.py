"""Runs a graph one node at a time."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from delegate.backend import Timing, Workload
from delegate.errors import ExecutionError
from delegate.graph import Array, Graph, Node, Tensor

from .table import REFERENCES


class Interpreter(Workload):
    """CpuRef's workload. It frees each tensor after its last reader."""

    _needs_closing = False

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._last_reader: dict[Tensor, Node[Any] | None] = {x: node for node in graph.nodes for x in node.inputs}
        self._last_reader.update(dict.fromkeys(graph.outputs.values()))

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        for _ in self._steps(inputs, outputs):
            pass

    def profile(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Timing]:
        return [Timing(node.op.name, seconds, (node.name,)) for node, seconds in self._steps(inputs, outputs)]

    def _steps(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Iterator[tuple[Node[Any], float]]:
        values = dict(zip(self._graph.inputs.values(), inputs, strict=True))
        for node in self._graph.nodes:
            start = time.perf_counter()
            arguments = [values[x] if x.data is None else x.data for x in node.inputs]
            values.update(zip(node.outputs, _evaluate(node, arguments), strict=True))
            for tensor in node.inputs:
                if self._last_reader[tensor] is node:
                    values.pop(tensor, None)
            yield node, time.perf_counter() - start
        for tensor, output in zip(self._graph.outputs.values(), outputs, strict=True):
            output[...] = values[tensor] if tensor.data is None else tensor.data


def _evaluate(node: Node[Any], arguments: list[Array]) -> list[Array]:
    if not any(tensor.size for tensor in node.outputs):
        return [np.empty(tensor.shape, tensor.dtype) for tensor in node.outputs]
    try:
        with np.errstate(all="ignore"):  # infinities, NaNs and wrapped integers are valid results
            function = REFERENCES.get(type(node.op))
            result = function(node, *arguments) if function else node.op.reference(*arguments)
    except ExecutionError as error:
        raise ExecutionError(f"{node}: {error}") from None
    arrays = [np.asarray(array) for array in (result if isinstance(result, tuple) else [result])]
    for array, tensor in zip(arrays, node.outputs, strict=True):
        assert (array.shape, array.dtype) == (tensor.shape, tensor.dtype), f"{node} gave {array.dtype}{array.shape}"
    return arrays
