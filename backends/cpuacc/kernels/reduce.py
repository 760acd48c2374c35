"""Reduce, with vectors either across the outputs or along the reduced axes."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

from delegate.fields import dataclass
from delegate.lowering import Reduce, View
from delegate.lowering.primitives import identity
from delegate.sizes import example, greatest, is_open

from ..codegen.instructions import in_order
from ..codegen.memory import first_lanes
from ..codegen.vector import INT32, INT64, Code, Value, maximum, minimum, select
from ..expressions.recognizers import is_byte, is_call
from .elementwise import cycles_along, tile_size
from .evaluator import Evaluator, Formula, lanes_for
from .loop_nest import SINGLE, Axis, Cursor, Tasks, Tiling, Work, axes_of, move, start

# The new value comes first, so that a NaN is ignored.
COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": operator.add,
    "product": operator.mul,
    "minimum": minimum,
    "maximum": maximum,
}
_UNROLLED_INSTRUCTIONS = 100
_LONG_ROW = 32  # vectors
Step = Callable[[Cursor, list[Value]], list[Value]]


def write_reduce(code: Code, primitive: Reduce) -> Work:
    return _Reduction(code, primitive).write()


class _Reduction:
    def __init__(self, code: Code, primitive: Reduce) -> None:
        self.code, self.primitive, self.output = code, primitive, primitive.output
        self.body, self.value = Formula(primitive.body, code.target), Formula(primitive.value, code.target)
        self.combine = COMBINE[primitive.kind]
        self.identity = identity(primitive.kind, primitive.body.dtype)
        self.views = [self.output, *self.value.views, *self.body.views]
        rank = self.output.rank
        self.kept = axes_of(self.views, range(rank))
        whole = self.output.restride((*self.output.shape, *primitive.extents), (0,) * (rank + len(primitive.extents)))
        self.combined = axes_of([whole, *self.body.views], range(rank, whole.rank))

    def write(self) -> Work:
        code, target, count = self.code, self.code.target, example(math.prod(self.primitive.extents))
        is_looped = count * (self.body.instructions + 1) > _UNROLLED_INSTRUCTIONS

        def cycles_across(axis: Axis) -> float:
            latency = (3 if self.primitive.ordered else 1.5) / min(example(axis.extent) or 1, 4 * target.lanes)
            each = max(cycles_along(axis, [self.body], None, target, setup=3 if is_looped else 0.5), latency)
            return each * count + cycles_along(axis, [self.value], self.output, target)

        def cycles_within(axis: Axis) -> float:
            return cycles_along(axis, [self.body], None, target) * count + 2

        across = min(reversed(self.kept), key=cycles_across, default=SINGLE)
        within = min(reversed(self.combined), key=cycles_within, default=SINGLE)
        cycles = cycles_across(across)
        if self.primitive.ordered or cycles <= cycles_within(within):
            size = tile_size(code, across, [self.body, self.value], self.output)
            is_widened = is_looped and size > target.lanes and self.body.instructions + self.value.instructions < 20
            return self._write(across, self._widest_tile(across) if is_widened else size, cycles, self._across)
        cycles, across = cycles_within(within), [SINGLE, *self.kept][-1]
        heavy = self.body.instructions > 16 or self.body.lanewise_steps(within)
        is_short = not is_open(within.extent) and within.extent <= 2 * target.lanes
        # One long stream gets the most memory bandwidth.
        is_long = self._has_streams(across, within) and example(within.extent) >= _LONG_ROW * target.lanes
        most = code.tiles.length(across.extent, 1 if is_long else 2 if heavy else target.lanes if is_short else 4)
        return self._write(across, 1 << most.bit_length() - 1, cycles, functools.partial(self._within, within))

    def _has_streams(self, across: Axis, within: Axis) -> bool:
        """Whether neighbouring outputs read different rows. Otherwise they share their loads."""
        return any(across.stride(view) and within.stride(view) for view in self.body.views)

    def _widest_tile(self, across: Axis) -> int:
        """The size of equal tiles whose totals take up to 3/8 of the registers. Long runs read memory fastest."""
        target = self.code.target
        lanes = target.vector_bytes // min(self.primitive.body.dtype.itemsize, 4)
        most = lanes * target.registers * 3 // 8
        if is_open(across.extent):
            return self.code.tiles.length(across.extent, 4 * target.lanes)
        even = -(-across.extent // -(-across.extent // most))
        return min(even + -even % lanes, across.extent)

    def _write(self, across: Axis, size: int, cycles: float, reduce: Callable[[Cursor, Axis, int], Value]) -> Work:
        """Write the loops over the outputs, in tiles of `size` along an axis. Each output takes about `cycles`."""
        code = self.code
        *outer, rows = [SINGLE, *(axis for axis in self.kept if axis is not across)]
        tiling = Tiling(across, size)
        tasks = Tasks.sized([*(axis.extent for axis in outer), rows.extent, tiling.count], cycles * size)

        origin = start(code, self.views)
        with tasks.each(code) as (*outer_ranges, row_range, tile_range):
            for axis, (index, _) in zip(outer, outer_ranges, strict=True):
                origin = move(origin, axis, index)
            with code.loop(*row_range) as row, code.loop(*tile_range) as tile:
                cursor = move(move(origin, rows, row.index), across, tiling.first(code, tile.index))
                evaluator = Evaluator(code, [cursor], across, size)
                evaluator.store(self.output, evaluator.run(self.value, reduce(cursor, across, size)))
        return Work(tasks.count, cycles * example(self.output.size))

    def _initial(self, lanes: int) -> Value:
        return self.code.constant(self.identity, self.primitive.body.dtype, lanes)

    def _across(self, cursor: Cursor, across: Axis, size: int) -> Value:
        """Each lane is one output, and takes its elements in order."""

        def step(here: Cursor, totals: list[Value]) -> list[Value]:
            return [self.combine(Evaluator(self.code, [here], across, size).run(self.body), totals[0])]

        totals = [self._initial(lanes_for(size, self.code.target))]
        count = math.prod(self.primitive.extents)
        if is_open(count) or count * (self.body.instructions + 1) > _UNROLLED_INSTRUCTIONS:
            return self._in_chains(cursor, totals[0], step)
        for position in itertools.product(*(range(axis.extent) for axis in self.combined)):
            here = cursor
            for axis, index in zip(self.combined, position, strict=True):
                here = move(here, axis, index, fixed=axis is self.combined[-1])
            totals = step(here, totals)
        return totals[0]

    def _in_chains(self, cursor: Cursor, initial: Value, step: Step) -> Value:
        """Spread neighbouring elements over several totals, since one narrow vector would be bound by latency."""
        *outer, last = self.combined or [SINGLE]
        most = (
            1
            if self.primitive.ordered or is_open(last.extent)
            else 4 * self.code.target.vector_bytes // (initial.lanes * initial.dtype.itemsize)
        )
        chains = next(count for count in (4, 2, 1) if count <= max(most, 1) and last.extent % count == 0)
        longer = Axis(last.extent // chains, {view: stride * chains for view, stride in last.strides.items()})

        def steps(here: Cursor, totals: list[Value]) -> list[Value]:
            return [step(move(here, last, chain), [total])[0] for chain, total in enumerate(totals)]

        return functools.reduce(self.combine, self._loops(cursor, [*outer, longer], [initial] * chains, steps))

    def _within(self, within: Axis, cursor: Cursor, across: Axis, rows: int) -> Value:
        """Each of several outputs has a vector of partial results; these are then folded into one vector."""
        code, target = self.code, self.code.target
        streams = rows if self._has_streams(across, within) else 1
        registers = 1 if self.body.lanewise_steps(within) else max(4 // streams, 1)
        size = max(target.lanes, target.vector_bytes // self.primitive.body.dtype.itemsize) * registers
        is_whole = not is_open(within.extent) and within.extent <= max(size, 2 * target.lanes)
        size = within.extent if is_whole else code.tiles.length(within.extent, size)
        lanes = lanes_for(size, target)
        root = self.body.root
        is_widened = is_call(root, "cast") and root.dtype == INT32 and is_byte(root.args[0])
        sums_bytes = is_widened and self.primitive.kind == "sum" and target.has_masks and size == target.vector_bytes
        byte = Formula(root.args[0], target) if sums_bytes else self.body

        def add(here: Cursor, totals: list[Value], real: Value | None) -> list[Value]:
            cursors = (move(here, across, row, fixed=is_whole) for row in range(rows))
            evaluators = [Evaluator(code, [at], within, size) for at in cursors]
            for evaluator in evaluators[:streams]:
                evaluator.prefetch(self.body)
            if sums_bytes and real is None:
                return [
                    total + _sums_of_eight(x.run(byte)).padded(lanes)
                    for x, total in zip(evaluators, totals, strict=True)
                ]
            values = (evaluator.run(self.body) for evaluator in evaluators)
            values = values if real is None else (select(real, value, self._initial(lanes)) for value in values)
            return [self.combine(value, total) for value, total in zip(values, totals, strict=True)]

        def step(here: Cursor, totals: list[Value]) -> list[Value]:
            if is_whole:
                return add(here, totals, first_lanes(totals[0], size, lanes) if size < lanes else None)
            last = code.parameter(within.extent - size)
            with code.loop(0, last, size, totals) as loop:
                loop.carried = add(move(here, within, loop.index), loop.carried, None)
            # The last vector overlaps the one before, so mask off the lanes that were counted, which may be all of
            # them.
            counted = code.parameter(greatest(-(-within.extent // size), 2) * size - within.extent).cast(INT32)
            return add(move(here, within, last), loop.carried, ~(code.vector(range(size), INT32) < counted))

        others = [axis for axis in self.combined if axis is not within]
        return fold(self._loops(cursor, others, [self._initial(lanes)] * rows, step), self.combine)

    def _loops(self, cursor: Cursor, axes: Sequence[Axis], totals: list[Value], step: Step) -> list[Value]:
        if not axes:
            return step(cursor, totals)
        with self.code.loop(0, self.code.parameter(axes[0].extent), carry=totals) as loop:
            loop.carried = self._loops(move(cursor, axes[0], loop.index), axes[1:], loop.carried, step)
        return loop.carried


def _sums_of_eight(x: Value) -> Value:
    """int32 lanes with the same sum as a register of bytes, in one instruction."""
    unsigned = x ^ -128 if x.dtype.kind == "i" else x
    sums = x.code.call("llvm.x86.avx512.psad.bw.512", INT64, 8, unsigned, x.like(0)).bitcast(INT32)
    return in_order(sums - 4 * 128) if x.dtype.kind == "i" else sums  # or the total would wait for the subtraction


def fold(vectors: list[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """Reduce each vector to one lane of the result. Each step halves the lanes of two vectors at once."""
    rows, width = len(vectors), min(vectors[0].lanes, vectors[0].code.target.lanes)
    vectors = [functools.reduce(combine, vector.parts(width)) for vector in vectors]
    while len(vectors) > 1 or vectors[0].lanes > rows:
        paired = len(vectors) > 1
        picks = range(vectors[0].lanes * (1 + paired))
        pairs = zip(vectors[::2], vectors[1::2] if paired else [None], strict=True)
        if width == 1:
            vectors = [a.shuffle(picks, b) for a, b in pairs]
            continue
        width //= 2
        low, high = ([pick for pick in picks if pick // width % 2 == side] for side in (0, 1))
        vectors = [combine(a.shuffle(low, b), a.shuffle(high, b)) for a, b in pairs]
    return vectors[0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RaggedReduce(Reduce):
    """Reduces 2-D windows whose size differs from pixel to pixel. `extents` is the largest window.

    Each entry of `rows` and of `columns` is an offset for the body's one load, followed by the window's extent.
    """

    rows: View
    columns: View


class RaggedReduction(_Reduction):
    def __init__(self, code: Code, primitive: RaggedReduce) -> None:
        super().__init__(code, primitive)
        self.tables = primitive.rows, primitive.columns
        self.views += self.tables
        self.kept = axes_of(self.views, range(self.output.rank))

    def write(self) -> Work:
        channels, formulas = self.kept[-1], [self.body, self.value]
        cycles = cycles_along(channels, formulas, self.output, self.code.target) * math.prod(self.primitive.extents) / 2
        return self._write(channels, self._widest_tile(channels), cycles, self._windows)

    def _windows(self, cursor: Cursor, across: Axis, size: int) -> Value:
        code, (image,) = self.code, self.body.views
        (down, height), (right, width) = ([cursor[table].moved(n).load() for n in range(2)] for table in self.tables)
        with code.loop(0, height, carry=[self._initial(lanes_for(size, code.target))]) as row:
            first = cursor[image].moved(down + right + row.index * code.parameter(image.strides[-2]))
            with code.loop(0, width, carry=row.carried) as column:
                here = {image: first.moved(column.index * code.parameter(image.strides[-1]))}
                column.carried = [self.combine(Evaluator(code, [here], across, size).run(self.body), column.carried[0])]
            row.carried = column.carried
        return row.carried[0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Redo(Reduce):
    """A Reduce that runs only if the int32 flag `trouble` is set, and then overwrites the earlier result."""

    trouble: View


def write_redo(code: Code, redo: Redo) -> Work:
    with code.when(code.address(redo.trouble).load() > 0):
        return write_reduce(code, redo)._replace(cycles=0)
