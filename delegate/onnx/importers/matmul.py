"""Matrix products."""

import numpy as np

from ...graph import Tensor, ops
from ...graph.op import broadcast_shapes, require, require_rank
from ..source import Source, imports


@imports("MatMul", widens=True)
def matmul(node: Source) -> Tensor:
    """As in NumPy, a vector is a row on the left and a column on the right, and its added axis goes away again."""
    a, b = node.inputs()
    require(a.rank and b.rank, "the operands cannot be scalars")
    if b.rank == 1:
        return node.reshape(_by_matrix(node, a, node.reshape(b, (1, b.size))), a.shape[:-1])
    if b.rank == 2:
        return _by_matrix(node, a, node.move_axis(b, 0, 1))
    result = node.apply(ops.BatchMatMul(), a if a.rank > 1 else node.reshape(a, (1, a.size)), b)
    return result if a.rank > 1 else node.reshape(result, (*result.shape[:-2], result.shape[-1]))


@imports("Gemm", since=7, widens=True)
def gemm(node: Source) -> Tensor:
    a, b, bias = node.input(0), node.input(1), node.optional(2)
    require_rank(b, 2)
    a = node.move_axis(a, -1, -2) if node.attribute("transA", 0) and a.rank > 1 else a
    product = _by_matrix(node, a, b if node.attribute("transB", 0) else node.move_axis(b, 0, 1))
    result, beta = _scaled(node, product, node.attribute("alpha", 1.0)), node.attribute("beta", 1.0)
    if bias is None or not beta:
        return result
    require(broadcast_shapes(result.shape, bias.shape) == result.shape, f"{bias} does not broadcast to {result.type}")
    return node.apply(ops.Add(), result, _scaled(node, bias, beta))


def _by_matrix(node: Source, x: Tensor, weights: Tensor) -> Tensor:
    """The weights are [units, depth]."""
    units, depth = weights.shape
    if x.shape[-1:] == (0,) == (depth,):
        return node.constant(np.zeros((*x.shape[:-1], units)), x.dtype)
    return node.apply(ops.FullyConnected(keep_dims=True), x, weights)


def _scaled(node: Source, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else node.apply(ops.Mul(), x, factor)
