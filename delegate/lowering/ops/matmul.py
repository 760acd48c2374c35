"""Matrix products."""

from __future__ import annotations

from ...graph import Node, ops
from ..builder import Builder, lowers
from ..expr import Expr, Load
from ..primitives import MatMul
from ..quantization import rescale_double
from .weighted import accumulator_type, finish, output_scales, zero_points


@lowers(ops.FullyConnected)
def fully_connected(builder: Builder, node: Node[ops.FullyConnected]) -> None:
    x, weights = node.inputs[:2]
    units, depth = weights.shape
    rows = builder.reshape(builder.view(x), (x.size // depth, depth))
    total = builder.accumulate(
        MatMul,
        (rows.shape[0], units),
        accumulator_type(x),
        input=rows,
        weights=builder.view(weights).transpose([1, 0]),
        **zero_points(x, weights),
    )

    def requantize(total: Expr) -> Expr:
        return rescale_double(total, output_scales(x, weights, node.output))

    value = finish(builder, node, Load(total), node.op.activation, requantize)
    builder.bind(node.output, builder.compute(total.shape, value))
