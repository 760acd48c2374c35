"""DepthwiseConv and Pool."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from delegate.graph.ops import Window
from delegate.lowering import Constant, DepthwiseConv, Load, Pool, Primitive, Reduce, View

from ..expressions import define_store, define_value
from ..source import Launch, Source
from ..target import Target, ceil_divide, powers_of_two
from . import reduce
from .kernel import Kernel, centered, define_reduction

WindowedT = TypeVar("WindowedT", Pool, DepthwiseConv)
_MANY_TAPS = 32  # too many to unroll, and enough to share between work-items


@dataclass(frozen=True)
class Schedule:
    lanes: int
    pixels: int
    group_size: int


def define_windows(source: Source, image: View, windows: Sequence[Window]) -> None:
    """The geometry of a window that slides over `image` [..., height, width, channels]."""
    source.extents(HEIGHT=image.shape[-3], WIDTH=image.shape[-2], CHANNELS=image.shape[-1])
    for axis, window in zip("YX", windows, strict=True):
        fields = ("size", "stride", "dilation", "before", "outputs")
        source.extents(**{f"{field.upper()}_{axis}": getattr(window, field) for field in fields})


def is_padded(image: View, windows: Sequence[Window]) -> bool:
    return any(window.before or window.after(n) for window, n in zip(windows, image.shape[-3:-1], strict=True))


def rewrite_pool(pool: Pool, target: Target) -> Iterator[Primitive]:
    """A large window that needs no padding, as in global pooling, is a reduction that a group can share."""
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


class _WindowKernel(Kernel[WindowedT, Schedule]):
    def work(self) -> int:
        return self.primitive.output.size * self._taps

    def default(self) -> Schedule:
        target, output = self.target, self.primitive.output
        if target.is_cpu:
            if not self.is_heavy:
                return Schedule(1, 1, 1)
            return Schedule(self._widest(), min(4, output.shape[2]), min(16, target.group_limit))
        lanes = self._widest() if output.size >= target.busy_items else 1
        pixels = 2 if output.size >= 8 * target.busy_items else 1
        return Schedule(lanes, pixels, min(128, target.group_limit))

    def alternatives(self) -> Iterator[Schedule]:
        for lanes in powers_of_two(self._widest())[-3:]:
            for pixels in powers_of_two(min(8, self.primitive.output.shape[2])):
                yield from (Schedule(lanes, pixels, size) for size in powers_of_two(self.target.group_limit)[-3:])

    def _write(self, source: Source, schedule: Schedule, zero_point: int) -> Launch:
        primitive, lanes = self.primitive, schedule.lanes
        images, height, width, channels = primitive.output.shape
        pixel = centered(Load(primitive.input), primitive.accumulator_type, zero_point)
        if not primitive.input.size:  # all taps are in the padding, and there is no nearest pixel to read
            pixel = Constant(0, pixel.dtype)
        define_value(source, "INPUT", pixel, {"image": 1, "y": 1, "x": 1, "channel": 1}, lanes)
        define_store(source, primitive.output, primitive.value, {"pixel": 3, "channel": 1}, lanes)
        define_windows(source, primitive.input, primitive.windows)
        items = images * height * ceil_divide(width, schedule.pixels) * channels // lanes
        source.define(
            LANES=lanes,
            PIXELS=schedule.pixels,
            ITEMS=source.argument(items),
            UNROLL_X=source.specialised and primitive.windows[1].size <= 8,
            UNROLL_Y=source.specialised and self._taps < _MANY_TAPS and not self.target.is_cpu,
        )
        return source.launch("window", items, schedule.group_size)

    @property
    def _taps(self) -> int:
        return math.prod(window.size for window in self.primitive.windows)

    def _widest(self) -> int:
        return math.gcd(self.primitive.output.shape[3], self.target.lanes)


class PoolKernel(_WindowKernel[Pool]):
    name = "pool"

    def write(self, source: Source, schedule: Schedule) -> Launch:
        define_reduction(source, self.primitive.kind, self.primitive.accumulator_type, schedule.lanes)
        return self._write(source, schedule, 0)


class DepthwiseKernel(_WindowKernel[DepthwiseConv]):
    name = "depthwise"

    def write(self, source: Source, schedule: Schedule) -> Launch:
        primitive = self.primitive
        weight = centered(Load(primitive.weights), primitive.accumulator_type, primitive.weight_zero_point)
        define_value(source, "WEIGHT", weight, {"tap_y": 1, "tap_x": 1, "channel": 1}, schedule.lanes)
        define_reduction(source, "sum", primitive.accumulator_type, schedule.lanes)
        return self._write(source, schedule, primitive.input_zero_point)
