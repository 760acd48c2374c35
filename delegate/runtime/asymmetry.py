"""The option `asymmetric_activations`: each dynamic-range op that can give its rows a zero point does."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..graph import Graph, Node, Op, Tensor, ops
from ..graph.ops.control import with_inner_graphs

_WITH_THE_CHOICE = ops.FullyConnected, ops.BatchMatMul, ops.Lstm, ops.Rnn, ops.Svdf


def asymmetric_op(op: Op, inputs: Sequence[Tensor]) -> Op:
    if not isinstance(op, _WITH_THE_CHOICE) or op.asymmetric:
        return op
    is_dynamic_range = inputs and inputs[0].dtype == "float32" and any(x.dtype != "float32" for x in inputs)
    return dataclasses.replace(op, asymmetric=True) if is_dynamic_range else op


def asymmetric_graph(graph: Graph) -> Graph:
    """It has the same tensors, and the same nodes where nothing changes."""

    def rewritten(node: Node[Any]) -> Node[Any]:
        op = asymmetric_op(node.op, node.inputs)
        return with_inner_graphs(node, asymmetric_graph) if op is node.op else dataclasses.replace(node, op=op)

    return Graph.of(graph.inputs, map(rewritten, graph.nodes), graph.outputs)
