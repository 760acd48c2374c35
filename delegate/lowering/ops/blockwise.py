"""Ops on weights that have a scale for each block of a row."""

from __future__ import annotations

import numpy as np

from ...bit_packing import unpack
from ...graph import Node, ops
from ..builder import Builder, constant, lowers
from ..expr import Load
from ..optional import BlockwiseMatMul
from ..quantization import activate
from ..view import View
from .indexing import look_up_packed_rows
from .weighted import quantize_dynamically


@lowers(ops.BlockwiseFullyConnected)
def fully_connected(builder: Builder, node: Node[ops.BlockwiseFullyConnected]) -> None:
    (x, weights, scales, *biases), bits = node.inputs, node.op.bits
    assert weights.data is not None
    real_scales = View.constant(builder.view(scales).array().view(scales.dtype), np.float32)
    units, depth = weights.shape[0], weights.shape[1] * 8 // bits
    shape = x.size // depth, units
    rows = quantize_dynamically(builder, builder.reshape(builder.view(x), (shape[0], depth)), asymmetric=True)
    assert rows.scale is not None
    assert rows.offset is not None
    total = builder.accumulate(
        BlockwiseMatMul,
        shape,
        np.float32,
        input=rows.view,
        weights=builder.view(weights),
        scales=real_scales,
        bits=bits,
    )
    # The sum of (x - offset) * w is that of x * w, less offset times that of w.
    block_sums = np.einsum("ubk->ub", unpack(weights.data, bits).reshape(*scales.shape, -1), dtype=np.int32)
    weight_sums = constant((block_sums * real_scales.array()).sum(-1), np.float32)
    value = (Load(total) - rows.offset.cast(np.float32) * weight_sums) * rows.scale
    for bias in biases:
        value += Load(builder.reshape(builder.view(bias), [units]))
    builder.bind(node.output, builder.compute(shape, activate(value, node.op.activation)))


@lowers(ops.BlockwiseEmbeddingLookup)
def embedding_lookup(builder: Builder, node: Node[ops.BlockwiseEmbeddingLookup]) -> None:
    table, scales, indices = node.inputs
    assert scales.data is not None
    real_scales = View.constant(scales.data, np.float32)
    look_up_packed_rows(builder, node, builder.view(table), node.op.bits, real_scales, builder.view(indices))
