"""Elementwise logic."""

from collections.abc import Sequence

from ....graph import Tensor, ops
from ....graph.op import require
from ..registry import imports, imports_as
from ..source import Source

imports_as("BITWISE_XOR", 1, ops.Xor())
imports_as("LOGICAL_AND", 1, ops.And())
imports_as("LOGICAL_NOT", 1, ops.Not())
imports_as("LOGICAL_OR", 1, ops.Or())
imports_as("RIGHT_SHIFT", 1, ops.RightShift())


@imports("STABLEHLO_AND", newest_version=1)
@imports("STABLEHLO_SHIFT_LEFT", newest_version=1)
def stablehlo_logic(node: Source) -> Sequence[Tensor]:
    a, b = node.input(0), node.input(1)
    require(a.shape == b.shape, f"{node.host.op} does not broadcast")
    return node.apply(ops.And() if node.host.op == "STABLEHLO_AND" else ops.LeftShift(), a, b)
