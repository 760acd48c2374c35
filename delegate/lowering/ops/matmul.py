"""Matrix products."""

from __future__ import annotations

import math

import numpy as np

from ...graph import Node, ops
from ...sizes import example
from ..builder import Builder, lowers
from ..expr import Expr
from ..quantization import rescale_double
from .weighted import Factor, finish, input_factor, multiply, output_scales, product_shape, rescale_sum


@lowers(ops.FullyConnected)
def fully_connected(builder: Builder, node: Node[ops.FullyConnected]) -> None:
    x, weights = node.inputs[:2]
    units, depth = weights.shape
    rows = builder.reshape(builder.view(x), (x.size // depth, depth))
    factor = input_factor(builder, rows, x, weights, node.op.asymmetric)
    total = multiply(builder, factor, Factor(builder.view(weights).transpose([1, 0]), weights.zero_point))

    def requantize(total: Expr) -> Expr:
        if weights.dtype == np.int16:
            return rescale_sum(total, output_scales(node))
        return rescale_double(total, output_scales(node))

    value = finish(builder, node, factor, total, node.op.activation, requantize, node.op.finite)
    builder.bind(node.output, builder.compute((rows.shape[0], units), value))


@lowers(ops.BatchMatMul)
def batch_matmul(builder: Builder, node: Node[ops.BatchMatMul]) -> None:
    a, b = node.inputs
    left = builder.view(a).move_axis(-1, -2) if node.op.transpose_a else builder.view(a)
    right = builder.view(b).move_axis(-1, -2) if node.op.transpose_b else builder.view(b)
    matrices = math.prod(right.shape[:-2])
    if example(matrices) == 1 == matrices:  # if one matrix serves the whole batch, the batch is just more rows
        right = builder.reshape(right, right.shape[-2:])
        left = left.reshape((math.prod(left.shape[:-1]), left.shape[-1])) or left

    def requantize(total: Expr) -> Expr:
        return rescale_sum(total, output_scales(node))

    if node.output.dtype == np.int32:
        value = multiply(builder, Factor(left), Factor(right))
    else:
        factor = input_factor(builder, left, a, b, node.op.asymmetric)
        total = multiply(builder, factor, Factor(right, b.zero_point))
        value = finish(builder, node, factor, total, ops.Activation.NONE, requantize)
    builder.bind(node.output, builder.compute(product_shape(left, right), value))
