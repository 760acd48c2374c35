"""Loops and branches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from delegate.graph import Array, Graph, Node, ops

from ..interpreter import Interpreter
from ..table import reference


@reference(ops.While)
def while_(node: Node[ops.While], *values: Array) -> tuple[Array, ...]:
    while _call(node.op.condition, values)[0].item():
        values = _call(node.op.body, values)
    return values


@reference(ops.If)
def if_(node: Node[ops.If], choice: Array, *operands: Array) -> tuple[Array, ...]:
    return _call(node.op.then if choice.item() else node.op.otherwise, operands)


def _call(graph: Graph, inputs: Sequence[Array]) -> tuple[Array, ...]:
    outputs = tuple(np.empty(tensor.shape, tensor.dtype) for tensor in graph.outputs.values())
    Interpreter(graph).run(inputs, outputs)
    return outputs
