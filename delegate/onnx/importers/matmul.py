"""Matrix products. Those of two dequantised operands are computed from their integers."""

import functools
from collections.abc import Callable

from ...graph import Tensor, ops
from ...graph.op import broadcast_shapes, require, require_rank
from ..source import Source, imports
from .integers import dequantized_from, integer_product
from .reduction import reduced


@imports("MatMul", widens=True)
def matmul(node: Source) -> Tensor:
    a, b = node.inputs()
    return _of_integers(node, a, b) or with_vectors(node, a, b, functools.partial(multiply, node))


@imports("com.microsoft.FusedMatMul", widens=True)
def fused_matmul(node: Source) -> Tensor:
    a, b = (
        node.move_axis(x, -1, -2) if node.attribute(name, 0) and x.rank > 1 else x
        for x, name in zip(node.inputs(), ("transA", "transB"), strict=True)
    )
    node.expect("transBatchA", 0)
    node.expect("transBatchB", 0)
    return _scaled(node, with_vectors(node, a, b, functools.partial(multiply, node)), node.attribute("alpha", 1.0))


@imports("Gemm", since=7, widens=True)
def gemm(node: Source) -> Tensor:
    a, b, bias = node.input(0), node.input(1), node.optional(2)
    require_rank(b, 2)
    a = node.move_axis(a, -1, -2) if node.attribute("transA", 0) and a.rank > 1 else a
    is_transposed = bool(node.attribute("transB", 0))
    product = _of_integers(node, a, b, is_transposed) or by_matrix(
        node, a, b if is_transposed else node.move_axis(b, 0, 1)
    )
    result, beta = _scaled(node, product, node.attribute("alpha", 1.0)), node.attribute("beta", 1.0)
    if bias is None or not beta:
        return result
    require(broadcast_shapes(result.shape, bias.shape) == result.shape, f"{bias} does not broadcast to {result.type}")
    return node.apply(ops.Add(), result, _scaled(node, bias, beta))


def with_vectors(node: Source, a: Tensor, b: Tensor, of_matrices: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Apply `of_matrices` as NumPy's matmul does: a vector becomes a row or a column, whose axis is then dropped."""
    require(a.rank and b.rank, "the operands cannot be scalars")
    product = of_matrices(
        *(x if x.rank > 1 else node.reshape(x, shape) for x, shape in ((a, (1, a.size)), (b, (b.size, 1))))
    )
    *batch, rows, columns = product.shape
    return node.reshape(product, (*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)))


def multiply(node: Source, a: Tensor, b: Tensor) -> Tensor:
    """[..., M, K] by [..., K, N]."""
    if a.dtype != "float32":  # the kernels take no other type
        require(a.shape[-1] == b.shape[-2], f"{a} cannot be multiplied by {b}")
        spread = node.reshape(a, (*a.shape, 1)), node.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
        return reduced(node, ops.Sum((-2,)), node.apply(ops.Mul(), *spread))
    return by_matrix(node, a, node.move_axis(b, 0, 1)) if b.rank == 2 else node.apply(ops.BatchMatMul(), a, b)


def by_matrix(node: Source, x: Tensor, weights: Tensor) -> Tensor:
    """x @ weights.T, for weights [units, depth]."""
    units, depth = weights.shape
    if x.dtype != "float32":
        return with_vectors(node, x, node.move_axis(weights, 0, 1), functools.partial(multiply, node))
    if x.shape[-1:] == (0,) == (depth,):
        return node.zeros((*x.shape[:-1], units), x.dtype)
    return node.apply(ops.FullyConnected(keep_dims=True), x, weights)


def _of_integers(node: Source, a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor | None:
    if min(a.rank, b.rank) < 2:
        return None
    left, right = dequantized_from(node, a), dequantized_from(node, b, 0 if transpose_b else -1)
    if left is None or right is None:
        return None
    stored, scale, zero = (node.move_axis(x, 0, 1) if transpose_b and x.rank else x for x in right)
    sums = integer_product(node, left.stored, left.zero_point, stored, zero)
    return (sums.cast("float32") * node.apply(ops.Mul(), left.scale, scale)).tensor


def _scaled(node: Source, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else node.apply(ops.Mul(), x, factor)
