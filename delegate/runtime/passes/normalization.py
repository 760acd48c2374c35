"""Finds the normalisations along a last axis that converters spell out in elementwise ops and reductions.

Statistics are followed through any reshapes. That is safe because each formula requires its final statistic to have one
element per row, so no step on the way can have broadcast or reordered them.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...graph import Node, Op, Tensor, ops
from ...graph.ops.normalization import Standardization
from ...graph.rewriting import Links, MismatchError, NewNodes, for_each_node, need
from .reading import (
    direct_producer,
    either_order,
    is_one_per_row,
    is_plain,
    producer,
    reduced_rows,
    scalar,
    scaling,
    unreshaped,
    with_scalar,
)


class _Formula(NamedTuple):
    """op(x) * gain + bias."""

    op: Op
    x: Tensor
    gain: Tensor | None = None
    bias: Tensor | None = None


@for_each_node
def find_normalizations(node: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    """Replace a formula that ends in `node` by a LayerNormalization, an RmsNormalization or a Softmax."""
    spellings = _SPELLINGS.get(type(node.op), ())
    if not spellings or node.output.dtype != "float32" or not node.output.size or not is_plain(node):
        return None
    for spelling in spellings:
        for a, b in either_order(node):
            with contextlib.suppress(MismatchError):
                op, x, gain, bias = spelling(links, node, a, b)
                need(x.shape == node.output.shape)
                nodes = NewNodes(node.name)
                x = nodes.apply(op, x)
                for kind, operand in (ops.Mul, gain), (ops.Add, bias):
                    if operand is not None:
                        x = nodes.apply(kind(finite=node.op.finite), x, operand)
                return nodes.ending_in(node.output)
    return None


def _scaled(links: Links, node: Node[Any], rows: Tensor, factor: Tensor) -> _Formula:
    """rows * rsqrt(mean(rows²) + epsilon), or the same with a division, where the rows may be x - mean(x)."""
    if isinstance(node.op, ops.Div):
        need(is_one_per_row(factor, rows))
        total, gain = _under_root(links, factor, 0.5), None
    else:
        total, gain = _under_inverse_root(links, factor, rows)
    statistic, _ = with_scalar(total)
    with contextlib.suppress(MismatchError):
        x = _centered(links, rows)
        return _Formula(
            _standardization(links, ops.LayerNormalization, total, _squares_in_variance(links, statistic, x)), x, gain
        )
    squares = _averaged(links, statistic)
    need(_squared(links, squares) is rows)
    return _Formula(_standardization(links, ops.RmsNormalization, total, squares), rows, gain)


def _standardization(links: Links, kind: type[Standardization], total: Node[Any], squares: Tensor) -> Op:
    """The op, with the same clamping as `squares` and as the node `total`, which adds the epsilon to their mean."""
    _, epsilon = with_scalar(total)
    need(epsilon > 0)  # otherwise the spellings differ on a row of zeros
    return kind(epsilon, total.op.finite, _is_clamped(links, squares))


def _is_clamped(links: Links, tensor: Tensor) -> bool:
    """Whether the node that computes the tensor clamps infinity to the largest float."""
    return getattr(links.producers[unreshaped(links, tensor)].op, "finite", False)


def _scaled_and_shifted(links: Links, node: Node[Any], scaled: Tensor, shift: Tensor) -> _Formula:
    """TensorFlow's x * r + (bias - mean(x) * r), where r = rsqrt(variance(x) + epsilon) * gain."""
    for x, factor in either_order(producer(links, scaled, ops.Mul)):
        with contextlib.suppress(MismatchError):
            need(x.shape == scaled.shape)
            total, gain = _under_inverse_root(links, factor, x)
            squares = _squares_in_variance(links, with_scalar(total)[0], x)
            bias = _bias_of_shift(links, shift, isinstance(node.op, ops.Sub), x, factor)
            return _Formula(_standardization(links, ops.LayerNormalization, total, squares), x, gain, bias)
    raise MismatchError


def _softmax(links: Links, node: Node[Any], powers: Tensor, total: Tensor) -> _Formula:
    """e / sum(e), where e = exp(x - max(x))."""
    need(reduced_rows(links, total, ops.Sum) is powers and is_one_per_row(total, powers))
    x, top = producer(links, producer(links, powers, ops.Exp).inputs[0], ops.Sub).inputs
    need(is_one_per_row(top, x))
    need(reduced_rows(links, _without_floor(links, top, -math.inf), ops.ReduceMax) is x)
    return _Formula(ops.Softmax(), x)


_SPELLINGS = {
    ops.Mul: (_scaled,),
    ops.Div: (_scaled, _softmax),
    ops.Add: (_scaled_and_shifted,),
    ops.Sub: (_scaled_and_shifted,),
}
"""The formulas to try, by the op of their last node."""


def _bias_of_shift(links: Links, shift: Tensor, is_subtracted: bool, x: Tensor, factor: Tensor) -> Tensor | None:
    """The bias, if any, of a shift that comes to bias - mean(x) * factor, wherever the minus sign stands."""
    per_row = is_one_per_row(shift, x)
    find = producer if per_row else direct_producer  # a reshape would change how a gain or a bias broadcasts

    def readings() -> Iterator[tuple[Tensor, bool, Tensor | None]]:
        """Each way to read the shift: the product, whether it is negated, and the bias."""
        yield shift, is_subtracted, None
        node = find(links, shift, ops.Neg, ops.Sub, ops.Add)
        need(not is_subtracted)
        if isinstance(node.op, ops.Neg):
            yield node.inputs[0], True, None
        for bias, product in either_order(node):
            if scalar(bias) == 0 or not per_row:
                yield product, isinstance(node.op, ops.Sub), None if scalar(bias) == 0 else bias

    for product, is_negated, bias in readings():
        with contextlib.suppress(MismatchError):
            for mean, other in either_order(find(links, product, ops.Mul)):
                is_aligned = per_row or (other is factor and is_one_per_row(mean, x))
                if is_aligned and unreshaped(links, other) is unreshaped(links, factor):
                    need(_averaged(links, mean if is_negated else producer(links, mean, ops.Neg).inputs[0]) is x)
                    return bias
    raise MismatchError


def _under_inverse_root(links: Links, factor: Tensor, rows: Tensor) -> tuple[Node[Any], Tensor | None]:
    """The addition and any gain in rsqrt(statistic + epsilon) * gain."""
    readings: list[tuple[Tensor, Tensor | None]] = [(factor, None)]
    with contextlib.suppress(MismatchError):
        readings += either_order(direct_producer(links, factor, ops.Mul))
    for root, gain in readings:
        with contextlib.suppress(MismatchError):
            need(is_one_per_row(root, rows))
            return _under_root(links, root, -0.5), gain
    raise MismatchError


def _under_root(links: Links, root: Tensor, exponent: float) -> Node[Any]:
    """The addition in (statistic + epsilon) ** exponent, which is 0.5 or -0.5."""
    node = producer(links, root, ops.Pow, *((ops.Sqrt,) if exponent > 0 else (ops.Rsqrt, ops.Div)))
    if isinstance(node.op, ops.Div):
        need(scalar(node.inputs[0]) == 1)
        return _under_root(links, node.inputs[1], 0.5)
    need(not isinstance(node.op, ops.Pow) or scalar(node.inputs[1]) == exponent)
    return producer(links, node.inputs[0], ops.Add)


def _squares_in_variance(links: Links, variance: Tensor, x: Tensor) -> Tensor:
    """The squares that are averaged in mean((x - mean(x))²), or in Flax's max(0, mean(x²) - mean(x)²)."""
    with contextlib.suppress(MismatchError):
        squares = _averaged(links, variance)
        with contextlib.suppress(MismatchError):
            need(_beside_its_mean(links, producer(links, squares, ops.SquaredDifference), squares) is x)
            return squares
        need(_centered(links, _squared(links, squares)) is x)
        return squares
    mean_of_squares, square_of_mean = producer(links, _without_floor(links, variance, 0), ops.Sub).inputs
    squares = _averaged(links, mean_of_squares)
    need(_squared(links, squares) is x)
    need(_averaged(links, _squared(links, unreshaped(links, square_of_mean))) is x)
    return squares


def _without_floor(links: Links, tensor: Tensor, floor: float) -> Tensor:
    """Given max(x, floor) or x itself, return x."""
    with contextlib.suppress(MismatchError):
        node = producer(links, tensor, ops.Maximum, ops.Clamp)
        if node.op == ops.Clamp(floor):
            return node.inputs[0]
        x, number = with_scalar(node)
        need(number == floor)
        return x
    return tensor


def _averaged(links: Links, mean: Tensor) -> Tensor:
    """Given mean(x) or sum(x) / count, return x."""
    node = producer(links, mean, ops.Mean, ops.Mul, ops.Div)
    if isinstance(node.op, ops.Mean):
        return reduced_rows(links, mean, ops.Mean)
    total, gain = scaling(node)
    x = reduced_rows(links, total, ops.Sum)
    need(abs(gain * x.shape[-1] - 1) < 2**-23)
    return x


def _squared(links: Links, squares: Tensor) -> Tensor:
    """Given x², return x."""
    node = producer(links, squares, ops.Square, ops.Mul, ops.Pow)
    x, last = node.inputs[0], node.inputs[-1]
    need(x.shape == squares.shape and (scalar(last) == 2 if isinstance(node.op, ops.Pow) else last is x))
    return x


def _centered(links: Links, rows: Tensor) -> Tensor:
    """Given x - mean(x), return x."""
    return _beside_its_mean(links, producer(links, rows, ops.Sub), rows)


def _beside_its_mean(links: Links, node: Node[Any], result: Tensor) -> Tensor:
    """Given a node whose operands are x and mean(x), return x."""
    for x, mean in either_order(node):
        with contextlib.suppress(MismatchError):
            need(x.shape == result.shape and is_one_per_row(mean, x) and _averaged(links, mean) is x)
            # With an infinite element, a clamped mean stays finite, but our op's mean does not.
            need(not _is_clamped(links, mean))
            return x
    raise MismatchError
