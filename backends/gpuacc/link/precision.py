"""Chooses what `reduce-fp32-to-fp16` stores as half."""

from __future__ import annotations

import numpy as np

from delegate.lowering import Attention, DepthwiseConv, Map, Pool, Primitive, Program, Storage

from ..kernels.contraction import Product

_LARGEST_HALF = float(np.finfo(np.float16).max)


def half_storages(program: Program) -> frozenset[Storage]:
    """The operands of convolutions, matrix products and attention, which are nearly all of a network's memory traffic.

    Other values can be far outside the range of a half: sums, squares, exponentials, masks. They stay float32, as
    do inputs, outputs, and constants that would overflow.
    """
    chosen: set[Storage] = set()
    barred = {*program.inputs, *program.outputs}
    for primitive in program.primitives:
        if isinstance(primitive, Product | DepthwiseConv):
            chosen.update((primitive.input.storage, primitive.weights.storage))
        if isinstance(primitive, Attention):
            chosen.update(view.storage for view in (primitive.queries, primitive.keys, primitive.values))
        if _may_be_a_long_sum(primitive):
            barred.add(primitive.output.storage)
        barred.update(view.storage for view in (primitive.output, *primitive.reads) if view.dtype != np.float32)
    return frozenset(filter(_fits, chosen - barred))


def _may_be_a_long_sum(primitive: Primitive) -> bool:
    return not isinstance(primitive, Map | Product | DepthwiseConv | Pool | Attention)


def _fits(storage: Storage) -> bool:
    return storage.data is None or bool(np.abs(storage.data.view(np.float32)).max() <= _LARGEST_HALF)
