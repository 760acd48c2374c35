"""Elementwise arithmetic."""

from __future__ import annotations

import functools

import numpy as np

from delegate.graph import Array, Node, ops

from ..quantization import activate, centered, rescale, saturate
from ..table import reference


@reference(ops.Add)
def add(node: Node[ops.Add], *values: Array) -> Array:
    output = node.output
    if output.quantization is None:
        return activate(functools.reduce(np.add, values), node.op.activation)
    # Both operands are raised by 20 bits and brought to a scale of twice the greater of theirs.
    common = 2 * max(tensor.scale for tensor in node.inputs)
    a, b = (rescale(centered(x, t) << 20, t.scale / common) for x, t in zip(values, node.inputs, strict=True))
    return saturate(rescale(a + b, common / (2**20 * output.scale)), output, node.op.activation)
