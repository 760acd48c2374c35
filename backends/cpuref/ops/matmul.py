"""Matrix products."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, ops

from ..quantization import activate, round_away, saturate
from ..table import reference
from .weighted import factors, output_scales, with_bias


@reference(ops.FullyConnected)
def fully_connected(node: Node[ops.FullyConnected], x: Array, weights: Array, bias: Array | None = None) -> Array:
    x, weights = factors(node, x, weights)
    total = with_bias(x.reshape(-1, weights.shape[1]) @ weights.T, bias).reshape(node.output.shape)
    if node.output.dtype == np.float32:
        return activate(total.astype(np.float32), node.op.activation)
    # Unlike the convolutions, this op rescales in float64 and rounds once.
    return saturate(round_away(total * output_scales(node)), node.output, node.op.activation)
