"""Matrix products."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, ops

from ..quantization import round_away, wrap_int32
from ..table import reference
from .weighted import factors, finish, has_wide_sums, output_scales, rescale_sum


@reference(ops.FullyConnected)
def fully_connected(node: Node[ops.FullyConnected], x: Array, weights: Array, bias: Array | None = None) -> Array:
    x, weights, step = factors(
        x.reshape(-1, weights.shape[1]), weights, node.inputs[0], node.inputs[1], node.op.asymmetric
    )

    def requantize(total: Array) -> Array:
        if node.inputs[1].dtype == np.int16:
            return rescale_sum(total, output_scales(node), wide=True)
        # Unlike the convolutions, this op rescales in float64 and rounds once.
        return round_away((total if has_wide_sums(node) else wrap_int32(total)) * output_scales(node))

    return finish(x @ weights.T, step, bias, node.output, node.op.activation, requantize, node.op.finite)


@reference(ops.BatchMatMul)
def batch_matmul(node: Node[ops.BatchMatMul], a: Array, b: Array) -> Array:
    a = a.swapaxes(-1, -2) if node.op.transpose_a else a
    b = b.swapaxes(-1, -2) if node.op.transpose_b else b
    if node.output.dtype == np.int32:
        return np.asarray(a.astype(np.int32) @ b.astype(np.int32))
    a, b, step = factors(a, b, node.inputs[0], node.inputs[1], node.op.asymmetric)

    def requantize(total: Array) -> Array:
        return rescale_sum(total, output_scales(node), has_wide_sums(node))

    return finish(a @ b, step, None, node.output, ops.Activation.NONE, requantize)
