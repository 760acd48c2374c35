"""The sums of one register tile."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from delegate.sizes import is_open

from ...codegen import memory
from ...codegen.instructions import add_in_halves, in_order
from ...codegen.vector import FLOAT16, FLOAT32, INT16, INT64, Code, Index, Pointer, Value, power_of_two
from ..loop_nest import Cursor
from .constants import PackedLayout
from .narrow import raised, widened
from .results import finish, scaling_tables, table_at
from .saturation import corrected
from .tiles import STEPS_PER_LOAD

_UNROLLED_PRODUCTS = 100
_SCALES_AHEAD = 256
Sums = list[Value]  # a tile's accumulators, pixel after pixel


class Operands(NamedTuple):
    input: Pointer
    weights: Pointer
    ahead: Pointer | None
    """The address to prefetch."""
    field: int = 0
    """If several steps are packed into the bytes at `weights`: which of them this is."""


class TileWriter:
    def __init__(
        self, code: Code, layout: PackedLayout, share: int, bits: int | None, stream_end: Pointer | None
    ) -> None:
        """Each step prefetches the next `share` elements. `bits` is the width in which the weights are stored.

        With a `stream_end`, the weights are streamed: read only once, up to that address.
        """
        self._stream_end = stream_end
        self.code, self.layout, self._share, self._bits = code, layout, share, bits
        self._steps_per_byte = 8 // (bits or 8)
        self._raised_by = 8 - bits if bits and code.target.has_sdot and layout.product.is_summed_in_parts else 0
        """If set, the weights are multiplied as `raised`, and each part's sum is shifted back."""
        self._lanes = layout.width * layout.dot.group

    def prepared(self) -> contextlib.AbstractContextManager[None]:
        """A context that is entered once per kernel call, around all its tiles."""
        return contextlib.nullcontext()

    def write(self, cursor: Cursor, ahead: Pointer | None) -> None:
        layout = self.layout
        if self._stream_end and layout.target.is_recent_zen:
            self._fetch_tables(cursor)
        biases = [table_at(layout, cursor, vector, 0).load(layout.width) for vector in range(layout.tile.vectors)]
        x = cursor[layout.input]
        x = x.cast(FLOAT16) if layout.dot.accumulator == FLOAT16 else x  # LLVM would not multiply by an integer lane
        operands = Operands(x, cursor[layout.constants.packed], ahead)
        if layout.tile.in_pairs:
            columns = [[bias.shuffle([0, 2, 0, 2])] * (layout.tile.pixels // 2) for bias in biases]
        else:
            columns = [[bias.again() for _ in range(layout.tile.pixels)] for bias in biases]
        if layout.constants.corrections:
            bounds, *tables = (cursor[view] for view in layout.constants.corrections)
            inputs = self._pixel_inputs(operands)
            columns = [corrected(own, inputs, bounds.moved(vector), *tables) for vector, own in enumerate(columns)]
        initial = [total for row in zip(*columns, strict=True) for total in row]
        if layout.product.is_summed_in_parts:
            sums = self._in_parts(initial, operands, layout.constants.scales and cursor[layout.constants.scales])
        else:
            sums = self._over_taps(initial, operands, layout.taps)
        finish(layout, sums, cursor, functools.partial(scaling_tables, layout, cursor))

    def _fetch_tables(self, cursor: Cursor) -> None:
        """Prefetch the next block's tables. They come from memory too, and each miss would stall the stream."""
        layout, tables = self.layout, self.layout.constants.tables
        size = layout.block_axis.stride(tables)
        if not is_open(size):
            memory.prefetch_run(cursor[tables].moved(size), size, first_cache=True)
        for view in layout.epilogue.formula.views:
            if view.is_constant and view.shape and view.strides[-1] == 1:
                memory.prefetch_run(cursor[view].moved(layout.blocks.size), layout.blocks.size, first_cache=True)

    def _in_parts(self, initial: Sums, at: Operands, scales: Pointer | None) -> Sums:
        """Sum each part separately. The totals stay in memory, unless a part's sums leave half the registers free."""
        code, layout, width = self.code, self.layout, self.layout.width
        parts, vectors = math.prod(extent for extent, _ in layout.taps), layout.tile.vectors
        places = [] if layout.keeps_totals else [code.scratch(total.dtype, width) for total in initial]
        middle = self._float_to_start_from() if scales else None
        for place, total in zip(places, initial, strict=False):
            place.store(total)
        with code.loop(0, code.parameter(parts), carry=[] if places else initial) as loop:
            zeros = [code.constant(0, layout.dot.accumulator, width)] * len(initial)
            if middle:
                zeros = [middle.again().bitcast(layout.dot.accumulator) for _ in initial]
            sums = self._over_run(zeros, self._moved(at, self._tap_offset(loop.index), loop.index * layout.steps))
            for vector in range(vectors):
                scale = scales and self._scale(scales, code.as_index(loop.index), vector)
                for position in range(vector, len(sums), vectors):
                    part = layout.dot.finish(sums[position])
                    if middle:
                        part = part.bitcast(FLOAT32) - middle
                    elif self._raised_by:
                        part >>= self._raised_by
                    total = places[position].load(width) if places else loop.carried[position]
                    total = part.cast(FLOAT32).intrinsic("fmuladd", scale, total) if scale else total + part
                    if places:
                        places[position].store(total)
                    else:
                        loop.carried[position] = total
        return loop.carried or [place.load(width) for place in places]

    def _float_to_start_from(self) -> Value | None:
        """A float that converts a small integer when it is added to the float's bits. Arm's conversion is slow."""
        layout = self.layout
        if not layout.target.is_arm or layout.dot.input.itemsize > 1 or layout.run * 128 * 128 > 2**22:
            return None
        return self.code.constant_in_memory(1.5 * 2 ** (23 - self._raised_by), FLOAT32, layout.width)

    def _tap_offset(self, tap: Index) -> Index:
        """Where a tap's inputs start, from its number among all the taps."""
        (_, outermost), *inner = self.layout.taps
        offset: Index = 0
        for extent, stride in reversed(inner):
            number = self.code.as_index(tap)
            tap, offset = number.apply("divide", extent), number.apply("remainder", extent) * stride + offset
        return tap * outermost + offset

    def _scale(self, scales: Pointer, part: Value, vector: int) -> Value:
        layout = self.layout
        assert layout.constants.scales is not None
        block = part.cast("u8").apply("divide", layout.taps[0][0] // layout.constants.scales.shape[-2]).cast(INT64)
        here = scales.moved(block * layout.blocks.lanes).moved(vector * layout.width)
        if vector * layout.width * here.dtype.itemsize % memory.LINE_BYTES == 0:
            memory.prefetch(here.moved(_SCALES_AHEAD))
        return here.cast(f"f{here.dtype.itemsize}").load(layout.width).cast(FLOAT32)

    def _over_taps(self, sums: Sums, at: Operands, taps: Sequence[tuple[int, int]]) -> Sums:
        if not taps:
            return self._over_run(sums, at)
        (extent, stride), *inner = taps
        steps = self.layout.steps * math.prod(count for count, _ in inner)
        distance = self.code.parameter(stride) if is_open(extent) or extent > 1 else 0
        if not is_open(extent) and extent * steps * len(sums) <= _UNROLLED_PRODUCTS:
            for tap in range(extent):
                sums = self._over_taps(sums, self._moved(at, tap and distance * tap, tap * steps), inner)
            return sums
        with self.code.loop(0, extent, carry=sums) as loop:
            here = self._moved(at, loop.index * distance, loop.index * steps)
            loop.carried = self._over_taps(loop.carried, here, inner)
        return loop.carried

    def _over_run(self, sums: Sums, at: Operands) -> Sums:
        group = self.layout.group
        whole, tail = divmod(self.layout.run, group)
        by_lane = self.code.target.is_arm and (self.layout.folds == 1 or self.layout.tile.in_pairs)
        together = STEPS_PER_LOAD // self.layout.folds if by_lane else 1
        least = max(together, self._steps_per_byte)
        # With totals in registers, half as much unrolling measured faster.
        most = _UNROLLED_PRODUCTS // 2 if self.layout.keeps_totals else _UNROLLED_PRODUCTS
        unrolled = whole if whole * len(sums) <= most else max(24 // len(sums) // least, 1) * least
        looped = whole // unrolled * unrolled if whole else 0
        if looped:
            with self.code.loop(0, looped, unrolled, sums) as loop:
                here = self._moved(at, loop.index * group, loop.index)
                loop.carried = self._whole_steps(loop.carried, here, range(unrolled), together)
            sums = loop.carried
        sums = self._whole_steps(sums, at, range(looped, whole), together)
        if tail:
            count = group if self.layout.tail_overlaps else tail
            here = self._moved(at, self.layout.run - count, whole)
            sums = self._step(sums, here, self._single_inputs(here, count))
        return sums

    def _whole_steps(self, sums: Sums, at: Operands, steps: range, together: int) -> Sums:
        """Each pixel's inputs are loaded for up to `together` steps at once."""
        group = self.layout.group
        for first in steps[::together]:
            count, here = min(together, steps.stop - first), self._moved(at, first * group, first)
            room = together if self.layout.tile.in_pairs else power_of_two(count)
            loaded = [memory.load(x, count * group, room * group) for x in self._pixel_inputs(here) if count > 1]
            for step in range(count):
                inputs = self._picked_inputs(loaded, step) if loaded else self._single_inputs(here, group)
                sums = self._step(sums, self._moved(at, 0, first + step), inputs)
        return sums

    def _single_inputs(self, at: Operands, count: int) -> Iterable[Value]:
        """The inputs of each row of accumulators for one step. Each is loaded just before its use."""
        inputs = (_repeated(x, count, self.layout.group, self._lanes) for x in self._pixel_inputs(at))
        return self._picked_inputs(list(inputs), 0) if self.layout.tile.in_pairs else inputs

    def _picked_inputs(self, loaded: Sequence[Value], step: int) -> Iterable[Value]:
        if not self.layout.tile.in_pairs:
            return (_picked(x, step, self.layout.group, self._lanes) for x in loaded)
        pairs = zip(loaded[::2], loaded[1::2], strict=True)
        return (a.bitcast(INT64).shuffle([step, 2 + step], b.bitcast(INT64)).bitcast(a.dtype) for a, b in pairs)

    def _pixel_inputs(self, at: Operands) -> list[Pointer]:
        return [
            at.input.moved(pixel * self.layout.pixels.stride(self.layout.input))
            for pixel in range(self.layout.tile.pixels)
        ]

    def _moved(self, at: Operands, inputs: Index, steps: Index) -> Operands:
        """Advance the operands. A run-time `steps` must be a multiple of the steps that share a byte."""
        size, field = self.layout.blocks.lanes * self.layout.group, at.field
        if isinstance(steps, int):
            whole, field = divmod(field + steps, self._steps_per_byte)
            weights = at.weights.moved(whole * size)
        else:
            weights = at.weights.moved(steps * (size // self._steps_per_byte))
        return Operands(at.input.moved(inputs), weights, at.ahead and at.ahead.moved(steps * self._share), field)

    def _weights(self, at: Operands) -> list[Value]:
        """Load one step's weights, and prefetch later ones."""
        lanes, vectors = self._lanes, self.layout.tile.vectors
        places = [at.weights.moved(vector * lanes) for vector in range(vectors)]
        factors = [place.load(lanes) for place in places]
        if self._stream_end and not at.field:
            for place in (x for x in places if x.shift % memory.LINE_BYTES < lanes * x.dtype.itemsize):
                memory.prefetch_stream(place, self._stream_end)
        if self._raised_by:
            factors = [raised(stored, at.field, 8 - self._raised_by) for stored in factors]
        elif self._bits:
            factors = [widened(stored, at.field, self._bits, self.layout.dot.weight) for stored in factors]
        if at.ahead:
            memory.prefetch_run(at.ahead, self._share)
        return factors

    def _step(self, sums: Sums, at: Operands, pixels: Iterable[Value]) -> Sums:
        """Add the inputs of each pixel, times their weights for each channel."""
        factors, vectors = self._weights(at), self.layout.tile.vectors
        results, dot = [], self.layout.dot
        accumulate = dot.accumulate_pairs if self.layout.tile.in_pairs and dot.accumulate_pairs else dot.accumulate
        if dot.in_halves:
            factors = [in_order(factor) for factor in factors]  # or LLVM would take each register apart
        for pixel, inputs in enumerate(pixels):
            own = sums[pixel * vectors : (pixel + 1) * vectors]
            if dot.in_halves:
                results += add_in_halves(own, inputs, factors)
            else:
                results += [accumulate(total, inputs, factor) for total, factor in zip(own, factors, strict=True)]
        return results


def _picked(x: Value, index: int, group: int, lanes: int) -> Value:
    """Broadcast one of a vector's groups."""
    if x.code.target.is_arm and not x.code.target.has_sdot and group == 4:  # as the pairs that `widening_dot` takes
        return x.bitcast(INT16).shuffle([2 * index, 2 * index + 1] * (lanes // group)).bitcast(x.dtype)
    groups = x if group == 1 else x.bitcast(f"i{group * x.dtype.itemsize}")
    return groups.shuffle([index] * (lanes // group)).bitcast(x.dtype)


def _repeated(x: Pointer, count: int, group: int, lanes: int) -> Value:
    """Load `count` elements, pad them with zeros to a group, and broadcast that."""
    if x.code.target.is_arm and count == group and group * x.dtype.itemsize == 4:  # for a by-lane multiplication
        return _picked(in_order(x.cast("i4").load(1).shuffle([0, 1, 1, 1])).bitcast(x.dtype), 0, group, lanes)
    if count == group and (nbytes := group * x.dtype.itemsize) in (4, 8):
        return x.cast(f"i{nbytes}").load(1).spread(lanes // group).bitcast(x.dtype)
    return memory.load(x, count, group).shuffle([lane % group for lane in range(lanes)])
