"""The kernels for DepthwiseConv and Pool."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from delegate.graph.ops import Window
from delegate.lowering import Accumulator, Constant, DepthwiseConv, Load, Pool, Primitive, Reduce, View
from delegate.lowering.expr import with_accumulator

from ..codegen.expressions import define_store, define_value
from ..codegen.source import Launch, Source
from ..target import Target, ceil_divide, powers_of_two
from . import reduce
from .kernel import ChainableKernel, StripPlan, centered, define_reduction, unroll

WindowedT = TypeVar("WindowedT", Pool, DepthwiseConv)
_MANY_TAPS = 32  # too many to unroll, and enough to share between work-items
_EXACT_TAPS = 2**24 // 255**2  # a sum of this many 8-bit products is exact in float32


@dataclass(frozen=True)
class Schedule:
    """The vector width, the output pixels of a work-item, and the work-group size."""

    lanes: int
    pixels: int
    group_size: int


def define_windows(source: Source, image: View, windows: Sequence[Window]) -> None:
    """Define the macros for a window that slides over `image` [..., height, width, channels]."""
    source.extents(HEIGHT=image.shape[-3], WIDTH=image.shape[-2])
    for axis, window in zip("YX", windows, strict=True):
        fields = ("size", "stride", "dilation", "before", "outputs")
        source.extents(**{f"{field.upper()}_{axis}": getattr(window, field) for field in fields})


def is_padded(image: View, windows: Sequence[Window]) -> bool:
    """Whether any window reaches outside the image."""
    return any(window.before or window.after(n) for window, n in zip(windows, image.shape[-3:-1], strict=True))


def rewrite_pool(pool: Pool, target: Target) -> Iterator[Primitive]:
    """Turn a large unpadded window, as in global pooling, into a Reduce, which a work-group can share."""
    (vertical, horizontal), image = pool.windows, pool.input
    if target.is_cpu or vertical.size * horizontal.size < _MANY_TAPS or is_padded(image, pool.windows):
        yield pool
        return
    extents, (batch, down, right, channel) = (vertical.size, horizontal.size), image.strides
    strides = (batch, down * vertical.stride, right * horizontal.stride, channel)
    taps = image.restride(
        pool.output.shape + extents, (*strides, down * vertical.dilation, right * horizontal.dilation)
    )
    body = Load(taps).cast(pool.accumulator_type)
    whole = Reduce(output=pool.output, value=pool.value, nodes=pool.nodes, kind=pool.kind, extents=extents, body=body)
    yield from reduce.rewrite(whole, target)


def rewrite_depthwise(conv: DepthwiseConv, target: Target) -> Iterator[DepthwiseConv]:
    """On a CPU, sum in float32 where that is exact, since it takes a third of the time of 32-bit integers."""
    is_exact = conv.input.dtype.itemsize == 1 and math.prod(conv.weights.shape[:2]) <= _EXACT_TAPS
    if not (target.is_cpu and is_exact and conv.weights.is_constant and conv.macs >= target.heavy_work):
        yield conv
        return
    total = Accumulator(np.float32).cast(conv.accumulator_type)
    yield conv.replace(
        value=with_accumulator(conv.value, total),
        weights=View.constant(conv.weights.array().astype(np.float32) - np.float32(conv.weight_zero_point)),
        weight_zero_point=0,
    )


class _WindowKernel(ChainableKernel[WindowedT, Schedule]):
    template = "window"

    def work(self) -> int:
        return self.primitive.output.size * self._taps

    def default(self) -> Schedule:
        target, output = self.target, self.primitive.output
        if target.is_cpu:
            if not self.is_heavy:
                return Schedule(self._widest() if self.work() >= target.heavy_work // 64 else 1, 1, 1)
            schedules = (Schedule(self._widest(), pixels, 1) for pixels in range(1, 9))
            return min(schedules, key=lambda schedule: self._cycles(schedule, self._items(schedule)))
        lanes = self._widest() if output.size >= target.busy_items else 1
        pixels = 2 if output.size >= 8 * target.busy_items else 1
        return Schedule(lanes, pixels, min(128, target.group_limit))

    def alternatives(self) -> Iterator[Schedule]:
        for lanes in powers_of_two(self._widest())[-3:]:
            for pixels in powers_of_two(min(8, self.primitive.output.shape[2])):
                yield from (Schedule(lanes, pixels, size) for size in powers_of_two(self.target.group_limit)[-3:])

    def cycles(self) -> float:
        schedule = self.default()
        return self._cycles(schedule, ceil_divide(self._items(schedule), self.target.compute_units))

    def plan(self, strip: int, group_size: int) -> StripPlan:
        plans = []
        for pixels in range(1, 9) if self.target.is_cpu else (1, 2):
            schedule = Schedule(self._widest(), pixels, group_size)
            items = self._items(schedule, strip)
            rounds = ceil_divide(items, group_size)
            steps = rounds * self._iterations(schedule) * self._taps
            plans.append(StripPlan(schedule, self._cycles(schedule, items, rounds), steps))
        return min(plans, key=lambda plan: plan.cycles)

    def write(self, source: Source, schedule: Schedule) -> Launch:
        self.define(source, schedule)
        return source.launch(self.template, self._items(schedule), schedule.group_size)

    def _define_taps(self, source: Source, schedule: Schedule, zero_point: int) -> None:
        primitive, lanes = self.primitive, schedule.lanes
        pixel = centered(Load(primitive.input), primitive.accumulator_type, zero_point)
        if not primitive.input.size:  # all taps are in the padding, and there is no nearest pixel to read
            pixel = Constant(0, pixel.dtype)
        define_value(source, "INPUT", pixel, {"image": 1, "y": 1, "x": 1, "channel": 1}, lanes)
        define_store(source, primitive.output, primitive.value, {"pixel": 3, "channel": 1}, lanes)
        define_windows(source, primitive.input, primitive.windows)
        source.extents(CHANNELS=primitive.output.shape[3])
        source.define(
            LANES=lanes,
            PIXELS=schedule.pixels,
            ITEMS=source.argument(self._items(schedule)),
            ITERATIONS=self._iterations(schedule),
            BRANCHES=self.target.is_cpu,
            UNROLL_X=unroll(source.specialised and primitive.windows[1].size <= 8),
            UNROLL_Y=unroll(source.specialised and self._taps < (10 if self.target.is_cpu else _MANY_TAPS)),
        )

    def _items(self, schedule: Schedule, strip: int = 0) -> int:
        """The work-items for the whole output, or roughly for a strip, which may start and end inside a block."""
        images, height, width, channels = self.primitive.output.shape
        lines, rest = divmod(strip or images * height * width, width)
        blocks = lines * ceil_divide(width, schedule.pixels)
        if rest:
            blocks += ceil_divide(rest + schedule.pixels - 1, schedule.pixels)
        return blocks * channels // schedule.lanes // self._iterations(schedule)

    def _cycles(self, schedule: Schedule, items: int, rounds: int = 1) -> float:
        """Estimated cycles on one compute unit. Reading around a work-item's pixels costs about one more pixel."""
        taps = items * self._iterations(schedule) * (schedule.pixels + 1) * self._taps
        return 2 * taps if self.target.is_cpu else taps / 8 + 600 * rounds

    @property
    def _taps(self) -> int:
        return math.prod(window.size for window in self.primitive.windows)

    def _iterations(self, schedule: Schedule) -> int:
        """The vectors of channels per work-item. On a CPU, looping over them computes the addresses only once."""
        if not self.target.is_cpu or not self.is_heavy:
            return 1
        vectors = self.primitive.output.shape[3] // schedule.lanes
        most = min(vectors, self.target.step_limit // (_MANY_TAPS * self._taps))
        return max((iterations for iterations in range(1, most + 1) if vectors % iterations == 0), default=1)

    def _widest(self) -> int:
        return math.gcd(self.primitive.output.shape[3], self.target.lanes)


class PoolKernel(_WindowKernel[Pool]):
    """Runs a Pool with window.cl."""

    name = "pool"

    def define(self, source: Source, schedule: Schedule) -> None:
        define_reduction(source, self.primitive.kind, self.primitive.accumulator_type, schedule.lanes)
        self._define_taps(source, schedule, 0)


class DepthwiseKernel(_WindowKernel[DepthwiseConv]):
    """Runs a DepthwiseConv with window.cl."""

    name = "depthwise"

    def define(self, source: Source, schedule: Schedule) -> None:
        primitive = self.primitive
        weight = centered(Load(primitive.weights), primitive.accumulator_type, primitive.weight_zero_point)
        define_value(source, "WEIGHT", weight, {"tap_y": 1, "tap_x": 1, "channel": 1}, schedule.lanes)
        source.define(SKIPS_PADDING=primitive.must_skip_padding)
        define_reduction(source, "sum", primitive.accumulator_type, schedule.lanes)
        self._define_taps(source, schedule, primitive.input_zero_point)
