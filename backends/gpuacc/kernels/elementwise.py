"""The kernels for Map and Scatter."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from delegate.lowering import Load, Map, Scatter, coalesce
from delegate.lowering.optional import CombiningScatter

from ..codegen.expressions import define_store, run_length
from ..codegen.source import Launch, Source
from ..target import Target, floor_power_of_two, powers_of_two
from .kernel import Kernel


@dataclass(frozen=True)
class Schedule:
    """The vector width and the work-group size."""

    lanes: int
    group_size: int


def rewrite(primitive: Map, target: Target) -> Iterator[Map]:
    """Order the axes as the output lies in memory. On a CPU, cover a ragged row with a last, overlapping vector."""
    output = primitive.output
    order = sorted(range(output.rank), key=lambda axis: -abs(output.strides[axis]))
    if order != sorted(order):
        primitive = primitive.map_views(lambda view: view.transpose(order))
    if not target.is_cpu or output.size < target.heavy_work // 4:
        yield primitive
        return
    views = [primitive.output, *primitive.reads]
    merged = dict(zip(views, coalesce(views), strict=True))
    length = run_length(views)
    lanes = min(floor_power_of_two(length), target.lanes)
    if lanes < 4 or length % (lanes // 2) == 0:
        yield primitive
        return
    yield primitive.map_views(lambda view: merged[view].slice(-1, 0, length - length % lanes))
    yield primitive.map_views(lambda view: merged[view].slice(-1, length - lanes, lanes))


class MapKernel(Kernel[Map, Schedule]):
    """Runs a Map with elementwise.cl."""

    name = "map"

    def default(self) -> Schedule:
        target, size = self.target, self.primitive.output.size
        if target.is_cpu:
            is_long = size >= target.heavy_work // 64
            return Schedule(self._widest() if is_long else 1, min(64 if self.is_heavy else 1, target.group_limit))
        return Schedule(self._widest() if size >= 2 * target.busy_items else 1, min(128, target.group_limit))

    def alternatives(self) -> Iterator[Schedule]:
        for lanes in powers_of_two(self._widest()):
            yield from (Schedule(lanes, size) for size in powers_of_two(self.target.group_limit)[-4:])

    def write(self, source: Source, schedule: Schedule) -> Launch:
        output = self.primitive.output
        define_store(source, output, self.primitive.value, {"position": output.rank}, schedule.lanes)
        vectors = output.size // schedule.lanes
        source.define(LANES=schedule.lanes, VECTORS=source.argument(vectors))
        return source.launch("elementwise", vectors, schedule.group_size)

    def _widest(self) -> int:
        return math.gcd(run_length(self.stored_views), self.target.lanes)


class ScatterKernel(Kernel[Scatter, Schedule]):
    """Runs a Scatter with elementwise.cl."""

    name = "scatter"

    def default(self) -> Schedule:
        return Schedule(1, min(64, self.target.group_limit))

    def write(self, source: Source, schedule: Schedule) -> Launch:
        scatter = self.primitive
        output, value, indices, iterations = scatter.output, scatter.value, {"position": scatter.output.rank}, 1
        if scatter.add:
            before = Load(output, scatter.offset)
            if isinstance(scatter, CombiningScatter):
                value = scatter.combined(before)
            else:
                value = before | value if output.dtype.kind == "b" else before + value
            if output.rank:
                indices, iterations = {"iteration": 1, "position": output.rank - 1}, output.shape[0]
                source.define(ITERATIONS=source.argument(iterations))
        define_store(source, output, value, indices, offset=scatter.offset)
        source.define(LANES=1, VECTORS=source.argument(output.size // iterations))
        return source.launch("elementwise", output.size // iterations, schedule.group_size)
