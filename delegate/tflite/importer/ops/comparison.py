"""Elementwise comparisons, and selection by a condition."""

import math
from collections.abc import Sequence

from ....graph import Tensor, ops
from ..registry import imports, imports_as
from ..source import Source

imports_as("EQUAL", 5, ops.Equal())
imports_as("NOT_EQUAL", 4, ops.NotEqual())

_ORDERINGS = {
    "LESS": ops.Less(),
    "LESS_EQUAL": ops.LessEqual(),
    "GREATER": ops.Greater(),
    "GREATER_EQUAL": ops.GreaterEqual(),
}


@imports("LESS", newest_version=3)
@imports("LESS_EQUAL", newest_version=2)
@imports("GREATER", newest_version=3)
@imports("GREATER_EQUAL", newest_version=3)
def ordering(node: Source) -> Sequence[Tensor]:
    # TFLite compares the stored int16 values, and ignores their scales.
    inputs = [node.step(ops.Cast("int16"), x) if x.dtype == "int16" and x.quantization else x for x in node.inputs()]
    return node.apply(_ORDERINGS[node.host.op], *inputs)


@imports("SELECT", newest_version=4)
@imports("SELECT_V2", newest_version=2)
def select(node: Source) -> Sequence[Tensor]:
    condition, if_true, if_false = node.input(0), node.input(1), node.input(2)
    if node.host.op == "SELECT" and condition.rank == 1 and if_true.rank > 1:  # it chooses whole rows
        condition = node.step(ops.Reshape((condition.size, *[1] * (if_true.rank - 1))), condition)
    (result,) = node.apply(ops.Select(), condition, if_true, if_false)
    declared = node.declared_shape()
    if result.rank != len(declared) and math.prod(declared) == 1 == result.size:  # TFLite keeps the declared rank
        result = node.step(ops.Reshape(declared), result)
    return [result]
