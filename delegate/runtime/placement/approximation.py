"""Finds attention that may be approximate, because a dynamic-range product rounds its result to 8 bits anyway."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...graph import Graph, Node, Tensor, ops
from ...graph.ops.weighted import is_dynamic_range
from ...graph.rewriting import Links
from ...sizes import example

_MOVING = ops.Reshape, ops.Transpose, ops.Concatenate, ops.Slice
_AFTER_SOFTMAX = ops.Reshape, ops.Transpose, ops.Cast, ops.Select, ops.Mul
_PRODUCTS = (
    ops.FullyConnected,
    ops.BatchMatMul,
    ops.BlockwiseFullyConnected,
    ops.AffineBlockwiseFullyConnected,
    ops.MicroscaledFullyConnected,
)
_FEWEST_ROWS = 16  # with fewer query rows, as in decoding, reading the keys is the bottleneck


def approximable(graph: Graph) -> list[Node[Any]]:
    """The Attention nodes that may be approximate. For attention made of separate ops, its last product."""
    candidates = [
        node for node in _ends_of_attention(graph) if min(map(example, node.output.shape[-2:])) >= _FEWEST_ROWS
    ]
    rounded = _only_rounded(graph) if candidates else ()
    return [node for node in candidates if node.output in rounded]


def _ends_of_attention(graph: Graph) -> Iterator[Node[Any]]:
    weights: set[Tensor] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Softmax):
            weights.add(node.output)
        elif isinstance(node.op, ops.Attention):
            yield node
        elif not weights.isdisjoint(node.inputs):
            if isinstance(node.op, _AFTER_SOFTMAX):
                weights.add(node.output)
            elif isinstance(node.op, ops.BatchMatMul) and all(x.dtype == "float32" for x in node.inputs):
                yield node


def _only_rounded(graph: Graph) -> set[Tensor]:
    """The tensors that are used only as the input rows of dynamic-range products, which round them to 8 bits."""
    readers, rounded = Links(graph).readers, set[Tensor]()

    def rounds(reader: Node[Any] | None, x: Tensor) -> bool:
        if reader and isinstance(reader.op, _PRODUCTS):
            return x not in reader.inputs[1:] and is_dynamic_range(x, reader.inputs[1])
        return reader is not None and isinstance(reader.op, _MOVING) and reader.output in rounded

    for node in reversed(graph.nodes):
        rounded.update(x for x in node.outputs if all(rounds(reader, x) for reader in readers[x]))
    return rounded
