"""Looks through the nodes that only move and repeat a tensor's elements.

Exporters use such nodes for heads that share their keys, and running them would copy the whole KV cache in each step.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph import Node, Tensor, ops
from ...graph.rewriting import Links, MismatchError, need
from .factors import Factor, Factored, by_axis, joined
from .reading import LONGEST_CHAIN, Scaling, is_plain, only_reshapes, scaling


def unrepeated(
    links: Links, operand: Factored, may_scale: bool = False, may_clamp: bool = True
) -> tuple[Factored, Scaling]:
    """The tensor that the operand repeats, without the factors of the repetition, and any scaling on the way.

    The gain must be 1 unless `may_scale`; a product with ones is just a way to broadcast. Unless `may_clamp`, the
    search stops at a product that clamps infinity. It always stops at one that could overflow.
    """
    whole = Scaling()
    with contextlib.suppress(MismatchError):
        for _ in range(LONGEST_CHAIN):
            node = links.producers.get(operand.tensor)
            if node is None or not node.inputs or not is_plain(node):
                break
            x, step = node.inputs[0], Scaling()
            if isinstance(node.op, ops.Mul | ops.Div):
                x, gain = scaling(node)
                need((abs(gain) <= 1 if may_scale else gain == 1) and (may_clamp or not node.op.finite))
                step = Scaling.by(gain, node.op.finite)
            operand, whole = Factored(x, _factors_of_input(node, x, operand)), step.then(whole)
    return operand, whole


def _factors_of_input(node: Node[Any], x: Tensor, output: Factored) -> Sequence[Factor]:
    match node.op:
        case _ if only_reshapes(node):
            return output.factors
        case ops.Transpose():
            axes, order = output.axes, [axis % x.rank for axis in node.op.order]
            return joined(axes[order.index(axis)] for axis in range(x.rank))
        case ops.BroadcastTo() | ops.Mul() | ops.Div():
            return Factored.broadcasting(x, output.axes).factors
        case ops.Concatenate() if all(other is x for other in node.inputs):
            sizes = zip(output.axes, output.tensor.shape, x.shape, strict=True)
            return joined(by_axis(axis, (after // before, before))[1] for axis, after, before in sizes)
        case ops.Gather() if (indices := node.inputs[1].data) is not None and x.size and not node.op.batch_dims:
            axes, axis, extent = output.axes, node.op.axis % x.rank, x.shape[node.op.axis]
            copies = indices.size // extent
            need(np.array_equal(indices, np.arange(extent).repeat(copies)))
            axes[axis] = by_axis(axes[axis], (extent, copies))[0]
            return joined(axes)
    raise MismatchError
