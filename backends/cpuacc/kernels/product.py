"""Convolution and matrix multiplication: a tile of pixels by output channels is summed in registers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from delegate.graph import Array
from delegate.lowering import Constant, Load, Map, View
from delegate.lowering.primitives import Contraction

from ..codegen import memory
from ..codegen.instructions import Dot
from ..codegen.vector import FLOAT32, Code, Index, Pointer, Value, join, power_of_two
from .epilogue import Epilogue
from .evaluator import lanes_for
from .packing import Blocks, aligned_constant, pack_tables, weight_copies
from .space import SINGLE, TASK_CYCLES, Axis, Cursor, Kernel, Tasks, Tiling, axes_of, axis_at, move, start
from .tiles import STEPS_PER_LOAD, Tile, choose_tile

_WEIGHT_BYTES_PER_PASS = 256 << 10  # weights that stay in the second cache while all pixels go by
_CACHED_INPUT_BYTES = 512 << 10  # an input that stays there too, and so can afford many short passes
_FETCHING_TILES = 8
_UNROLLED_PRODUCTS = 100
_MANY_PIXELS = 16
Sums = list[Value]  # a tile's accumulators, pixel after pixel


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Contraction):
    """input [..., *taps, run] by weights [..., *taps, run, channels]; the run is dense, and of the dot's type.

    Weights with a zero point, or not constant, have been brought to a form that the dot takes as it is.
    """

    dot: Dot
    approximate: bool = False
    useful_macs: int = 0
    """If set, those of the convolution that this product stands in for."""

    @property
    def macs(self) -> int:
        return self.useful_macs or self.output.size * math.prod(self.input.shape[self.output.rank - 1 :])


class _Operands(NamedTuple):
    input: Pointer
    weights: Pointer
    ahead: Pointer | None
    """What to fetch for the next pass."""


class ProductWriter:
    def __init__(self, code: Code, product: Product, any_extent: bool) -> None:
        """With `any_extent`, the tile is not fitted to the number of pixels, so that other shapes share the code."""
        self._any_extent = any_extent
        self.code, self.product, self.dot = code, product, product.dot
        target, output, lead = code.target, product.output, product.output.rank - 1
        self.lead, self.run, channels = lead, product.input.shape[-1], output.shape[-1]
        self.taps = list(zip(product.input.shape[lead:-1], product.input.strides[lead:-1], strict=True))
        # A bank is one set of weights: there are several for groups, or for a batch of matrices.
        banks = [
            extent if stride else 1 for extent, stride in zip(output.shape[:-1], product.weights.strides, strict=False)
        ]
        self.weights = product.weights.restride((*banks, *product.weights.shape[lead:]), product.weights.strides)
        self.epilogue = Epilogue(
            output, product.value, target, self._per_channel, self._bound, product.approximate, pixel_terms=True
        )

        # Few channels would leave lanes idle, so each then has several lanes, for neighbouring products.
        self.width = target.vector_bytes // self.dot.accumulator.itemsize
        self._lanes = self.width * self.dot.group
        self.folds = 1
        if self.dot.group > 1 or self.dot.accumulator == FLOAT32:
            most = self.width // power_of_two(channels)
            self.folds = max(min(most, 1 << max(self.run // self.dot.group, 1).bit_length() - 1), 1)
        self.group = self.dot.group * self.folds
        self.steps = -(-self.run // self.group)
        self.depth = self.steps * math.prod(extent for extent, _ in self.taps)
        self.tail_overlaps = self.dot.accumulator != FLOAT32 and self.run > self.group  # 0 * infinity is not 0

        self.input = product.input.restride(output.shape[:-1], product.input.strides[:lead])
        self.pixels, self.tile = self._choose_tile(-(-channels * self.folds // self.width))
        size = min(channels, self.tile.vectors * self.width)
        self.blocks = Blocks(channels, size, self.tile.vectors * self.width // self.folds)
        self.preparation: list[Map] = []
        """What must run first, to pack weights that are not constant."""
        self.packed = self._pack_weights()
        self.tables = self._pack_tables()

    def write(self) -> Kernel:
        code, lead = self.code, self.lead
        packed, tables = (self._over_pixels(view) for view in (self.packed, self.tables))
        views = [*self.epilogue.views, self.input, packed, tables]
        axes = axes_of(views, range(lead))
        pixels = axes.pop(self.pixels) if self.pixels is not None else SINGLE
        tiling = Tiling(pixels, self.tile.pixels)
        channels = Tiling(axis_at(self.epilogue.views, -1), self.blocks.size)
        by_block = Axis(channels.count, {packed: self.packed.strides[lead], tables: self.tables.strides[lead]})

        banks = [axis for axis in axes if axis.stride(packed)]
        others = [axis for axis in axes if not axis.stride(packed)]
        tile_cycles = self.tile.cycles * pixels.extent / tiling.count / channels.count
        tiles = tiling.count * math.prod(axis.extent for axis in others)
        per_pass = self._blocks_per_pass(tiles * math.prod(axis.extent for axis in banks), tile_cycles)
        within = Tasks.sized([*(axis.extent for axis in others), tiling.count], tile_cycles * per_pass, inner=1)
        loops = [*(axis.extent for axis in banks), channels.count, *within.counts]
        grains = [*[1] * len(banks), per_pass, *within.grains]
        # The outermost loop is the one that threads split, and each reads whole whatever that does not move.
        inputs_first = bool(banks) and self.product.input.storage.nbytes > 2 * self.packed.storage.nbytes
        turn = len(banks) + 1 if inputs_first else 0
        if inputs_first:
            grains[-1] = min(grains[-1], -(-tiling.count // 4))
        tasks = Tasks(loops[turn:] + loops[:turn], grains[turn:] + grains[:turn])

        # Large weights come from memory. While a pass runs, each of its tiles fetches a share of the next one's.
        several = (banks or per_pass < channels.count) and not inputs_first
        sharers = _FETCHING_TILES if self._any_extent else min(tiles, _FETCHING_TILES)
        fetches = several and self.packed.storage.nbytes > _WEIGHT_BYTES_PER_PASS and sharers >= self.tile.vectors
        self._share = max(self.blocks.lanes * self.group >> sharers.bit_length() - 1, 1)
        self._pixel_stride = pixels.stride(self.input)

        origin = start(code, views)
        with tasks.each(code) as ranges:
            *outer_ranges, tile_range = ranges[-turn:] + ranges[:-turn]
            block_range = outer_ranges.pop(len(banks))
            for axis, (index, _) in zip((*banks, *others), outer_ranges, strict=True):
                origin = move(origin, axis, index)
            earlier_tiles = outer_ranges[-1][0] * code.parameter(tiling.count) if others and fetches else 0
            with code.loop(*tile_range) as tile:
                at_tile = move(origin, pixels, tiling.first(code, tile.index), fixed=True)
                with code.loop(*block_range) as block:
                    cursor = move(at_tile, by_block, block.index, fixed=True)
                    cursor = move(cursor, channels.axis, channels.first(code, block.index))
                    ahead = None
                    if fetches:
                        share = code.as_index(tile.index + earlier_tiles) & _FETCHING_TILES - 1
                        next_pass = cursor[packed].moved(code.parameter(per_pass * self.packed.strides[lead]))
                        ahead = next_pass.moved(share * (self.depth * self._share))
                    sums = [self._table(cursor[tables], vector, 0) for vector in range(self.tile.vectors)] * tiling.size
                    sums = self._over_taps(sums, _Operands(cursor[self.input], cursor[packed], ahead), self.taps)
                    results = self._scaled(sums, cursor, cursor[tables], pixels)
                    self.epilogue.finish(code, results, cursor, pixels, channels.axis, self.blocks.size)
        return Kernel(len(tasks), tile_cycles * math.prod(loops))

    def _blocks_per_pass(self, tiles: int, tile_cycles: float) -> int:
        """How many blocks of channels each tile of pixels goes through before the next tile has its turn."""
        block_bytes = self.packed.strides[self.lead] * self.packed.dtype.itemsize
        input_stays = self.product.input.storage.nbytes <= _CACHED_INPUT_BYTES
        large = self.packed.storage.nbytes > _WEIGHT_BYTES_PER_PASS
        budget = _WEIGHT_BYTES_PER_PASS // (8 if input_stays and large else 1)
        passes = -(-self.blocks.count * block_bytes // budget)
        if tiles < 8:  # too few to share among threads, so the channels are
            passes = max(passes, min(int(self.blocks.count * tile_cycles * tiles / TASK_CYCLES), 8))
        return -(-self.blocks.count // passes)

    def _over_taps(self, sums: Sums, at: _Operands, taps: Sequence[tuple[int, int]]) -> Sums:
        if not taps:
            return self._over_run(sums, at)
        (extent, stride), *inner = taps
        steps = self.steps * math.prod(count for count, _ in inner)
        distance = self.code.parameter(stride) if extent > 1 else 0
        if extent * steps * len(sums) <= _UNROLLED_PRODUCTS:
            for tap in range(extent):
                sums = self._over_taps(sums, self._moved(at, tap and distance * tap, tap * steps), inner)
            return sums
        with self.code.loop(0, extent, carry=sums) as loop:
            here = self._moved(at, loop.index * distance, loop.index * steps)
            loop.carried = self._over_taps(loop.carried, here, inner)
        return loop.carried

    def _over_run(self, sums: Sums, at: _Operands) -> Sums:
        group = self.group
        whole, tail = divmod(self.run, group)
        together = STEPS_PER_LOAD if self.code.target.is_arm and self.folds == 1 else 1
        unrolled = whole if whole * len(sums) <= _UNROLLED_PRODUCTS else max(24 // len(sums) // together, 1) * together
        looped = whole // unrolled * unrolled if whole else 0
        if looped:
            with self.code.loop(0, looped, unrolled, sums) as loop:
                here = self._moved(at, loop.index * group, loop.index)
                loop.carried = self._whole_steps(loop.carried, here, range(unrolled), together)
            sums = loop.carried
        sums = self._whole_steps(sums, at, range(looped, whole), together)
        if tail:
            count = group if self.tail_overlaps else tail
            here = self._moved(at, self.run - count, whole)
            sums = self._step(sums, here, (_repeated(x, count, group, self._lanes) for x in self._pixel_inputs(here)))
        return sums

    def _whole_steps(self, sums: Sums, at: _Operands, steps: range, together: int) -> Sums:
        """Each pixel's inputs are loaded for up to `together` steps at once."""
        group = self.group
        for first in steps[::together]:
            count, pixels = min(together, steps.stop - first), self._pixel_inputs(self._moved(at, first * group, first))
            loaded = [memory.load(x, count * group, together * group) for x in pixels] if count > 1 else []
            for step in range(count):
                picked = (_picked(x, step, group, self._lanes) for x in loaded)
                inputs = picked if loaded else (_repeated(x, group, group, self._lanes) for x in pixels)
                sums = self._step(sums, self._moved(at, 0, first + step), inputs)
        return sums

    def _pixel_inputs(self, at: _Operands) -> list[Pointer]:
        return [at.input.moved(pixel * self._pixel_stride) for pixel in range(self.tile.pixels)]

    def _moved(self, at: _Operands, inputs: Index, steps: Index) -> _Operands:
        weights = at.weights.moved(steps * (self.blocks.lanes * self.group))
        return _Operands(at.input.moved(inputs), weights, at.ahead and at.ahead.moved(steps * self._share))

    def _step(self, sums: Sums, at: _Operands, pixels: Iterable[Value]) -> Sums:
        """Add the inputs of each pixel, times their weights for each channel."""
        lanes, vectors = self._lanes, self.tile.vectors
        factors = [at.weights.moved(vector * lanes).load(lanes) for vector in range(vectors)]
        if at.ahead:
            memory.prefetch(at.ahead)
        results = []
        for pixel, inputs in enumerate(pixels):
            own = sums[pixel * vectors : (pixel + 1) * vectors]
            results += [self.dot.accumulate(total, inputs, factor) for total, factor in zip(own, factors, strict=True)]
        return results

    def _scaled(self, sums: Sums, cursor: Cursor, tables: Pointer, pixels: Axis) -> list[Value]:
        """One vector for each pixel. A column at a time, so that few tables are in registers at once."""
        vectors, count, lanes = self.tile.vectors, self.tile.pixels, self.width // self.folds
        columns = [self._folded(sums[vector::vectors]) for vector in range(vectors)]
        for view in self.epilogue.pixel_terms:
            terms = [cursor[view].moved(pixel * pixels.stride(view)).load(1).spread(lanes) for pixel in range(count)]
            terms = [join(group) for group in self._in_folds(terms)]
            columns = [[total + term for total, term in zip(column, terms, strict=True)] for column in columns]
        if scaling := self.epilogue.scaling:
            for vector, column in enumerate(columns):
                own = [self._table(tables, vector, row) for row in range(1, self.tables.shape[-2])]
                columns[vector] = [scaling.apply(total, own) for total in column]
        results = [part for row in zip(*columns, strict=True) for part in join(row).parts(lanes * vectors)]
        return [x.padded(lanes_for(self.blocks.size, self.code.target)) for x in results[:count]]

    def _folded(self, column: Sums) -> Sums:
        """Add up the lanes of each channel. That leaves room for `folds` pixels in a register."""
        column = [register for group in self._in_folds(column) for register in group]
        evens, odds = range(0, 2 * self.width, 2), range(1, 2 * self.width, 2)
        for _ in range(self.folds.bit_length() - 1):
            column = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in zip(column[::2], column[1::2], strict=True)]
        return column

    def _in_folds(self, values: list[Value]) -> list[list[Value]]:
        filled = values + values[-1:] * (-len(values) % self.folds)
        return [filled[first : first + self.folds] for first in range(0, len(filled), self.folds)]

    def _table(self, tables: Pointer, vector: int, row: int) -> Value:
        return tables.moved((vector * self.tables.shape[-2] + row) * self.width).load(self.width)

    def _choose_tile(self, vectors: int) -> tuple[int | None, Tile]:
        """Which of the leading axes holds a tile's pixels, and the tile."""
        weights = self._over_pixels(self.weights)
        axes = axes_of([*self.epilogue.views, self.input, weights], range(self.lead))
        options: dict[int | None, int | None] = {
            position: None if self._any_extent and axis.extent >= _MANY_PIXELS else axis.extent
            for position, axis in reversed(list(enumerate(axes)))
            if not axis.stride(weights)
        }
        tiles = {
            position: choose_tile(
                self.code.target, extent, vectors, self.depth, self.epilogue.instructions, self.dot.spare_registers
            )
            for position, extent in (options or {None: 1}).items()
        }
        first = next(iter(tiles))  # its pixels are neighbours in memory, which the model does not count
        return min(tiles.items(), key=lambda item: item[1].cycles * (1 if item[0] == first else 1.15))

    def _over_pixels(self, banked: View) -> View:
        """The start of each position's bank."""
        shape = self.product.output.shape[:-1]
        return banked.restride(banked.shape[: self.lead], banked.strides[: self.lead]).broadcast_to(shape)

    def _per_channel(self, view: View) -> Array | None:
        banks = self.weights.shape[: self.lead]
        moves = (
            stride and extent > bank for extent, stride, bank in zip(view.shape, view.strides, banks, strict=False)
        )
        return (
            None
            if not view.is_constant or any(moves)
            else view.restride((*banks, view.shape[-1]), view.strides).array()
        )

    def _over_depth(self, values: Array) -> Array:
        return np.asarray(values.sum(tuple(range(self.lead, values.ndim - 1)), np.int64))

    def _bound(self) -> Array:
        if not self.weights.is_constant or self.product.input.dtype.itemsize > 1:
            return np.array(np.inf)
        return 255 * self._over_depth(np.abs(self.weights.array().astype(np.int16)))

    def _pack_weights(self) -> View:
        banks, taps = self.weights.shape[: self.lead], self.weights.shape[self.lead : -2]
        shape = (*banks, self.blocks.count, *taps, self.steps, self.blocks.lanes, self.group)
        packed = (aligned_constant if self.weights.is_constant else View.empty)(shape, self.dot.weight)
        copies = weight_copies(self.weights, packed.move_axis(self.lead, -4), self.blocks, self.tail_overlaps)
        for destination, source in copies:
            if destination.size and not packed.is_constant:
                value = Constant(0, packed.dtype) if source is None else Load(source)
                self.preparation.append(Map(output=destination, value=value, nodes=self.product.nodes))
            elif destination.size and source is not None:
                destination.array()[...] = source.array()
        return packed

    def _pack_tables(self) -> View:
        """[*banks, blocks, registers, rows, lanes]. Row 0 is what the sums start from."""
        bias = self.epilogue.bias
        if self.product.input_zero_point:
            bias = (bias - self.product.input_zero_point * self._over_depth(self.weights.array())).astype(bias.dtype)

        def by_block(values: Array) -> Array:
            return self.blocks.spread(np.broadcast_to(values, (*self.weights.shape[: self.lead], values.shape[-1])))

        def in_registers(values: Array) -> Array:
            return values.reshape(*self.weights.shape[: self.lead], self.blocks.count, self.tile.vectors, self.width)

        start = np.zeros((*by_block(bias).shape, self.folds), bias.dtype)
        start[..., 0] = by_block(bias)
        tables = [in_registers(start)]
        if scaling := self.epilogue.scaling:
            tables += scaling.tables(
                self.code.target, lambda values: in_registers(np.tile(by_block(values), self.folds))
            )
        return pack_tables(tables)


def _picked(x: Value, index: int, group: int, lanes: int) -> Value:
    """One of a vector's groups, over and over."""
    groups = x if group == 1 else x.bitcast(f"i{group * x.dtype.itemsize}")
    return groups.shuffle([index] * (lanes // group)).bitcast(x.dtype)


def _repeated(x: Pointer, count: int, group: int, lanes: int) -> Value:
    """`count` elements, filled up with zeros to a group, over and over."""
    if count == group and (nbytes := group * x.dtype.itemsize) in (4, 8):
        return x.cast(f"i{nbytes}").load(1).spread(lanes // group).bitcast(x.dtype)
    return memory.load(x, count, group).shuffle([lane % group for lane in range(lanes)])
