"""The sums of one register tile, by the method of `factoring.py`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable

from ...codegen import memory
from ...codegen.instructions import add_product, broadcast
from ...codegen.vector import BOOL, FLOAT32, SCALAR, Pointer, Value, select
from ..loop_nest import Cursor
from .layout import ExactlyFactored
from .results import finish, table_at
from .sums import Operands, Sums, TileWriter

_BYTES_AHEAD = 1024  # how far to prefetch the weights, which otherwise arrive too slowly from L2
Table = Callable[[int], Sums]
"""Gives a row of the columns' tables, once for each pixel."""


class FactoredWriter(TileWriter):
    """The outer taps are the places in a third, and the inner ones are the three thirds."""

    def write(self, cursor: Cursor, ahead: Pointer | None) -> None:
        layout, width, vectors = self.layout, self.layout.width, self.layout.tile.vectors
        at = Operands(cursor[layout.input], cursor[layout.constants.packed], ahead)
        ends = self._ends(at)

        def table(row: int) -> list[Value]:
            return [table_at(layout, cursor, vector, row).load(width) for vector in range(vectors)] * len(ends)

        sums = self._fast_sums(table, at) if layout.product.approximate else self._guarded_sums(table, at)
        row_scales = [scale for end in ends for scale in [end.moved(1).load(1).spread(width)] * vectors]
        sums = [
            (total * column_scale).intrinsic("fmuladd", row_scale, bias)
            for total, column_scale, row_scale, bias in zip(sums, table(2), row_scales, table(0), strict=True)
        ]
        finish(layout, sums, cursor, lambda _: [])

    def _ends(self, at: Operands) -> list[Pointer]:
        """The address of each row's correction term, which its scale follows."""
        return [row.moved(self.layout.depth * self.layout.group).cast(FLOAT32) for row in self._pixel_inputs(at)]

    def _guarded_sums(self, table: Table, at: Operands) -> Sums:
        """A row or a column that needs plain sums starts from NaN. A tile with both kinds computes both sums."""
        code, width, vectors, initial = self.code, self.layout.width, self.layout.tile.vectors, table(1)
        places, factors, redoes = [code.scratch(FLOAT32, width) for _ in initial], code.local(BOOL), code.local(BOOL)
        rows, columns = [end.load(1) for end in self._ends(at)], initial[:vectors]
        redoes.store(_is_nan(functools.reduce(operator.add, columns) + functools.reduce(operator.add, rows)).anywhere())
        factors.store(code.constant(1, BOOL, SCALAR))
        with code.when(redoes.load()):
            factors.store(_has_numbers(rows) & _has_numbers(columns))
            for place in places:
                place.store(initial[0].like(math.nan))
        with code.when(factors.load()):
            for place, total in zip(places, self._fast_sums(table, at), strict=True):
                place.store(total)
        with code.when(redoes.load()):
            for place, total in zip(places, self._plain_sums([initial[0].like(0)] * len(initial), at), strict=True):
                place.store(select(_is_nan(factored := place.load(width)), total, factored))
        return [place.load(width) for place in places]

    def _plain_sums(self, sums: Sums, at: Operands) -> Sums:
        code, ((places, _), (_, third)) = self.code, self.layout.taps
        with code.loop(0, places, carry=sums) as outer:
            here = self._moved(at, outer.index, outer.index * 3)
            with code.loop(0, 3, carry=outer.carried) as inner:
                step = self._moved(here, inner.index * third, inner.index)
                inner.carried = self._step(inner.carried, step, self._inputs(step))
            outer.carried = inner.carried
        return outer.carried

    def _fast_sums(self, table: Table, at: Operands) -> Sums:
        dtype, ((places, group), (_, third)) = self.layout.dot.accumulator, self.layout.taps
        step_bytes = self.layout.tile.vectors * self.layout.target.vector_bytes
        with self.code.loop(0, places, carry=[x.bitcast(dtype) for x in table(1)]) as loop:
            here = self._moved(at, loop.index * group, loop.index * 3)
            memory.prefetch_run(here.weights.cast("u1").moved(_BYTES_AHEAD), 3 * step_bytes, first_cache=True)
            first, second, last = (self._moved(here, step * third, step) for step in range(3))
            loop.carried = self._step(self._factored_steps(loop.carried, first, second), last, self._inputs(last))
        own_products = [own for end in self._ends(at) for own in [end.cast(dtype).load(1)] * self.layout.tile.vectors]
        return [(total - own).cast(FLOAT32) for total, own in zip(loop.carried, own_products, strict=True)]

    def _factored_steps(self, sums: Sums, first: Operands, second: Operands) -> Sums:
        accumulate = add_product if sums[0].dtype == FLOAT32 else self.layout.dot.accumulate
        weights, totals = list(zip(self._weights(first), self._weights(second), strict=True)), iter(sums)
        inputs = zip(self._inputs(first), self._inputs(second), strict=True)
        return [accumulate(next(totals), x0 + w1, x1 + w0) for x0, x1 in inputs for w0, w1 in weights]

    def _inputs(self, at: Operands) -> Iterable[Value]:
        if at.input.dtype == FLOAT32:
            return map(broadcast, self._pixel_inputs(at))
        return self._single_inputs(at, self.layout.group)


class ExactlyFactoredWriter(FactoredWriter):
    """The thirds follow each other in the run, and then come any steps that are left."""

    write = TileWriter.write

    def _over_run(self, sums: Sums, at: Operands) -> Sums:
        product, group = self.layout.product, self.layout.group
        assert isinstance(product, ExactlyFactored)
        steps = product.third // group
        with self.code.loop(0, steps, carry=sums) as loop:
            here = self._moved(at, loop.index * group, loop.index)
            first, second, last = (self._moved(here, part * product.third, part * steps) for part in range(3))
            loop.carried = self._step(self._factored_steps(loop.carried, first, second), last, self._inputs(last))
        return self._whole_steps(loop.carried, at, range(3 * steps, self.layout.steps), 1)


def _is_nan(x: Value) -> Value:
    return x.apply("not_equal", x)


def _has_numbers(values: list[Value]) -> Value:
    return (~functools.reduce(operator.and_, map(_is_nan, values))).anywhere()
