"""Ops on weights that have a scale for each block of a row."""

from __future__ import annotations

import numpy as np

from delegate.bit_packing import unpack
from delegate.graph import Array, Node, ops

from ..elementwise import clamp
from ..table import reference
from .indexing import checked
from .weighted import quantize_dynamically


@reference(ops.BlockwiseFullyConnected)
def fully_connected(
    node: Node[ops.BlockwiseFullyConnected], x: Array, weights: Array, scales: Array, bias: Array | None = None
) -> Array:
    real_weights = _dequantized(weights, scales, node.op.bits).astype(np.float64)
    steps, step = quantize_dynamically(x.reshape(-1, real_weights.shape[1]), asymmetric=True, axes=(-1,))
    result = (steps @ real_weights.T).astype(np.float32) * step
    return clamp(result if bias is None else result + bias.ravel(), *node.op.activation.value).reshape(
        node.output.shape
    )


@reference(ops.BlockwiseEmbeddingLookup)
def embedding_lookup(node: Node[ops.BlockwiseEmbeddingLookup], table: Array, scales: Array, indices: Array) -> Array:
    rows = checked(indices, len(table))
    return _dequantized(table[rows], scales[rows], node.op.bits)


def _dequantized(packed: Array, scales: Array, bits: int) -> Array:
    values = unpack(packed, bits)
    return np.asarray(values * np.repeat(scales.astype(np.float32), values.shape[-1] // scales.shape[-1], axis=-1))
