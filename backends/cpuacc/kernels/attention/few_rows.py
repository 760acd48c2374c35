"""Attention for the few queries that share a head's keys in one step of decoding.

Reading the KV cache is the bottleneck, so keys and values are read in place, with vectors along whichever of their axes
is dense. The queries are dense along their elements.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from delegate.fields import dataclass
from delegate.lowering import Attention
from delegate.lowering.optional import LOWEST_FLOAT
from delegate.sizes import example, greatest, is_open

from ...codegen import memory
from ...codegen.functions import softmax_power
from ...codegen.vector import (
    FLOAT32,
    INT32,
    Code,
    Index,
    Loop,
    Pointer,
    Value,
    join,
    lesser,
    maximum,
    minimum,
    power_of_two,
    select,
)
from ..evaluator import Evaluator, lanes_for
from ..loop_nest import SINGLE, Axis, Cursor, Tasks, Work, move, start
from ..reduce import fold
from .common import AttentionWriter, Matrix

MOST_ROWS = 4
_LINE = memory.LINE_BYTES // FLOAT32.itemsize
_STREAMS = 4  # rows of the cache that are read side by side
_BYTES_PER_CYCLE = 8  # from memory

Span = tuple[Index, Index]
Fetch = Callable[[Pointer], None]
"""Called with each cache line of an operand that is read, to prefetch a later one."""


class _OfHeads(NamedTuple):
    """A matrix for each of the heads that a task takes."""

    first: Matrix
    stride: int

    def of(self, head: Index) -> Matrix:
        return self.first._replace(origin=self.first.origin.moved(head * self.stride))


class _Product(NamedTuple):
    """left @ right. The rows of `left` and of `result` are dense, and `right` is dense along one of its axes."""

    left: _OfHeads
    right: _OfHeads
    result: _OfHeads
    fetch: Fetch


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AttentionInParts(Attention):
    """Attention over each part of the keys separately, so that threads can share one head.

    The output is [..., M, parts, E + 2]: the sum of the values weighted by exp(score - greatest score), that greatest
    score, and the sum of the weights.
    """

    part_length: int
    """A whole number of vectors."""


class FewRows(AttentionWriter):
    attention: AttentionInParts

    def __init__(self, code: Code, attention: AttentionInParts) -> None:
        super().__init__(code, attention)
        self.rows, self.lanes = int(self.rows), code.target.lanes
        self._registers = code.target.registers - 4  # for sums
        self._heads = next((axis for axis in reversed(self.batch_axes) if self._is_interleaved(axis)), SINGLE)
        """The axis of heads that lie side by side in each row of the cache. A task takes them all."""
        self._keys_per_head = 1 if code.target.is_recent_zen else _STREAMS
        """How many keys to read of one head before the next. A recent Zen is fastest if it reads strictly in order."""

    def _is_interleaved(self, axis: Axis) -> bool:
        attention = self.attention
        return (
            not is_open(axis.extent)
            and not (axis.stride(attention.start) or axis.stride(attention.stop))
            and all(
                x.strides[-2:] == (x.shape[-1] * axis.extent, 1) and axis.stride(x) == x.shape[-1]
                for x in (attention.keys, attention.values)
            )
        )

    def write(self) -> Work:
        code, attention = self.code, self.attention
        parts = Axis(attention.output.shape[-2], {attention.output: attention.output.strides[-2]})
        axes = [*(axis for axis in self.batch_axes if axis is not self._heads), parts]
        tasks, cursor = Tasks([axis.extent for axis in axes], [1] * len(axes)), start(code, self.views)
        with tasks.each(code) as ranges:
            for axis, (index, _) in zip(axes, ranges, strict=True):
                cursor = move(cursor, axis, index)
            self._part(cursor, ranges[-1][0])
        keys = example(tasks.count) * attention.part_length * self._heads.extent
        return Work(tasks.count, keys * (self.depth + self.width) * FLOAT32.itemsize / _BYTES_PER_CYCLE)

    def _part(self, cursor: Cursor, part: Index) -> None:
        code, attention, lanes, size = self.code, self.attention, self.lanes, self.attention.part_length
        heads = self._heads
        queries, keys, values = (
            _OfHeads(Matrix.of(x, cursor), heads.stride(x))
            for x in (attention.queries, attention.keys, attention.values)
        )
        rows = Matrix(cursor[attention.output], (self.rows, self.width + 2), (attention.output.strides[-3], 1))
        output = _OfHeads(rows, heads.stride(attention.output))
        with code.loop(0, heads.extent) as head:
            for row in range(self.rows):
                output.of(head.index).at(row, 0).store(code.constant(0, FLOAT32, self.width + 2))
                output.of(head.index).at(row, self.width).store(code.constant(LOWEST_FLOAT, FLOAT32))
        first, visible_end = self.visible_range(cursor, 0, self.rows)
        first, end = maximum(first, part * size), minimum(visible_end, (part + 1) * size)
        with code.when(first < end):
            visible = first & -lanes, minimum(end + (lanes - 1) & -lanes, self.length)
            # The last vector of scores moves back to end with the keys, so it may need products from before the part.
            scored = minimum(visible[0], greatest(self.length - lanes, 0)), visible[1]
            products, powers = self._scratch_for(part), self._scratch_for(part)
            fetch_keys, fetch_values = (self._fetcher(x.first, visible_end) for x in (keys, values))
            self._multiply(
                _Product(queries, keys._replace(first=keys.first.transposed), products, fetch_keys),
                (0, self.depth),
                scored,
            )
            with code.loop(0, heads.extent) as head:
                masks = move({view: cursor[view] for view in self.score.views}, heads, head.index)
                statistics = self._exponentiate(products.of(head.index), powers.of(head.index), masks, visible)
                for row, pair in enumerate(statistics):
                    output.of(head.index).at(row, self.width).store(join(pair))
            self._multiply(_Product(powers, values, output, fetch_values), visible, (0, self.width))

    def _scratch_for(self, part: Index) -> _OfHeads:
        """A float for each row and each key of the part.

        Each row has a margin before it, for a step that moves back out of the part, and one vector after it.
        A step that cannot move back far enough spills into the next margin, where nothing reads it.
        """
        code, size, margin = self.code, self.attention.part_length, self._registers * self.lanes
        pitch = margin + size + self.lanes
        rows = Matrix(
            code.scratch(FLOAT32, self._heads.extent * self.rows * pitch), (self.rows, self.length), (pitch, 1)
        )
        return _OfHeads(rows.starting_at(0, margin - code.as_index(part * size)), self.rows * pitch)

    @staticmethod
    def _fetcher(cache: Matrix, end: Index) -> Fetch:
        if cache.strides[1] != 1:
            return lambda place: memory.prefetch(place.moved(_STREAMS * cache.strides[1]), first_cache=True)
        limit = cache.at(end, 0)
        return lambda place: memory.prefetch_stream(place, limit)

    def _exponentiate(self, products: Matrix, powers: Matrix, masks: Cursor, visible: Span) -> list[list[Value]]:
        """Fill `powers` with exp(score - the greatest of its row), and return each row's greatest and its sum."""
        code, rows, size = self.code, range(self.rows), self.code.tiles.length(self.length, self.lanes)
        lanes = lanes_for(size, code.target)
        with self._steps(visible, size, [code.constant(LOWEST_FLOAT, FLOAT32, lanes)] * self.rows) as (loop, key):
            for row in rows:
                here = move(move(masks, self.row_axis, row, fixed=True), self.key_axis, key, fixed=True)
                product = memory.load(products.at(row, key), size, lanes)
                score = Evaluator(code, [here], self.key_axis, size).run(self.score, product)
                score = select(memory.first_lanes(score, size, lanes), score, -math.inf) if size < lanes else score
                powers.at(row, key).store(score)
                loop.carried[row] = maximum(score, loop.carried[row])
        tops = [fold([top], maximum) for top in loop.carried]
        for row in rows:
            powers.at(row, visible[1]).store(code.constant(-math.inf, FLOAT32, lanes))
        with code.loop(*visible, lanes, [code.constant(0, FLOAT32, lanes)] * self.rows) as loop:
            for row in rows:
                power = softmax_power(powers.at(row, loop.index).load(lanes) - tops[row])
                powers.at(row, loop.index).store(power)
                loop.carried[row] += power
        return [[top, fold([total], operator.add)] for top, total in zip(tops, loop.carried, strict=True)]

    def _multiply(self, product: _Product, summed: Span, columns: Span) -> None:
        """Compute these columns of the result, from this part of the sums."""
        right = product.right.first
        is_dense_column = right.shape[1] == 1 and right.strides[0] == 1
        if right.strides[1] != 1 or is_dense_column:
            self._along_sums(product, summed, columns)
        elif self._heads is SINGLE:
            self._along_columns(product, 0, summed, columns)
        else:
            step = self._keys_per_head
            with self.code.loop(*summed, step) as keys, self.code.loop(0, self._heads.extent) as head:
                self._along_columns(product, head.index, (keys.index, lesser(keys.index + step, summed[1])), columns)

    def _along_columns(self, product: _Product, head: Index, summed: Span, columns: Span) -> None:
        """Each lane is a column of the result. With interleaved heads, each visit adds to the result so far."""
        code, most = self.code, self.lanes << (self._registers // self.rows).bit_length() - 1
        left, right, result = (x.of(head) for x in (product.left, product.right, product.result))
        size, is_interleaved = code.tiles.length(right.shape[1], most), self._heads is not SINGLE
        size = math.gcd(size, right.shape[1]) if is_interleaved else size  # no column may be added to twice
        lanes = lanes_for(size, code.target)
        with self._steps(columns, size) as (_, column):
            places = [result.at(row, column) for row in range(self.rows)]
            sums = [memory.load(x, size, lanes) if is_interleaved else code.constant(0, FLOAT32, lanes) for x in places]
            with code.loop(*summed, carry=sums) as loop:
                here = right.at(loop.index, column)
                for line in range(0, size, _LINE):
                    product.fetch(here.moved(line))
                vector = memory.load(here, size, lanes)
                for row in range(self.rows):
                    loop.carried[row] = vector.intrinsic("fmuladd", left.at(row, loop.index).load(1), loop.carried[row])
            for place, total in zip(places, loop.carried, strict=True):
                memory.store(place, total, size)

    def _along_sums(self, product: _Product, summed: Span, columns: Span) -> None:
        """Each element of the result has a vector of partial sums."""
        code, (depth, width) = self.code, product.right.first.shape
        size, most = code.tiles.length(depth, self.lanes), min(self._registers // self.rows, self.lanes)
        if self._heads is not SINGLE:
            most = min(most, self._keys_per_head)
        elif isinstance(summed[0], Value):  # the sums are over the keys, so each column is a stream of its own
            most = min(most, _STREAMS)
        count, lanes = 1 << code.tiles.length(width, most).bit_length() - 1, power_of_two(size)
        with self._steps(columns, count) as (_, column), code.loop(0, self._heads.extent) as head:
            left, right, result = (x.of(head.index) for x in (product.left, product.right, product.result))
            with self._steps(summed, size, [code.constant(0, FLOAT32, lanes)] * (self.rows * count)) as (loop, index):
                factors = [memory.load(left.at(row, index), size, lanes) for row in range(self.rows)]
                here, is_new = right.starting_at(index, column), None
                if is_open(depth) or depth % size:  # the last vector overlaps the one before
                    is_new = ~(code.vector(range(lanes), INT32) < code.as_index(loop.index - index).cast(INT32))
                for own in range(count):
                    product.fetch(here.at(0, own))
                    vector = memory.load(here.at(0, own), size, lanes)
                    for position, factor in zip(range(own, self.rows * count, count), factors, strict=True):
                        total = factor.intrinsic("fmuladd", vector, loop.carried[position])
                        loop.carried[position] = select(is_new, total, loop.carried[position]) if is_new else total
            for row in range(self.rows):
                total = fold(loop.carried[row * count : (row + 1) * count], operator.add)
                memory.store(result.at(row, column), total, count)

    @contextlib.contextmanager
    def _steps(self, span: Span, size: int, carry: list[Value] | None = None) -> Iterator[tuple[Loop, Index]]:
        """Loop over the span, yielding each step's start. The last is shifted to end with the span, but not below 0."""
        first, end = span
        last = maximum(end - size, 0) if isinstance(end, Value) else greatest(end - size, 0)
        is_even = isinstance(end, int) and end % size == 0
        with self.code.loop(first, end, size, carry or ()) as loop:
            yield loop, loop.index if is_even else lesser(loop.index, last)
