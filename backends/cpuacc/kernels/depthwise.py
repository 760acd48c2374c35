"""Depthwise convolution. Each round computes a few pixels of one row, for one block of channels.

If a block's weights fit in registers, they stay there for a whole row. Otherwise each round loops over the blocks, so
that memory is read in order, and loads the weights for one row of the window at a time. On Arm, rounds also loop over
the blocks if the window's rows would not fit the L1 cache.

Each column of the input is loaded once and added to every output that sees it. Where the dot instruction sums
several products in a lane, the rows of the window are interleaved to be that group. Padding costs nothing: rows
outside the image are read from a row of zero points, and the pixels near either side have code of their own.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from delegate.fields import dataclass
from delegate.graph import Array
from delegate.lowering import DepthwiseConv, Storage, View
from delegate.sizes import example, is_open

from ..codegen import memory
from ..codegen.instructions import Dot, byte_products, in_order
from ..codegen.vector import FLOAT16, INT32, Code, Index, Pointer, Value, join
from .epilogue import Epilogue
from .evaluator import lanes_for
from .loop_nest import Cursor, Tasks, Tiling, Work, axis_at, move, start
from .packing import Blocks, aligned_constant, pack_tables

FIRST_ROW = Storage(0)  # a placeholder whose address is the number of a strip's first row
MOST_EDGE_PIXELS = 8
MOST_TAPS = 64  # beyond this the weights do not nearly fit in registers, and the code grows long
_PRODUCTS_PER_ROUND = 200  # with fewer, a large window leaves too few sums to work on side by side
_MOST_SUMS = 8  # per round; one more at the end of a row
_LONGEST_ROW_BYTES = 128 << 10
_WORKING_REGISTERS = 12  # for sums, inputs and the epilogue
_FEWEST_TASKS = 16
_LEAST_SHARE_BYTES = 2048
_ARM_CACHED_BYTES = 24 << 10  # the L1 budget for the rows that each block of channels reads again
_MOST_PAIRED_TAPS = 9  # the most whose weights still fit the registers


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Depthwise(DepthwiseConv):
    """Its weights are constant, and its input is of the dot's type or narrower."""

    dot: Dot
    approximate: bool
    is_strip: bool = False
    """Whether the output is only some rows of the whole, from FIRST_ROW on."""


@dataclass(frozen=True)
class _Strip:
    """What stays the same along a row of one block of channels."""

    cursor: Cursor
    rows: list[Pointer]
    weight: Callable[[int, int, int, int], Value]
    """Loads a weight, given its register, part, group of rows and column."""
    table: Callable[[int, int], Value]
    """Loads a table entry, given its register and row. Row 0 holds the sums' initial values."""


class _Sum:
    """One register of one pixel. With a dot that works in halves, a product waits until it has a partner."""

    def __init__(self, dot: Dot, start: Callable[[], Value]) -> None:
        self._dot, self._start = dot, start
        self._total: Value | None = None
        self._waiting: list[tuple[Value, Value]] = []

    def add(self, inputs: Value, weights: Value) -> None:
        if not self._dot.in_halves:
            self._total = self._dot.accumulate(self.total(), inputs, weights)
            return
        self._waiting.append((inputs, weights))
        if len(self._waiting) == 2:
            self.total()

    def keep_order(self) -> None:
        self._total = in_order(self.total())

    def total(self) -> Value:
        self._total = self._total or (self._start() if self._dot.in_halves else self._start().again())
        if self._waiting:
            self._total += byte_products(*self._waiting).cast(INT32)
            self._waiting = []
        return self._total


class _Round(NamedTuple):
    """The code for these pixels, run `shift - less` pixels further on."""

    pixels: range
    shift: Index = 0
    less: int = 0


class DepthwiseWriter:
    def __init__(self, code: Code, primitive: Depthwise) -> None:
        self.code, self.primitive, self.dot = code, primitive, primitive.dot
        self.width, channels = code.target.vector_bytes // self.dot.accumulator.itemsize, primitive.output.shape[3]
        if self.dot.in_halves:  # interleaving would cost more than it saves, so each lane has a channel of its own
            self.width, self.dot = 2 * self.width, dataclasses.replace(self.dot, group=1)
        self.centered = primitive.weights.array()
        if self.dot.accumulator.kind != "f":
            self.centered = self.centered.astype(np.int32) - primitive.weight_zero_point
        self.epilogue = Epilogue(
            primitive.output,
            primitive.value,
            code.target,
            self._per_channel,
            self._bound,
            primitive.approximate,
            in_float16=self.dot.accumulator == FLOAT16,
        )
        # Two registers share the work of interleaving, if that wastes few lanes.
        paired = self.dot.group > 1 and (-channels % (2 * self.width) < self.width or channels > 8 * self.width)
        is_dense_on_arm = code.target.is_arm and primitive.windows[1].dilation == 1
        if is_dense_on_arm and self.dot.accumulator.kind == "f":  # twice the sums hide the latency of each
            paired = channels % (2 * self.width) == 0 and math.prod(self.centered.shape[:2]) <= _MOST_PAIRED_TAPS
        self.vectors = 2 if paired else 1
        self.blocks = Blocks(channels, min(channels, self.vectors * self.width), self.vectors * self.width)
        self.weights = self._pack_weights()
        self.tables = self._pack_tables()
        self.holds_weights = math.prod(self.weights.shape[1:5]) + _WORKING_REGISTERS <= code.target.registers
        _, _, columns, _ = map(example, primitive.input.shape)
        if channels >= 8 * self.width and columns * channels * primitive.input.dtype.itemsize > _LONGEST_ROW_BYTES:
            self.holds_weights = False  # each block of channels would walk through more than the cache holds
        row_bytes = example(primitive.input.shape[2]) * channels * primitive.input.dtype.itemsize
        overflows = is_dense_on_arm and (len(self.centered) + 1) * row_bytes > _ARM_CACHED_BYTES
        self.goes_by_rows = self.holds_weights and not overflows
        self.batch, self.rows, self.pixels, self.channels = (axis_at(self.epilogue.views, axis) for axis in range(4))

    def write(self) -> Work:
        code, image = self.code, self.primitive.input
        products = int(np.prod(self.weights.shape[2:5]))
        pixel_cycles = self.vectors * (products / 2 + self.epilogue.instructions / 3 + 1)
        strip_cycles = example(self.pixels.extent) * pixel_cycles + 20
        channels = Tiling(self.channels, self.blocks.size)
        tasks = Tasks.sized([self.batch.extent, self.rows.extent, channels.count], strip_cycles)
        if not self.goes_by_rows:
            blocks = channels.count * example(self.batch.extent * self.rows.extent) // _FEWEST_TASKS
            blocks = channels.count if self.primitive.is_strip else blocks  # one thread has the whole strip
            tasks = Tasks(tasks.counts, [*tasks.grains[:-1], max(tasks.grains[-1], min(blocks, channels.count))])
        if example(self.batch.extent * self.rows.extent) == 1:  # threads that split a pixel fight over its lines
            blocks = min(_LEAST_SHARE_BYTES // (channels.size * self.primitive.output.dtype.itemsize), channels.count)
            tasks = Tasks(tasks.counts, [*tasks.grains[:-1], max(tasks.grains[-1], blocks)])
        origin, pixel_data = start(code, self.epilogue.views), code.address(image)
        weights, tables = code.address(self.weights), code.address(self.tables)
        first_row = code.address(View(FIRST_ROW, INT32, (), ())).address() if self.primitive.is_strip else 0
        with (
            self.epilogue.rounding(code),
            tasks.each(code) as ((item, _), row_range, block_range),
            code.loop(*row_range) as row,
        ):
            at_row = move(move(origin, self.batch, item), self.rows, row.index)
            rows = self._input_rows(pixel_data.moved(item * code.parameter(image.strides[0])), row.index + first_row)

            def strip_of(block: Index) -> _Strip:
                first = channels.first(code, block)
                return _Strip(
                    move(at_row, self.channels, first),
                    [pointer.moved(first) for pointer in rows],
                    self._registers(weights, self.weights, 4, block),
                    self._registers(tables, self.tables, 2, block),
                )

            if self.goes_by_rows:
                with code.loop(*block_range) as block:
                    strip = strip_of(block.index)
                    for each in self._rounds():
                        self._round(strip, *each)
            else:
                for each in self._rounds():
                    with code.loop(*block_range) as block:
                        self._round(strip_of(block.index), *each)
        return Work(tasks.count, strip_cycles * example(self.batch.extent * self.rows.extent) * channels.count)

    def _input_rows(self, item: Pointer, row: Index) -> list[Pointer]:
        code, image, window = self.code, self.primitive.input, self.primitive.windows[0]
        indices = [
            code.as_index(row * window.stride + (tap * window.dilation - window.before)) for tap in range(window.size)
        ]
        stride = code.parameter(image.strides[1])
        rows = [item.moved(index * stride) for index in indices]
        paddings = window.before, window.after(image.shape[1])
        if not is_open(*paddings) and not any(paddings):
            return rows
        span = (image.shape[2] - 1) * image.strides[2]
        blank = aligned_constant((abs(span) + image.shape[3],), image.dtype)
        blank.array()[...] = self.primitive.input_zero_point
        outside, height = code.address(blank._replace(offset=max(-span, 0))), code.parameter(image.shape[1]).cast("u8")
        return [
            pointer.otherwise(index.cast("u8") < height, outside) for pointer, index in zip(rows, indices, strict=True)
        ]

    def _rounds(self) -> Iterator[_Round]:
        """Yield the left edge, the whole rounds that touch no padding, and the rest, each from inside its loop."""
        window, count = self.primitive.windows[1], self.pixels.extent
        together = self.epilogue.pixels_together(self.blocks.lanes, self.code.target)
        size = _MOST_SUMS // self.vectors
        if self.holds_weights:
            size = min(max(_PRODUCTS_PER_ROUND // math.prod(self.weights.shape[1:5]) // together, 1) * together, 8)
        if is_open(count):  # the input is already padded, and the last round overlaps the one before
            tiling = Tiling(self.pixels, self.code.tiles.length(count, size))
            with self.code.loop(0, tiling.count) as loop:
                yield _Round(range(tiling.size), tiling.first(self.code, loop.index))
            return
        multiple = together if self.holds_weights else size
        left = -(-window.before // (window.stride * multiple)) * multiple
        right = -(-window.after(self.primitive.input.shape[2]) // window.stride)
        rounds = (count - left - right) // size
        if rounds < 2:
            yield from map(_Round, self._parts(range(count), size))
            return
        yield from map(_Round, self._parts(range(left), size))
        end = self.code.parameter(rounds * size)
        with self.code.loop(0, end, size) as loop:
            yield _Round(range(left, left + size), loop.index)
        for pixels in self._parts(range(left + rounds * size, count), size):
            yield _Round(pixels, end, rounds * size)

    def _parts(self, pixels: range, size: int) -> list[range]:
        """Split pixels so that their sums fit in registers. With held weights, pixels finish one by one, so all fit."""
        count = min(len(pixels), 1) if self.holds_weights else -(-len(pixels) // (size + 1))
        return [pixels[len(pixels) * part // count : len(pixels) * (part + 1) // count] for part in range(count)]

    def _round(self, strip: _Strip, pixels: range, shift: Index, less: int) -> None:
        image, window, group = self.primitive.input, self.primitive.windows[1], self.dot.group
        step, groups = image.strides[2], range(self.weights.shape[3])
        rows = [row.moved(shift * (window.stride * step)).moved(-less * window.stride * step) for row in strip.rows]
        cursor = move(strip.cursor, self.pixels, shift, fixed=True)
        seen_by = defaultdict(list)
        for pixel in pixels:
            for tap in range(window.size):
                seen_by[pixel * window.stride + tap * window.dilation - window.before].append((pixel, tap))
        sums = {
            pixel: [_Sum(self.dot, functools.partial(strip.table, vector, 0)) for vector in range(self.vectors)]
            for pixel in pixels
        }
        together, ready = self.epilogue.pixels_together(self.blocks.lanes, self.code.target), []
        places = list(itertools.product(groups, sorted(seen_by)))
        if self.holds_weights:
            places.sort(key=lambda place: place[1])
        registers = list(itertools.product(range(self.vectors), range(self.weights.shape[2])))
        for index, column in places:
            inside = is_open(image.shape[2]) or 0 <= column < image.shape[2]
            inputs = self._interleaved([row.moved(column * step) for row in rows[index * group :][:group]] * inside)
            for pixel, tap in seen_by[column]:
                for vector, part in registers:
                    sums[pixel][vector].add(inputs[vector], strip.weight(vector, part, index, tap))
                    if not self.holds_weights and not self.code.target.is_arm:
                        sums[pixel][vector].keep_order()
            ready += [pixel for pixel, tap in seen_by[column] if (index, tap) == (groups[-1], window.size - 1)]
            if ready and (len(ready) == together or ready[-1] == pixels[-1]):
                results = [self._scaled([x.total() for x in sums.pop(pixel)], strip) for pixel in ready]
                here = move(cursor, self.pixels, ready[0] - less, fixed=True)
                self.epilogue.finish(self.code, results, here, self.pixels, self.channels, self.blocks.size)
                ready = []

    def _interleaved(self, rows: list[Pointer]) -> list[Value]:
        """For each register of channels, a group with one element of each row. Empty `rows` means padding."""
        group, lanes = self.dot.group, self.blocks.lanes
        if not rows:
            return [
                self.code.constant(self.primitive.input_zero_point, self.dot.input, self.width * group)
            ] * self.vectors
        parts = [memory.load(row, self.blocks.size, lanes) for row in rows]
        # A group's spare places have weights of 0, so any lane will do for them.
        if len(parts) == 1 and group > 1:
            return parts[0].cast(INT32).bitcast(self.dot.input).parts(self.width * group)
        picks = _interleaving(len(rows), lanes, group)
        # LLVM takes twice as long over three rows that are joined. Where it can permute the bytes of two whole
        # registers, it makes the same instructions if the third row stays apart; elsewhere it would make more.
        if len(parts) == 3 and 2 * lanes >= self.code.target.vector_bytes and "avx512vbmi" in self.code.target.features:
            stacked, third = join(parts[:2]), parts[2].padded(2 * lanes)
        else:
            stacked, third = join(parts), None
        size = self.width * group
        return [stacked.shuffle(picks[at : at + size], third).cast(self.dot.input) for at in range(0, len(picks), size)]

    def _scaled(self, sums: list[Value], strip: _Strip) -> Value:
        if scaling := self.epilogue.scaling:
            rows = range(1, self.tables.shape[2])
            sums = [scaling.apply(x, [strip.table(vector, row) for row in rows]) for vector, x in enumerate(sums)]
        return join(sums).part(0, lanes_for(self.blocks.size, self.code.target))

    def _registers(self, address: Pointer, packed: View, axes: int, block: Index) -> Callable[..., Value]:
        """A loader of a block's registers by their next `axes` indices. Each is loaded once: now, or on first use."""
        own, lanes = address.moved(block * packed.strides[0]), packed.strides[axes]

        @functools.cache
        def register(*indices: int) -> Value:
            return own.moved(int(np.dot(indices, packed.strides[1 : 1 + axes]))).load(lanes)

        for indices in np.ndindex(packed.shape[1 : 1 + axes]) if self.holds_weights else ():
            register(*indices)
        return register

    def _per_channel(self, view: View) -> Array | None:
        moves = any(stride and extent != 1 for extent, stride in zip(view.shape[:3], view.strides, strict=False))
        return None if moves or not view.is_constant else view.restride(view.shape[3:], view.strides[3:]).array()

    def _bound(self) -> Array:
        return np.asarray(2 ** (8 * self.primitive.input.dtype.itemsize) * np.abs(self.centered).sum((0, 1), np.int64))

    def _blocked(self, values: Array) -> Array:
        return self.blocks.spread(values).reshape(*values.shape[:-1], self.blocks.count, self.vectors, self.width)

    def _pack_weights(self) -> View:
        """[blocks, registers, parts, groups of rows, columns, lanes, group].

        A weight that the dot's type cannot hold, such as uint8 minus its zero point, is the sum of several parts.
        """
        group, rest = self.dot.group, self.centered
        parts: list[Array] = []
        while not parts or rest.any():
            floats = self.dot.accumulator.kind == "f"
            parts.append(
                rest if floats else np.clip(rest, np.iinfo(self.dot.weight).min, np.iinfo(self.dot.weight).max)
            )
            rest = np.zeros(1) if floats else rest - parts[-1]
        padded = np.pad(np.stack(parts), [(0, 0), (0, -len(self.centered) % group), (0, 0), (0, 0)])
        grouped = self._blocked(padded.reshape(len(parts), -1, group, *padded.shape[2:])).transpose(4, 5, 0, 1, 3, 6, 2)
        packed = aligned_constant(grouped.shape, self.dot.weight)
        packed.array()[...] = grouped
        return packed

    def _pack_tables(self) -> View:
        bias, scaling = self.epilogue.bias, self.epilogue.scaling
        if self.primitive.input_zero_point:
            bias = (bias - self.primitive.input_zero_point * self.centered.sum((0, 1), np.int64)).astype(bias.dtype)
        return pack_tables([self._blocked(bias), *(scaling.tables(self.code.target, self._blocked) if scaling else [])])


@functools.cache
def _interleaving(rows: int, lanes: int, group: int) -> tuple[int, ...]:
    """The lanes to pick from joined rows, so that each group has one of each row. The last row fills up a group."""
    return tuple(min(row, rows - 1) * lanes + lane for lane in range(lanes) for row in range(group))
