"""Attention with a query in each lane, as for a prompt or an encoder.

Keys and values are read one element at a time and broadcast, so they may have any strides and are never packed. They
are processed in blocks with an online softmax: each row keeps its greatest score so far, and scales down its sums when
that rises. The masks are dense along the rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from delegate.lowering import Attention
from delegate.lowering.optional import LOWEST_FLOAT
from delegate.sizes import example

from ...codegen import memory
from ...codegen.functions import softmax_power
from ...codegen.vector import FLOAT32, Code, Index, Pointer, Value, join, maximum, minimum, select
from ..evaluator import Evaluator, lanes_for
from ..loop_nest import Cursor, Tasks, Tiling, Work, move, start
from .careful import CarefulWriter, any_marked, marked
from .common import BLOCK, Matrix, RowsInLanes

_POWERS_AT_ONCE = 2


class ManyRows(CarefulWriter):
    def __init__(self, code: Code, attention: Attention) -> None:
        super().__init__(code, attention)
        target = code.target
        self.size = self.code.tiles.length(self.rows, target.lanes * (3 if target.is_arm else 2))
        self.lanes = lanes_for(self.size, target)
        self.group = 6 if target.registers == 16 and self.lanes > target.lanes else 8
        """How many keys, or columns of values, are taken at once: the registers hold a vector of sums for each."""
        self.block = BLOCK if target.is_recent_zen else BLOCK // 2
        """Keys per block, a multiple of `group`. With their values and scores they fit the L1 cache."""
        self.queries, self.sums = (RowsInLanes(code, self.size, n, self.lanes) for n in (self.depth, self.width))
        self.zeros = code.constant(0, FLOAT32, self.lanes)
        self._scores = code.scratch(FLOAT32, (self.block + 2 * self.group) * self.lanes).moved(self.group * self.lanes)

    def write(self) -> Work:
        code, tiling = self.code, Tiling(self.row_axis, self.size)
        counts = [*(axis.extent for axis in self.batch_axes), tiling.count]
        tasks, cursor = Tasks(counts, [1] * len(counts)), start(code, self.views)
        with tasks.each(code) as (*batch, (tile, _)):
            for axis, (index, _) in zip(self.batch_axes, batch, strict=True):
                cursor = move(cursor, axis, index)
            self._tile(cursor, tiling.first(code, tile))
        registers = math.ceil(self.lanes / code.target.lanes)
        return Work(tasks.count, example(tasks.count * self.length) * registers * (self.depth + self.width + 20) / 2)

    def _tile(self, cursor: Cursor, first_row: Index) -> None:
        code, marks = self.code, self.attend(cursor, first_row)
        self.sums.write(Matrix.of(self.attention.output, cursor).starting_at(first_row, 0))
        with code.when(any_marked(marks)):
            place = code.scratch(FLOAT32, self.lanes)
            place.store(marks)
            with code.loop(0, self.size) as row, code.when(any_marked(place.moved(row.index).load(1))):
                self.redo_row(cursor, code.as_index(row.index) + first_row)

    def attend(self, cursor: Cursor, first_row: Index) -> Value:
        """Leave the results of a tile in `sums`, and return the marks of the rows that are not finite."""
        self.queries.read(Matrix.of(self.attention.queries, cursor).starting_at(first_row, 0))
        return self._over_blocks(cursor, first_row)

    def _over_blocks(self, cursor: Cursor, first_row: Index) -> Value:
        code, zeros = self.code, self.zeros
        masks = move({view: cursor[view] for view in self.score.views}, self.row_axis, first_row)
        self.sums.clear()

        # Blocks, and the groups of keys in them, begin at the same keys for every tile. So a row that is in two tiles
        # gets the same result from both.
        first, end = self.visible_range(cursor, first_row, self.size)
        first -= first.apply("remainder", self.group)
        first_block = first - first.apply("remainder", self.block)
        with code.loop(first_block, end, self.block, [zeros.like(LOWEST_FLOAT), zeros]) as block:
            old_top, total = block.carried
            begin, stop = maximum(block.index, first), minimum(block.index + self.block, end)
            top = self._score(cursor, masks, begin, stop, old_top)
            shrinkage = softmax_power(old_top - top)
            block.carried = [top, self._add_block(cursor, begin, stop - begin, top, total * shrinkage, shrinkage)]

        total = block.carried[1]  # it is 0 only if all scores are -inf
        total = select(total.apply("equal", 0.0), 1.0, total) if self.attention.zero_hidden_rows else total
        factor = total.like(1).apply("divide", total)
        with code.loop(0, self.width, carry=[zeros]) as loop:
            place = self.sums[loop.index]
            place.store(results := place.load(self.lanes) * factor)
            loop.carried = [marked(loop.carried[0], results)]
        return loop.carried[0]

    def _score(self, cursor: Cursor, masks: Cursor, begin: Value, stop: Value, top: Value) -> Value:
        """Store a block's scores, and return the greatest so far. The very last group overlaps the one before."""
        code, count = self.code, self.code.tiles.length(self.length, self.group)
        with code.loop(begin, stop, count, [top]) as group:
            key = minimum(code.as_index(group.index), code.parameter(self.length - count))
            products = self._products(cursor, key, count)
            scores, masks = self._scores.moved((key - begin) * self.lanes), move(masks, self.key_axis, key, fixed=True)
            for row, product in enumerate(products):
                evaluator = Evaluator(code, [move(masks, self.key_axis, row, fixed=True)], self.row_axis, self.size)
                score = evaluator.run(self.score, product)
                scores.moved(row * self.lanes).store(score)
                group.carried = [maximum(score, group.carried[0])]
        return group.carried[0]

    def _products(self, cursor: Cursor, key: Value, count: int) -> list[Value]:
        """The dot products of the queries with each of `count` keys."""
        code, unrolled = self.code, math.gcd(self.depth, 4)
        keys, values = Matrix.of(self.attention.keys, cursor), Matrix.of(self.attention.values, cursor)
        for matrix, distance in (keys, self.block), (values, 0):
            for row in range(count if matrix.strides[1] == 1 else 0):
                memory.prefetch_run(matrix.starting_at(key, 0).at(distance + row, 0), matrix.shape[1])
        own = keys.starting_at(key, 0)
        with code.loop(0, self.depth, unrolled, [code.constant(0, FLOAT32, self.lanes)] * count) as loop:
            here, queries = own.starting_at(0, loop.index), self.queries[loop.index]
            for step in range(unrolled):
                factors = [here.at(row, step) for row in range(count)]
                loop.carried = self._step(loop.carried, queries.moved(step * self.lanes), factors)
        return loop.carried

    def _add_block(
        self, cursor: Cursor, begin: Value, count: Value, top: Value, total: Value, shrinkage: Value
    ) -> Value:
        """Rescale the sums, and add the block's weighted values. Returns `total` plus the block's exponentials."""
        total = self._exponentiate(count, top, total)
        self._weigh(cursor, begin, count, shrinkage)
        return total

    def _exponentiate(self, count: Value, top: Value, total: Value) -> Value:
        """Exponentiate several keys' scores at a time, to hide the latency of each."""
        lanes = self.lanes * _POWERS_AT_ONCE
        self._scores.moved(count * self.lanes).store(self.code.constant(-math.inf, FLOAT32, lanes - self.lanes))
        with self.code.loop(0, count, _POWERS_AT_ONCE, [total]) as loop:
            scores = self._scores.moved(loop.index * self.lanes)
            powers = softmax_power(scores.load(lanes) - join([top] * _POWERS_AT_ONCE))
            scores.store(powers)
            loop.carried = [sum(powers.parts(self.lanes), loop.carried[0])]
        return loop.carried[0]

    def _weigh(self, cursor: Cursor, begin: Value, count: Value, shrinkage: Value) -> None:
        """Add a block's values, weighted by their exponentials, to the sums."""
        values = Matrix.of(self.attention.values, cursor).starting_at(begin, 0)
        for first, places in self._groups_of_columns():
            with self.code.loop(0, count, carry=[place.load(self.lanes) * shrinkage for place in places]) as loop:
                here = values.starting_at(loop.index, first)
                factors = [here.at(0, column) for column in range(len(places))]
                loop.carried = self._step(loop.carried, self._scores.moved(loop.index * self.lanes), factors)
            for place, total in zip(places, loop.carried, strict=True):
                place.store(total)

    def _groups_of_columns(self) -> Iterator[tuple[Index, list[Pointer]]]:
        """Yield each group's first column and sums: in a loop over the whole groups, and then for the remainder."""
        whole = self.width // self.group * self.group
        for start_column, stop, count in (0, whole, self.group), (whole, self.width, self.width - whole):
            if start_column < stop:
                with self.code.loop(start_column, stop, count) as loop:
                    first = self.sums[loop.index]
                    yield loop.index, [first.moved(column * self.lanes) for column in range(count)]

    def _step(self, sums: Sequence[Value], rows: Pointer, factors: Sequence[Pointer]) -> list[Value]:
        vector = rows.load(self.lanes)
        return [vector.intrinsic("fmuladd", x.load(1), total) for total, x in zip(sums, factors, strict=True)]
