"""Elementwise arithmetic."""

from __future__ import annotations

import functools
import operator

from ...graph import Node, ops
from ..builder import Builder, lowers
from ..quantization import activate, centered, rescale, saturate

_HEADROOM = 20  # bits by which 8-bit operands are raised before they are brought to a common scale


@lowers(ops.Add)
def add(builder: Builder, node: Node[ops.Add]) -> None:
    output, activation = node.output, node.op.activation
    if output.quantization is None:
        builder.define(output, activate(functools.reduce(operator.add, map(builder.load, node.inputs)), activation))
        return
    common = 2 * max(x.scale for x in node.inputs)
    a, b = (rescale(centered(builder.load(x), x) << _HEADROOM, x.scale / common) for x in node.inputs)
    builder.define(output, saturate(rescale(a + b, common / (2**_HEADROOM * output.scale)), output, activation))
