"""Makes a clamp the fused activation of the node before it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from ...graph import Graph, Node, ops
from ...graph.ops.convolution import Convolution
from ...graph.ops.elementwise import is_quantized
from .rewriting import Links, keeps_quantization, replace_nodes

_ACTIVATIONS = {activation.value: activation for activation in ops.Activation}
_FUSING = (Convolution, ops.FullyConnected, ops.Add, ops.Sub, ops.Mul)


def fold_activations(graph: Graph) -> Graph:
    return replace_nodes(graph, _fused)


def _fused(clamp: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    if not isinstance(clamp.op, ops.Clamp) or not keeps_quantization(clamp):
        return None
    (x,) = clamp.inputs
    node, activation = links.producers.get(x), _ACTIVATIONS.get((clamp.op.low, clamp.op.high))
    if node is None or activation is None or links.uses[x] > 1 or not isinstance(node.op, _FUSING):
        return None
    if node.op.activation is not ops.Activation.NONE or not (x.dtype == "float32" or is_quantized(x)):
        return None
    return [Node(dataclasses.replace(node.op, activation=activation), node.inputs, clamp.outputs, node.name)]
