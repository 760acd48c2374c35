"""Finds attention: a product of two tensors, elementwise steps, a softmax, and a product with a third."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph import Graph, Node, Tensor, ops
from .factors import Arranger, Factor, Factored, MismatchError, by_axis, joined, leaves, need
from .reading import is_plain, producer, reduced_rows, scalar, with_scalar
from .rewriting import Links, replace_nodes

_LONGEST_CHAIN = 24
_STEPS = (ops.Reshape, ops.Transpose, ops.Mul, ops.Div, ops.Tanh, ops.Add, ops.Select, ops.Softmax)
Chain = list[tuple[Node[Any], Tensor]]
"""Nodes in the order in which they run, each with the input that comes from the one before."""


def find_attention(graph: Graph) -> Graph:
    return replace_nodes(graph, _attention)


def _attention(last: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    if not isinstance(last.op, ops.BatchMatMul) or not _is_float_product(last):
        return None
    for side, weights in enumerate(last.inputs):
        if found := _chain_to(links, weights, _LONGEST_CHAIN, after_softmax=True):
            with contextlib.suppress(MismatchError):
                return _Reader(links, found[0]).read(found[1], last, side)
    return None


def _is_float_product(node: Node[Any]) -> bool:
    return all(x.dtype == "float32" and x.size for x in node.inputs)


def _chain_to(links: Links, tensor: Tensor, most: int, after_softmax: bool) -> tuple[Node[Any], Chain] | None:
    """The nearest product that leads to the tensor by way of a softmax, whose result nothing else needs."""
    node = links.producers.get(tensor)
    if node is None or not most or (after_softmax and links.uses[tensor] > 1):
        return None
    if isinstance(node.op, ops.BatchMatMul):
        return (node, []) if not after_softmax and _is_float_product(node) else None
    if isinstance(node.op, _STEPS) and is_plain(node):
        # Of several operands, the scores are one that nothing else reads. That also keeps the search short.
        operands = (x for x in node.inputs if len(node.inputs) == 1 or links.uses[x] == 1)
        for x in (x for x in operands if (x.dtype, x.size) == (tensor.dtype, tensor.size)):
            if found := _chain_to(links, x, most - 1, after_softmax and not isinstance(node.op, ops.Softmax)):
                return found[0], [*found[1], (node, x)]
    return None


class _Reader:
    """Goes along a chain, and notes where the factors of the scores' axes are and what is done to the scores."""

    def __init__(self, links: Links, product: Node[ops.BatchMatMul]) -> None:
        self._links, self._op = links, ops.Attention()
        *batch, rows, columns = axes = [[Factor(extent)] for extent in product.output.shape]
        a, b = product.inputs
        self._depth = [Factor(a.shape[-2 if product.op.transpose_a else -1])]
        self._sides = [
            (_operand(a, batch, rows, self._depth, product.op.transpose_a), rows),
            (_operand(b, batch, self._depth, columns, product.op.transpose_b), columns),
        ]
        self._factors = joined(axes)
        self._masks: list[tuple[Factored, bool]] = []
        """Each with whether it is true where it hides."""
        self._tanh_gain: float | None = None
        """What follows a tanh, which is to come to its soft cap."""
        self._softmax: Node[Any] | None = None
        self._key_axis: list[Factor] = []

    def read(self, chain: Chain, last: Node[ops.BatchMatMul], side: int) -> list[Node[Any]]:
        for node, x in chain:
            self._step(node, x)
        arranger = Arranger(last.name)
        result = self._emit(arranger, last, side)
        arranger.apply(ops.Reshape(last.output.shape), result, result=last.output)
        return arranger.nodes

    def _step(self, node: Node[Any], x: Tensor) -> None:
        match node.op:
            case ops.Reshape():
                return
            case ops.Transpose():
                axes = by_axis(self._factors, x.shape)
                self._factors = joined(axes[axis] for axis in node.op.order)
            case ops.Select() if self._softmax:
                need(_zeroes_hidden_rows(self._links, node, x, self._softmax.inputs[0]))
                self._change(zero_hidden_rows=True)
            case _ if self._softmax:
                raise MismatchError
            case ops.Mul() | ops.Div():
                self._multiply(_gain(node, x))
            case ops.Tanh():
                need(self._tanh_gain is None and not self._masks)
                self._tanh_gain = 1.0
            case ops.Softmax():
                self._multiply(node.op.beta)
                self._softmax, self._key_axis = node, by_axis(self._factors, x.shape)[node.op.axis]
            case _:
                self._mask(node, x)

    def _change(self, **fields: Any) -> None:
        self._op = dataclasses.replace(self._op, **fields)

    def _multiply(self, gain: float) -> None:
        need(gain == 1 or not self._masks)
        if self._tanh_gain is None:
            self._change(scale=self._op.scale * gain)
        else:
            self._tanh_gain *= gain

    def _mask(self, node: Node[Any], x: Tensor) -> None:
        others = [other for other in node.inputs if other is not x]
        need(len(others) == len(node.inputs) - 1)
        if isinstance(node.op, ops.Add):
            need(all(mask.tensor.dtype == bool for mask, _ in self._masks) or node.op.finite == self._op.finite)
            self._change(finite=node.op.finite)
            masks, hides = others, False
        else:
            condition, filling = others
            hidden_score = scalar(filling)
            is_first = all(mask.tensor.dtype != bool for mask, _ in self._masks)
            need(hidden_score is not None and (is_first or hidden_score == self._op.hidden_score))
            self._change(hidden_score=hidden_score)
            masks, hides = [condition], x is node.inputs[2]
        axes = by_axis(self._factors, node.output.shape)
        self._masks += [(Factored.broadcasting(mask, axes), hides) for mask in masks]

    def _emit(self, arranger: Arranger, last: Node[ops.BatchMatMul], side: int) -> Tensor:
        """`side` is that of the second product on which the chain ends."""
        key_axis, transposed = self._key_axis, (last.op.transpose_a, last.op.transpose_b)
        *batch, rows, columns = by_axis(self._factors, last.inputs[side].shape)
        free, summed = (rows, columns) if transposed[side] == bool(side) else (columns, rows)
        need(key_axis and leaves(summed) == leaves(key_axis))
        need(math.prod(last.output.shape[:-2]) == math.prod(last.inputs[side].shape[:-2]))
        batch = [*[[]] * (last.output.rank - 2 - len(batch)), *batch]
        width = [Factor(last.output.shape[-1 - side])]
        values = _operand(last.inputs[1 - side], batch, key_axis, width, transposed[1 - side] != bool(side))
        is_key = [leaves(axis) == leaves(key_axis) for _, axis in self._sides]
        need(any(is_key))
        queries, keys = (self._sides[is_key.index(wanted)][0] for wanted in (False, True))

        keys, gain = _source(self._links, keys, may_scale=True)
        values, _ = _source(self._links, values)
        masks = [(_source(self._links, mask)[0], hides) for mask, hides in self._masks]
        cap = self._tanh_gain
        need(cap != 0)
        self._change(scale=self._op.scale * gain * (cap or 1), soft_cap=cap or 0.0)
        need(2.0**-100 < abs(self._op.scale) < 2.0**100)

        # Each factor becomes an axis, so that operands broadcast along just those that they lack.
        leading = joined([*batch, free])
        of_queries_alone = [x for x in leading if x not in leaves([*keys.factors, *values.factors])]
        query_axis = of_queries_alone[-1:]
        outer = [[factor] for factor in leading if factor not in query_axis]
        operands = [
            arranger.arrange(queries, [*outer, query_axis, self._depth], filled=2),
            arranger.arrange(keys, [*outer, key_axis, self._depth], filled=2),
            arranger.arrange(values, [*outer, key_axis, width], filled=2),
        ]
        for mask, hides in masks:
            operand = arranger.arrange(mask, [*outer, query_axis, key_axis])
            operands.append(arranger.apply(ops.Not(), operand) if hides else operand)
        result = arranger.apply(self._op, *operands)
        computed = Factored.broadcasting(result, [*outer, query_axis, width])
        axes = [*batch, *((width, free) if side else (free, width))]
        return arranger.arrange(computed, axes, filled=len(axes))


def _operand(
    tensor: Tensor, batch: Sequence[list[Factor]], rows: list[Factor], columns: list[Factor], transposed: bool
) -> Factored:
    return Factored.broadcasting(tensor, [*batch, *((columns, rows) if transposed else (rows, columns))])


def _gain(node: Node[Any], x: Tensor) -> float:
    """Of a multiplication or a division of `x` by a number."""
    operand, number = with_scalar(node)
    need(operand is x and number and math.isfinite(number))
    return number if isinstance(node.op, ops.Mul) else 1 / number


def _source(links: Links, operand: Factored, may_scale: bool = False) -> tuple[Factored, float]:
    """What an operand is made from by moving and repeating elements, and the number by which that is multiplied.

    That is how exporters write heads that share their keys, and it would copy the whole cache in each step.
    """
    gain = 1.0
    with contextlib.suppress(MismatchError):
        while (node := links.producers.get(operand.tensor)) and is_plain(node):
            x, step = node.inputs[0], 1.0
            if isinstance(node.op, ops.Mul | ops.Div):
                x = with_scalar(node)[0]
                step = _gain(node, x)
                need(may_scale or step == 1)
            operand, gain = Factored(x, _factors_of_input(node, x, operand)), gain * step
    return operand, gain


def _factors_of_input(node: Node[Any], x: Tensor, output: Factored) -> Sequence[Factor]:
    match node.op:
        case ops.Reshape():
            return output.factors
        case ops.Transpose():
            axes, order = output.axes, [axis % x.rank for axis in node.op.order]
            return joined(axes[order.index(axis)] for axis in range(x.rank))
        case ops.BroadcastTo() | ops.Mul() | ops.Div():
            return Factored.broadcasting(x, output.axes).factors
        case ops.Concatenate() if len(set(node.inputs)) == 1:
            sizes = zip(output.axes, output.tensor.shape, x.shape, strict=True)
            return joined(by_axis(axis, (after // before, before))[1] for axis, after, before in sizes)
        case ops.Gather() if (indices := node.inputs[1].data) is not None and not node.op.batch_dims:
            axes, axis, extent = output.axes, node.op.axis % x.rank, x.shape[node.op.axis]
            need(np.array_equal(indices, np.arange(extent).repeat(indices.size // extent)))
            axes[axis] = by_axis(axes[axis], (extent, indices.size // extent))[0]
            return joined(axes)
    raise MismatchError


def _zeroes_hidden_rows(links: Links, select: Node[Any], weights: Tensor, scores: Tensor) -> bool:
    """Whether it is PyTorch's `where(all(scores == -inf, axis=-1), 0, softmax(scores))`, in any logical form."""
    condition, if_true, if_false = select.inputs
    says_hidden = weights is if_false
    need(scalar(if_true if says_hidden else if_false) == 0 and weights.shape == scores.shape)
    need(isinstance(softmax := links.producers[weights].op, ops.Softmax) and softmax.axis in (-1, scores.rank - 1))
    if (spreading := links.producers.get(condition)) and isinstance(spreading.op, ops.BroadcastTo):
        condition = spreading.inputs[0]
    need(condition.shape == (*scores.shape[:-1], 1))

    def without_negations(tensor: Tensor) -> Tensor:
        nonlocal says_hidden
        with contextlib.suppress(MismatchError):
            while True:
                tensor, says_hidden = producer(links, tensor, ops.Not).inputs[0], not says_hidden
        return tensor

    condition = without_negations(condition)
    elements = reduced_rows(links, condition, ops.ReduceAll if says_hidden else ops.ReduceAny)
    compared = without_negations(elements)
    comparison = producer(links, compared, ops.Equal if says_hidden else ops.NotEqual)
    return elements.shape == scores.shape and with_scalar(comparison) == (scores, -math.inf)
