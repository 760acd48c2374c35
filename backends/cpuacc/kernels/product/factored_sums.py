"""The sums of one register tile, by the method of `factoring.py`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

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
            for position, total in enumerate(self._over_thirds(table(1), at, self._factored_steps)):
                places[position].store(total - ends[position // vectors].load(1))
        with code.when(functools.reduce(operator.or_, is_plain)):
            zeros = [code.constant(0, FLOAT32, width)] * len(places)
            for position, total in enumerate(self._over_thirds(zeros, at, self._plain_steps)):
                places[position].store(select(is_plain[position // vectors], total, places[position].load(width)))
        row_scales = [scale for end in ends for scale in [end.moved(1).load(1).spread(width)] * vectors]
        sums = [
            (place.load(width) * column_scale).intrinsic("fmuladd", row_scale, bias)
            for place, column_scale, row_scale, bias in zip(places, table(2), row_scales, table(0), strict=True)
        ]
        finish(layout, sums, cursor, lambda _: [])

    def _over_thirds(self, sums: Sums, at: Operands, add: Callable[[Sums, list[Operands]], Sums]) -> Sums:
        third = self.layout.depth // 3
        with self.code.loop(0, third, carry=sums) as loop:
            here = self._moved(at, loop.index, loop.index * 3)
            loop.carried = add(loop.carried, [self._moved(here, step * third, step) for step in range(3)])
        return loop.carried

    def _plain_steps(self, sums: Sums, steps: list[Operands]) -> Sums:
        for at in steps:
            sums = self._step(sums, at, (broadcast(x) for x in self._pixel_inputs(at)))
        return sums

    def _factored_steps(self, sums: Sums, steps: list[Operands]) -> Sums:
        first, second, last = steps
        weights, totals, results = list(zip(self._weights(first), self._weights(second), strict=True)), iter(sums), []
        for places in zip(self._pixel_inputs(first), self._pixel_inputs(second), strict=True):
            x0, x1 = map(broadcast, places)
            results += [add_product(next(totals), x0 + w1, x1 + w0) for w0, w1 in weights]
        return self._plain_steps(results, [last])
