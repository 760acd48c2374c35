"""Finds attention: a product of two tensors, elementwise steps with a softmax, and a product with a third.

Shapes alone cannot tell which operand holds the keys or which axes are heads. So the pass tracks the `factors` of the
first product's axes through each reshape and transposition, up to the softmax and the second product.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...graph import Node, Tensor, TensorType, ops
from ...graph.rewriting import Links, MismatchError, NewNodes, for_each_node, need
from .factors import Factor, Factored, arrange, by_axis, joined, leaves
from .reading import LONGEST_CHAIN, is_plain
from .repetition import unrepeated
from .scores import Mask, Scores

_STEPS = (ops.Reshape, ops.Cast, ops.Transpose, ops.Mul, ops.Div, ops.Tanh, ops.Add, ops.Sub, ops.Select, ops.Softmax)
Path = tuple[tuple[Node[Any], Tensor], ...]
"""A chain of nodes in execution order, each paired with the input that it gets from the previous node."""


@for_each_node
def find_attention(last: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    if not _is_float_product(last):
        return None
    for side, weights in enumerate(last.inputs):
        for first, steps in _chains(links, weights):
            with contextlib.suppress(MismatchError):
                return _rewritten(links, first, steps, last, side)
    return None


def _is_float_product(node: Node[Any]) -> bool:
    return isinstance(node.op, ops.BatchMatMul) and all(x.dtype == "float32" and x.size for x in node.inputs)


def _chains(links: Links, tensor: Tensor, later: Path = ()) -> Iterator[tuple[Node[Any], Path]]:
    """Search backwards for products whose path to `tensor`, followed by the `later` steps, has one softmax.

    No other node may read the scores, so no two searches visit the same nodes. The exception is a test for fully masked
    rows, which reads the softmax's input once more, or its output twice.
    """
    node = links.producers.get(tensor)
    if node is None or len(later) > LONGEST_CHAIN:
        return
    softmaxes = [x for step, x in later if isinstance(step.op, ops.Softmax)]
    most_uses = 3 if isinstance(node.op, ops.Softmax) else 2 if tensor in softmaxes else 1
    if links.uses(tensor) > most_uses or len(softmaxes) > 1:
        return
    if _is_float_product(node) and softmaxes:
        yield node, later
    elif isinstance(node.op, _STEPS) and is_plain(node):
        for x in node.inputs:
            if (x.dtype, x.size) == (tensor.dtype, tensor.size):
                yield from _chains(links, x, ((node, x), *later))


def _rewritten(
    links: Links, first: Node[ops.BatchMatMul], steps: Path, last: Node[ops.BatchMatMul], side: int
) -> list[Node[Any]]:
    """The nodes that replace the last product, whose input number `side` holds the weights."""
    *batch, rows, columns = axes = [[Factor(extent)] for extent in first.output.shape]
    depth = [Factor(first.inputs[0].shape[-2 if first.op.transpose_a else -1])]
    queries, keys = _operand(first, 0, batch, rows, depth), _operand(first, 1, batch, columns, depth)
    scores = Scores(links, joined(axes))
    for node, x in steps:
        scores.follow(node, x)
    key_axis = scores.key_axis
    if leaves(key_axis) != leaves(columns):
        need(leaves(key_axis) == leaves(rows))
        queries, keys = keys, queries

    weights = last.inputs[side]
    *batch, rows, columns = by_axis(scores.factors, weights.shape)
    kept, summed = (rows, columns) if _sums_last_axis(last, side) else (columns, rows)
    need(key_axis and leaves(summed) == leaves(key_axis))
    need(math.prod(last.output.shape[:-2]) == math.prod(weights.shape[:-2]))
    batch = [*[[]] * (last.output.rank - weights.rank), *batch]
    width = [Factor(last.output.shape[-1 - side])]

    values, value_scaling = unrepeated(links, _operand(last, 1 - side, batch, width, key_axis))
    keys, key_scaling = unrepeated(links, keys, may_scale=True)
    op = dataclasses.replace(scores.op(key_scaling, value_scaling), approximate=last.op.approximate)
    masks = [mask._replace(values=unrepeated(links, mask.values, may_clamp=op.finite)[0]) for mask in scores.masks]

    # Kernels reuse each key for many queries, so the longest factor that shares keys and values becomes the query axis.
    # Every other factor gets its own axis, so that an operand broadcasts only along the factors that it lacks.
    leading, own_keys = joined([*batch, kept]), leaves([*keys.factors, *values.factors])
    query_axis = sorted((x for x in leading if x not in own_keys), key=lambda x: x.extent)[-1:]
    outer = [[factor] for factor in leading if factor not in query_axis]
    nodes = NewNodes(last.name)
    result = nodes.apply(
        op,
        arrange(nodes, queries, [*outer, query_axis, depth], filled=2),
        arrange(nodes, keys, [*outer, key_axis, depth], filled=2),
        arrange(nodes, values, [*outer, key_axis, width], filled=2),
        *(_mask_operand(nodes, mask, [*outer, query_axis, key_axis], op.finite) for mask in masks),
    )
    axes = [*batch, *((width, kept) if side else (kept, width))]
    arrange(nodes, Factored.broadcasting(result, [*outer, query_axis, width]), axes, filled=len(axes))
    return nodes.ending_in(last.output)


def _sums_last_axis(product: Node[ops.BatchMatMul], side: int) -> bool:
    return product.op.transpose_b if side else not product.op.transpose_a


def _operand(
    product: Node[ops.BatchMatMul], side: int, batch: list[list[Factor]], kept: list[Factor], summed: list[Factor]
) -> Factored:
    matrix = (kept, summed) if _sums_last_axis(product, side) else (summed, kept)
    return Factored.broadcasting(product.inputs[side], [*batch, *matrix])


def _mask_operand(nodes: NewNodes, mask: Mask, axes: list[list[Factor]], finite: bool) -> Tensor:
    """The mask as Attention takes it. Its values are adjusted before `arrange`, which may make it larger."""
    x = mask.values.tensor
    if mask.is_inverted:
        x = nodes.apply(ops.Neg() if mask.is_added else ops.Not(), x)
    if mask.gain != 1:
        if finite:  # the original sum was clamped before it was scaled
            x = nodes.apply(ops.Clamp(*ops.Activation.NONE.bounds(x.dtype, finite)), x)
        x = nodes.apply(ops.Mul(), x, Tensor("gain", TensorType((), x.dtype), np.array(mask.gain, x.dtype)))
    return arrange(nodes, Factored(x, mask.values.factors), axes)
