"""Finds the normalisations along a last axis that converters spell out in elementwise ops and reductions."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from ...graph import Graph, Node, Op, Tensor, ops
from .factors import MismatchError, need
from .reading import either_order, is_plain, need_one_per_row, producer, reduced_rows, scalar, with_scalar
from .rewriting import Links, replace_nodes


def find_normalizations(graph: Graph) -> Graph:
    return replace_nodes(graph, _normalization)


def _normalization(node: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    if not isinstance(node.op, ops.Mul | ops.Div | ops.Add | ops.Sub) or node.output.dtype != "float32":
        return None
    spellings = (_scaled_and_shifted,) if isinstance(node.op, ops.Add | ops.Sub) else (_standardized, _softmax)
    for spelling in spellings:
        for a, b in either_order(node):
            with contextlib.suppress(MismatchError):
                op, x = spelling(links, node, a, b)
                need(is_plain(node) and x.shape == node.output.shape)
                return [Node(op, (x,), node.outputs, node.name)]
    return None


def _standardized(links: Links, node: Node[Any], rows: Tensor, root: Tensor) -> tuple[Op, Tensor]:
    """rows * rsqrt(mean(rows²) + epsilon), or the same with a division, where the rows may be x - mean(x)."""
    need_one_per_row(root, rows)
    squares, epsilon = _under_root(links, root, ops.Rsqrt if isinstance(node.op, ops.Mul) else ops.Sqrt)
    with contextlib.suppress(MismatchError):
        x = _centered(links, rows)
        need(_squared_deviations(links, squares) is x)
        return ops.LayerNormalization(epsilon), x
    need(_squared(links, squares) is rows)
    return ops.RmsNormalization(epsilon), rows


def _scaled_and_shifted(links: Links, node: Node[Any], scaled: Tensor, shift: Tensor) -> tuple[Op, Tensor]:
    """x * r - mean(x) * r, or x * r + (0 - mean(x) * r), where r = rsqrt(variance(x) + epsilon)."""
    need_one_per_row(shift, scaled)
    if isinstance(node.op, ops.Add):
        negation = producer(links, shift, ops.Sub, ops.Neg)
        need(isinstance(negation.op, ops.Neg) or scalar(negation.inputs[0]) == 0)
        shift = negation.inputs[-1]
    for x, root in either_order(producer(links, scaled, ops.Mul)):
        for mean, same_root in either_order(producer(links, shift, ops.Mul)):
            with contextlib.suppress(MismatchError):
                need_one_per_row(root, x)
                squares, epsilon = _under_root(links, root, ops.Rsqrt)
                need(producer(links, root, ops.Rsqrt) is producer(links, same_root, ops.Rsqrt))
                need(_squared_deviations(links, squares) is x is _averaged(links, mean))
                return ops.LayerNormalization(epsilon), x
    raise MismatchError


def _softmax(links: Links, node: Node[Any], powers: Tensor, total: Tensor) -> tuple[Op, Tensor]:
    """e / sum(e), where e = exp(x - max(x))."""
    need(isinstance(node.op, ops.Div) and reduced_rows(links, total, ops.Sum) is powers)
    x, top = producer(links, producer(links, powers, ops.Exp).inputs[0], ops.Sub).inputs
    need(reduced_rows(links, top, ops.ReduceMax) is x)
    need_one_per_row(total, powers)
    need_one_per_row(top, x)
    return ops.Softmax(), x


def _under_root(links: Links, root: Tensor, kind: type[Op]) -> tuple[Tensor, float]:
    """The terms and the epsilon of root(mean(terms) + epsilon)."""
    mean, epsilon = with_scalar(producer(links, producer(links, root, kind).inputs[0], ops.Add))
    terms = _averaged(links, mean)
    need(terms.size == root.size * terms.shape[-1])
    return terms, epsilon


def _averaged(links: Links, mean: Tensor) -> Tensor:
    """x, for mean(x) or sum(x) / count."""
    scaling = producer(links, mean, ops.Mean, ops.Mul, ops.Div)
    if isinstance(scaling.op, ops.Mean):
        return reduced_rows(links, mean, ops.Mean)
    total, number = with_scalar(scaling)
    terms = reduced_rows(links, total, ops.Sum)
    count = terms.shape[-1]
    need(number == count if isinstance(scaling.op, ops.Div) else abs(number * count - 1) < 2**-23)
    return terms


def _squared(links: Links, squares: Tensor) -> Tensor:
    node = producer(links, squares, ops.Square, ops.Mul, ops.Pow)
    x, last = node.inputs[0], node.inputs[-1]
    need(x.shape == squares.shape and (scalar(last) == 2 if isinstance(node.op, ops.Pow) else last is x))
    return x


def _centered(links: Links, rows: Tensor) -> Tensor:
    """x, for x - mean(x)."""
    return _beside_its_mean(links, producer(links, rows, ops.Sub), rows)


def _squared_deviations(links: Links, squares: Tensor) -> Tensor:
    """x, for (x - mean(x))²."""
    with contextlib.suppress(MismatchError):
        return _beside_its_mean(links, producer(links, squares, ops.SquaredDifference), squares)
    return _centered(links, _squared(links, squares))


def _beside_its_mean(links: Links, node: Node[Any], result: Tensor) -> Tensor:
    for x, mean in either_order(node):
        with contextlib.suppress(MismatchError):
            need_one_per_row(mean, x)
            need(_averaged(links, mean) is x and x.shape == result.shape)
            return x
    raise MismatchError
