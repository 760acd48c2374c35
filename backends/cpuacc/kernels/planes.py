"""Float convolutions and pools of images that have their channels first. Vectors run along the rows.

Masked loads skip the lanes that lie in the padding, so no padded copy is made. Masks are free only with AVX-512.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from delegate.fields import dataclass
from delegate.graph.ops import Window
from delegate.lowering import Pool, View
from delegate.lowering.primitives import identity

from ..codegen import memory
from ..codegen.instructions import add_product, broadcast
from ..codegen.vector import FLOAT32, INT32, Code, Index, Pointer, Value, join, power_of_two
from ..target import Target
from .evaluator import Evaluator, Formula
from .loop_nest import Cursor, Tasks, Tiling, Work, axis_at, move, start
from .reduce import COMBINE

_MOST_UNROLLED = 450  # multiplications
_CACHED_BYTES = 256 << 10
_LONGEST_SIDE = 8
_LATENCY, _TILE_CYCLES = 4, 20

_Totals = dict[tuple[int, int, int, int], Value]
"""Keyed by output, row, first column and phase."""
_Masks = dict[tuple[int, int, int], Value | None]
"""Keyed by a load's row, column and lanes."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlaneWindows(Pool):
    """From `input` [N, groups, channels, height, width], whose rows are dense, to [N, groups, outputs, rows, columns].

    Without weights it is a pool, with one channel and one output in each group.
    """

    weights: View | None = None
    """Finite constants [groups, outputs, channels, window's columns, window's rows, phases].

    Each place of the window gives one column for each phase, as in a transposed convolution.
    """

    @property
    def phases(self) -> int:
        return self.weights.shape[-1] if self.weights else 1

    @property
    def macs(self) -> int:
        return self.output.size * math.prod(self.weights.shape[2:5]) if self.weights else 0


class Tile(NamedTuple):
    cycles: float
    """The estimate for the whole primitive."""
    outputs: int
    rows: int
    columns: int


def suits_planes(windows: Sequence[Window], target: Target) -> bool:
    """Whether the kernel can take these windows on this target."""
    fits = math.prod(window.size for window in windows) <= _MOST_UNROLLED // 8
    return target.has_masks and fits and windows[1].stride <= memory.MAX_SHUFFLED_STRIDE


def best_tile(primitive: PlaneWindows, target: Target) -> Tile:
    """The tile that fits the registers and is expected to take the fewest cycles."""
    (down, across), (items, groups, outputs, *_), phases = primitive.windows, primitive.output.shape, primitive.phases
    taps, channels, tiles = down.size * across.size, primitive.input.shape[2], []
    counts, heights = (range(1, min(extent, _LONGEST_SIDE) + 1) for extent in (outputs, down.outputs))
    for count, rows, vectors in itertools.product(counts, heights, range(1, _LONGEST_SIDE)):
        totals, columns = count * phases * rows * vectors, min(vectors * target.lanes, across.outputs)
        registers = totals + count * phases * min(down.size, rows * down.stride * down.dilation) + 2 * across.stride
        if totals > phases and (registers > target.registers or totals * taps > _MOST_UNROLLED):
            continue
        loads = len(_sources(down, rows)) * across.size * vectors * across.stride
        waiting = _LATENCY * taps * (channels > 1)  # short sums overlap with those of the next tile
        step = max(totals * taps / 2, loads, waiting) + loads * across.stride**0.5 / 3 + count * phases * taps / 8
        number = items * groups * -(-outputs // count) * -(-down.outputs // rows) * -(-across.outputs // columns)
        tiles.append(Tile(number * (channels * step + 2 * totals + _TILE_CYCLES), count, rows, columns))
    return min(tiles)


def _sources(window: Window, rows: int) -> dict[int, list[tuple[int, int]]]:
    """For each input row that a tile reads: the (output row, tap) pairs that use it."""
    takers: dict[int, list[tuple[int, int]]] = {}
    for row, tap in itertools.product(range(rows), range(window.size)):
        takers.setdefault(row * window.stride + tap * window.dilation - window.before, []).append((row, tap))
    return dict(sorted(takers.items()))


class PlaneWriter:
    """Writes the kernel. A tile keeps the totals of a few outputs, rows and vectors of columns in registers."""

    def __init__(self, code: Code, primitive: PlaneWindows) -> None:
        self.code, self.primitive, self.tile = code, primitive, best_tile(primitive, code.target)
        self.value, self.blank = Formula(primitive.value, code.target), identity(primitive.kind, FLOAT32)
        self.views = [primitive.output, *self.value.views]
        starts = range(0, self.tile.columns, code.target.lanes)
        self.vectors = {first: min(self.tile.columns - first, code.target.lanes) for first in starts}
        """The first column of each of a row's vectors, and how many it holds."""
        self.sources = _sources(primitive.windows[0], self.tile.rows)
        self.places = list(itertools.product(range(self.tile.outputs), range(self.tile.rows), starts))

    def write(self) -> Work:
        code, primitive, tile, x = self.code, self.primitive, self.tile, self.primitive.input
        down, across = primitive.windows
        items, groups, outputs, rows, columns = (axis_at(self.views, position) for position in range(5))
        columns = columns._replace(extent=across.outputs)
        tilings = Tiling(items, 1), Tiling(groups, 1), Tiling(rows, tile.rows), Tiling(columns, tile.columns)
        blocks = Tiling(outputs, tile.outputs)
        counts = [tiling.count for tiling in tilings]
        # If a group's input stays in the cache, each block of outputs is finished first, and so is written in order.
        place = 2 if math.prod(x.shape[2:]) * x.dtype.itemsize <= _CACHED_BYTES and x.shape[2] < outputs.extent else 4
        counts.insert(place, blocks.count)
        tasks = Tasks.sized(counts, tile.cycles / math.prod(counts), inner=len(counts))
        packed = self._packed_weights(blocks)
        with tasks.each(code) as ranges, contextlib.ExitStack() as loops:
            indices = [loops.enter_context(code.loop(*each)).index for each in ranges]
            block = indices.pop(place)
            item, group, row, column = (t.first(code, index) for t, index in zip(tilings, indices, strict=True))
            source = code.address(x).moved(item * code.parameter(x.strides[0]) + group * code.parameter(x.strides[1]))
            weights = packed and code.address(packed).moved((group * blocks.count + block) * packed.strides[1])
            totals = self._totals(source, weights, row * down.stride, column * across.stride)
            here = start(code, self.views)
            firsts = item, group, blocks.first(code, block), row, column * primitive.phases
            for axis, first in zip((items, groups, outputs, rows, columns), firsts, strict=True):
                here = move(here, axis, first)
            self._store(here, totals)
        return Work(tasks.count, tile.cycles)

    def _packed_weights(self, blocks: Tiling) -> View | None:
        """[groups, blocks, channels, window's columns, window's rows, phases, the block's outputs]."""
        if self.primitive.weights is None:
            return None
        firsts = np.minimum(np.arange(blocks.count) * blocks.size, blocks.axis.extent - blocks.size)
        return View.constant(
            np.moveaxis(self.primitive.weights.array()[:, firsts[:, None] + np.arange(blocks.size)], 2, -1)
        )

    def _totals(self, source: Pointer, weights: Pointer | None, top: Index, left: Index) -> _Totals:
        code, x, (down, across) = self.code, self.primitive.input, self.primitive.windows
        keys = [(*place, phase) for place in self.places for phase in range(self.primitive.phases)]
        spans = (self._span(tap, first) for tap in range(across.size) for first in self.vectors)
        loads = dict.fromkeys((row, column, lanes) for column, lanes, _ in spans for row in self.sources)
        masks = {load: self._mask(top, left, *load) for load in loads}
        corner, blank = source.moved(top * x.strides[3] + left), code.constant(self.blank, FLOAT32, code.target.lanes)
        with code.loop(0, x.shape[2], carry=[blank] * len(keys)) as channel:
            totals = dict(zip(keys, channel.carried, strict=True))
            plane = corner.moved(channel.index * code.parameter(x.strides[2]))
            per_tap = down.size * self.primitive.phases * self.tile.outputs
            own = weights and weights.moved(channel.index * (across.size * per_tap))
            for tap in range(across.size):
                self._add_column(totals, plane, own and own.moved(tap * per_tap), tap, masks)
            channel.carried = list(totals.values())
        return dict(zip(keys, channel.carried, strict=True))

    def _add_column(self, totals: _Totals, plane: Pointer, weights: Pointer | None, tap: int, masks: _Masks) -> None:
        """One column of the window. Each row of the input is loaded once, for all the results that take it."""
        primitive, outputs, factors = self.primitive, self.tile.outputs, dict[int, Value]()
        for (source, takers), first in itertools.product(self.sources.items(), self.vectors):
            column, lanes, picks = self._span(tap, first)
            at = plane.moved(source * primitive.input.strides[3] + column)
            pixels = memory.load_where(at, masks[source, column, lanes], lanes, self.blank).shuffle(picks)
            for (row, down), phase, output in itertools.product(takers, range(primitive.phases), range(outputs)):
                key, index = (output, row, first, phase), (down * primitive.phases + phase) * outputs + output
                if weights is None:
                    totals[key] = COMBINE[primitive.kind](pixels, totals[key])
                else:
                    factors[index] = factors.get(index) or broadcast(weights.moved(index))
                    totals[key] = add_product(totals[key], pixels, factors[index])

    def _span(self, tap: int, first: int) -> tuple[int, int, list[int]]:
        """A load's first column, its lanes, and the lanes to pick. Taps within one stride share the load."""
        across = self.primitive.windows[1]
        steps, shift = divmod(tap * across.dilation, across.stride)
        lanes = max(power_of_two(self.vectors[first] * across.stride), self.code.target.lanes)
        picks = [(lane * across.stride + shift) % lanes for lane in range(self.code.target.lanes)]
        return (first + steps) * across.stride - across.before, lanes, picks

    def _mask(self, top: Index, left: Index, row: int, column: int, lanes: int) -> Value | None:
        """The lanes that lie in the image. None if all do in every tile."""
        code, (down, across), (height, width) = self.code, self.primitive.windows, self.primitive.input.shape[3:]
        last_top, last_left = (
            (down.outputs - self.tile.rows) * down.stride,
            (across.outputs - self.tile.columns) * across.stride,
        )
        masks = []
        if column < 0 or last_left + column + lanes > width:
            columns = code.vector(range(column, column + lanes), INT32) + code.as_index(left).cast(INT32)
            masks.append(columns.cast("u4") < width)
        if row < 0 or last_top + row >= height:
            masks.append((code.as_index(top + row).cast("u4").spread(lanes)) < height)
        return functools.reduce(Value.__and__, masks) if masks else None

    def _store(self, corner: Cursor, totals: _Totals) -> None:
        code, phases, result = self.code, self.primitive.phases, self.primitive.output
        outputs, rows, columns = (axis_at(self.views, position) for position in (2, 3, 4))
        for output, row, first in self.places:
            here = move(move(move(corner, outputs, output), rows, row, fixed=True), columns, first * phases, fixed=True)
            evaluator = Evaluator(code, [here], columns, self.vectors[first] * phases)
            parts = [totals[output, row, first, phase] for phase in range(phases)]
            width = parts[0].lanes
            picks = [lane % phases * width + min(lane // phases, width - 1) for lane in range(evaluator.lanes)]
            evaluator.store(result, evaluator.run(self.value, join(parts).shuffle(picks)))
