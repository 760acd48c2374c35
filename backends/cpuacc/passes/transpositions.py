"""Splits a copy in two where that lets the first step transpose whole tiles, and one step would gather elements."""

from __future__ import annotations

from delegate.lowering import Builder, Load, Map, coalesce
from delegate.sizes import is_open

from ..codegen.memory import is_near
from ..kernels.transposing import SHORTEST_SIDE

_LEAST_ELEMENTS = 4096


def with_transposition_apart(builder: Builder, copy: Map) -> Map:
    """What is left for the second step is to repeat elements, or to interleave a last axis that is too short."""
    if type(copy.value) is not Load or copy.value.args:
        return copy
    output, source = copy.output, copy.value.view
    if is_open(*output.shape, *output.strides, *source.strides) or output.size < _LEAST_ELEMENTS:
        return copy
    order = sorted(range(output.rank), key=lambda axis: -abs(output.strides[axis]))
    output, source = coalesce([output.transpose(order), source.transpose(order)])
    moving = [stride for stride in source.strides if stride]
    if output.rank < 3 or 1 not in moving or is_near(moving[-1]):
        return copy
    if not source.strides[-1]:
        once = source.without_repeats()
        return copy.replace(
            output=output, value=Load(builder.compute(once.shape, Load(once)).broadcast_to(source.shape))
        )
    if output.shape[-1] >= SHORTEST_SIDE or is_near(source.strides[-2]):
        return copy
    apart = source.move_axis(-1, 0)
    return copy.replace(output=output, value=Load(builder.compute(apart.shape, Load(apart)).move_axis(0, -1)))
