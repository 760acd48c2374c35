"""The kernel for Reduce."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from delegate.caching import cached_property
from delegate.lowering import Accumulator, Load, Reduce, View, loads
from delegate.lowering.expr import map_views

from ..codegen.expressions import define_store, define_value, merge_axes, run_length
from ..codegen.source import Launch, Source
from ..target import Target, ceil_power_of_two, floor_power_of_two, powers_of_two
from .kernel import Kernel, define_reduction

_LONG = 4096  # steps; a longer reduction is shared among several groups


@dataclass(frozen=True)
class Schedule:
    """The vector width, and how work-items are grouped."""

    lanes: int
    slices: int
    """Work-items that share one output."""
    group_size: int


@dataclass(frozen=True, eq=False, kw_only=True)
class ResumedReduce(Reduce):
    """An ordered reduction that continues from the partial results in `start`."""

    start: View


def rewrite(primitive: Reduce, target: Target) -> Iterator[Reduce]:
    """Split a few long reductions into two passes, since in one pass they would leave most of a GPU idle."""
    output, steps = primitive.output, math.prod(primitive.extents)
    parts = 1
    if not target.is_cpu and not primitive.ordered and steps >= _LONG and output.size < target.busy_items // 16:
        axis = next(axis for axis, extent in enumerate(primitive.extents) if extent > 1)
        extent = primitive.extents[axis]
        parts = max(count for count in range(1, min(steps // 256, 512) + 1) if extent % count == 0)
    if parts == 1:
        yield primitive
        return
    at = output.rank + axis
    body = map_views(primitive.body, lambda view: view.split_axis(at, parts, extent // parts).move_axis(at, 0))
    extents = (*primitive.extents[:axis], extent // parts, *primitive.extents[axis + 1 :])
    partial = View.empty((parts, *output.shape), body.dtype)
    yield primitive.replace(output=partial, value=Accumulator(body.dtype), body=body, extents=extents)
    yield primitive.replace(body=Load(partial.move_axis(0, -1)), extents=(parts,))


class ReduceKernel(Kernel[Reduce, Schedule]):
    """Runs a Reduce with reduce.cl."""

    name = "reduce"

    def work(self) -> int:
        return self.primitive.output.size * self._steps

    def default(self) -> Schedule:
        target, outputs = self.target, self.primitive.output.size
        if target.is_cpu:
            return Schedule(self._widest() if self.work() >= target.heavy_work // 64 else 1, 1, 1)
        lanes = self._widest() if self.work() >= 16 * target.busy_items else 1
        vectors, steps = (outputs, self._steps // lanes) if self._along_steps else (outputs // lanes, self._steps)
        slices = max(floor_power_of_two(target.busy_items // vectors), 32 if self._along_steps else 1)
        # Across outputs, a group must be wide enough for its loads to fill a cache line.
        room = target.group_limit // (1 if self._along_steps else min(ceil_power_of_two(vectors), 8))
        slices = 1 if self.primitive.ordered else max(min(slices, ceil_power_of_two(steps // 2), room), 1)
        return Schedule(lanes, slices, min(max(8 * slices, 128), target.group_limit))

    def alternatives(self) -> Iterator[Schedule]:
        for lanes in powers_of_two(self._widest()):
            for size in {1, *powers_of_two(self.target.group_limit)[-3:]}:
                most = 1 if self.primitive.ordered or self.target.is_cpu else min(size, self._steps)
                yield from (Schedule(lanes, slices, size) for slices in powers_of_two(most))

    def write(self, source: Source, schedule: Schedule) -> Launch:
        primitive, lanes = self.primitive, schedule.lanes
        output, output_lanes = primitive.output, 1 if self._along_steps else lanes
        indices = {"position": output.rank, "step": len(primitive.extents)}
        define_value(source, "BODY", primitive.body, indices, lanes, "step" if self._along_steps else "position")
        define_store(source, output, primitive.value, {"position": output.rank}, output_lanes)
        if isinstance(primitive, ResumedReduce):
            define_value(source, "START", Load(primitive.start), {"position": output.rank}, lanes)
        define_reduction(source, primitive.kind, primitive.body.dtype, lanes)
        vectors = output.size // output_lanes
        source.define(LANES=lanes, SLICES=schedule.slices, ALONG_STEPS=self._along_steps)
        source.define(VECTORS=source.argument(vectors))
        source.extents(STEPS=self._steps)
        return source.launch("reduce", vectors * schedule.slices, schedule.group_size)

    @property
    def _steps(self) -> int:
        return math.prod(self.primitive.extents)

    @cached_property
    def _body_views(self) -> list[View]:
        return [load.view for load in loads(self.primitive.body)]

    @cached_property
    def _along_steps(self) -> bool:
        """Whether the body's largest operand is denser along the steps than along the outputs."""
        if self.primitive.ordered or not self._body_views or self._steps == 1:
            return False
        largest, rank = max(self._body_views, key=lambda view: view.storage.nbytes), self.primitive.output.rank
        (outputs,), (steps,) = merge_axes([largest], 0, rank), merge_axes([largest], rank)
        return not outputs.rank or not 0 < abs(outputs.strides[-1]) <= abs(steps.strides[-1])

    def _widest(self) -> int:
        rank, body = self.primitive.output.rank, self._body_views
        if self._along_steps:
            return math.gcd(run_length(merge_axes(body, rank)), self.target.lanes)
        views = [view.restride(view.shape[:rank], view.strides[:rank]) for view in body]
        return math.gcd(run_length([*self.stored_views, *views]), self.target.lanes)
