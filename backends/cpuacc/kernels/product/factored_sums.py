"""The sums of one register tile, by the method of `factoring.py`."""

from __future__ import annotations

import functools
import operator

from ...codegen.instructions import add_product, broadcast
from ...codegen.vector import FLOAT32, Pointer, Value, select
from ..loop_nest import Cursor
from .results import finish, table_at
from .sums import Operands, Sums, TileWriter


class FactoredWriter(TileWriter):
    """A tap is one place in the thirds, and its three steps are the thirds."""

    def write(self, cursor: Cursor, ahead: Pointer | None) -> None:
        code, layout, width, vectors = self.code, self.layout, self.layout.width, self.layout.tile.vectors
        at = Operands(cursor[layout.input], cursor[layout.constants.packed], ahead)
        ends = [row.moved(layout.depth) for row in self._pixel_inputs(at)]
        is_plain = [(own := end.load()).apply("not_equal", own) for end in ends]
        places = [code.scratch(FLOAT32, width) for _ in range(len(ends) * vectors)]

        def table(row: int) -> list[Value]:
            return [table_at(layout, cursor, vector, row).load(width) for vector in range(vectors)] * len(ends)

        with code.when(~functools.reduce(operator.and_, is_plain)):
            for position, total in enumerate(self._factored_sums(table(1), at)):
                places[position].store(total - ends[position // vectors].load(1))
        with code.when(functools.reduce(operator.or_, is_plain)):
            zeros = [code.constant(0, FLOAT32, width)] * len(places)
            for position, total in enumerate(self._plain_sums(zeros, at)):
                places[position].store(select(is_plain[position // vectors], total, places[position].load(width)))
        row_scales = [scale for end in ends for scale in [end.moved(1).load(1).spread(width)] * vectors]
        sums = [
            (place.load(width) * column_scale).intrinsic("fmuladd", row_scale, bias)
            for place, column_scale, row_scale, bias in zip(places, table(2), row_scales, table(0), strict=True)
        ]
        finish(layout, sums, cursor, lambda _: [])

    def _plain_sums(self, sums: Sums, at: Operands) -> Sums:
        code, third = self.code, self.layout.depth // 3
        with code.loop(0, third, carry=sums) as taps:
            here = self._moved(at, taps.index, taps.index * 3)
            with code.loop(0, 3, carry=taps.carried) as steps:
                steps.carried = self._plain_step(steps.carried, self._moved(here, steps.index * third, steps.index))
            taps.carried = steps.carried
        return taps.carried

    def _factored_sums(self, sums: Sums, at: Operands) -> Sums:
        third = self.layout.depth // 3
        with self.code.loop(0, third, carry=sums) as taps:
            here = self._moved(at, taps.index, taps.index * 3)
            first, second, last = (self._moved(here, step * third, step) for step in range(3))
            taps.carried = self._plain_step(self._factored_steps(taps.carried, first, second), last)
        return taps.carried

    def _plain_step(self, sums: Sums, at: Operands) -> Sums:
        return self._step(sums, at, map(broadcast, self._pixel_inputs(at)))

    def _factored_steps(self, sums: Sums, first: Operands, second: Operands) -> Sums:
        weights, totals, results = list(zip(self._weights(first), self._weights(second), strict=True)), iter(sums), []
        for places in zip(self._pixel_inputs(first), self._pixel_inputs(second), strict=True):
            x0, x1 = map(broadcast, places)
            results += [add_product(next(totals), x0 + w1, x1 + w0) for w0, w1 in weights]
        return results
