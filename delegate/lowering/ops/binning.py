"""Ops that assign each element to a numbered group."""

from __future__ import annotations

import numpy as np

from ...graph import Node, ops
from ..builder import Builder, element, lowers, placed, position
from ..expr import Constant, Expr, Load, call, minimum, select
from ..optional import FirstEquals
from ..primitives import Scan
from ..ranking import sort_key


@lowers(ops.Bucketize)
def bucketize(builder: Builder, node: Node[ops.Bucketize]) -> None:
    """A binary search, which settles one bit of the count in each step."""
    x, boundaries = builder.load(node.inputs[0]), builder.view(node.inputs[1])
    count: Expr = Constant(0, np.int32)
    for bit in reversed(range(boundaries.size.bit_length())):
        more = minimum(count + (1 << bit), boundaries.size)
        count = select(x < element(boundaries, more - 1), count, more)
    builder.define(node.output, count)


@lowers(ops.Unique)
def unique(builder: Builder, node: Node[ops.Unique]) -> None:
    x, (values, indices, count) = builder.view(node.inputs[0]), node.outputs
    if not x.size:
        builder.define(count, Constant(0, np.int32))
        return
    keys = builder.compute(x.shape, sort_key(Load(x)))
    firsts = Load(builder.accumulate(FirstEquals, x.shape, np.int32, input=keys))
    is_first = builder.compute(x.shape, call("equal", firsts, position(x.shape, 0)).cast(np.int32))
    counts = builder.accumulate(Scan, x.shape, np.int32, input=is_first)
    builder.define(count, Load(counts.take(0, x.size - 1)))
    builder.define(indices, element(counts, firsts) - 1)
    builder.bind(values, placed(builder, x, Load(counts) * Load(is_first)))
