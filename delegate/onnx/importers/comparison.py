"""Comparisons, and selection by a bool condition."""

import math

from ...graph import Tensor, ops
from ..source import Source, imports, imports_as

imports_as(
    {
        "Equal": ops.Equal(),
        "Less": ops.Less(),
        "LessOrEqual": ops.LessEqual(),
        "Greater": ops.Greater(),
        "GreaterOrEqual": ops.GreaterEqual(),
        "Where": ops.Select(),
    }
)


@imports("IsNaN")
def is_nan(node: Source) -> Tensor:
    return node.apply(ops.NotEqual(), node.input(0), node.input(0))


@imports("IsInf")
def is_inf(node: Source) -> Tensor:
    """Compare with both infinities, or for a sign that is not to be detected, with NaN, which equals nothing."""
    x = node.input(0)
    x = x if x.dtype == "float64" else node.cast(x, "float32")
    signs = (("detect_negative", -math.inf), ("detect_positive", math.inf))
    found = (node.apply(ops.Equal(), x, value if node.attribute(name, 1) else math.nan) for name, value in signs)
    return node.apply(ops.Or(), *found)
