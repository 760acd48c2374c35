"""Splits a Map in two where one step can then transpose whole tiles. Together they would gather single elements."""

from __future__ import annotations

from delegate.lowering import Builder, Load, Map, View, coalesce, loads, map_views
from delegate.sizes import is_open

from ..codegen.memory import is_near
from ..kernels.transposing import SEGMENT_BYTES

_LEAST_ELEMENTS = 4096
_LEAST_RUN = 16  # elements that a gather takes from one place


def with_transposition_apart(builder: Builder, step: Map) -> Map:
    """Emit the first of the two and return the second, or return the Map as it is."""
    views = [step.output, *step.reads]
    if any(is_open(*view.shape, *view.strides) for view in views) or step.output.size < _LEAST_ELEMENTS:
        return step
    if type(step.value) is Load and not step.value.args:
        return _split_copy(builder, step, step.value.view)
    return _split_gather(builder, step)


def _split_copy(builder: Builder, copy: Map, source: View) -> Map:
    """The second step repeats elements, or interleaves a last axis that is too short for a tile."""
    order = sorted(range(source.rank), key=lambda axis: -abs(copy.output.strides[axis]))
    output, source = coalesce([copy.output.transpose(order), source.transpose(order)])
    moving = [stride for stride in source.strides if stride]
    if output.rank < 3 or 1 not in moving or is_near(moving[-1]):
        return copy
    if not source.strides[-1]:
        once = source.without_repeats()
        return copy.replace(
            output=output, value=Load(builder.compute(once.shape, Load(once)).broadcast_to(source.shape))
        )
    if output.shape[-1] * output.dtype.itemsize >= SEGMENT_BYTES or is_near(source.strides[-2]):
        return copy
    apart = source.move_axis(-1, 0)
    return copy.replace(output=output, value=Load(builder.compute(apart.shape, Load(apart)).move_axis(0, -1)))


def _split_gather(builder: Builder, step: Map) -> Map:
    """The first step gathers whole runs, as a resize does its pixels, and the second transposes them."""
    output, gathers = step.output, [load for load in loads(step.value) if load.args]
    offsets = [index.view for load in gathers for index in loads(*load.args)]

    def has_runs(axis: int) -> bool:
        is_dense = all(load.view.strides[axis] == 1 for load in gathers) and not any(x.strides[axis] for x in offsets)
        return is_dense and output.shape[axis] >= _LEAST_RUN and not is_near(output.strides[axis])

    if not gathers or (axis := next(filter(has_runs, range(output.rank)), None)) is None:
        return step
    value = map_views(step.value, lambda view: view.move_axis(axis, -1))
    return step.replace(value=Load(builder.compute(output.move_axis(axis, -1).shape, value).move_axis(-1, axis)))
