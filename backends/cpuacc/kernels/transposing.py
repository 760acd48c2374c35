"""A Map that reads along another axis than it writes. Squares are transposed in registers, in place of gathers."""

from __future__ import annotations

import math
from dataclasses import dataclass

from delegate.lowering import Load, View

from ..codegen.memory import MAX_SHUFFLED_STRIDE
from ..codegen.vector import BOOL, Code, Value
from .evaluator import Evaluator, Formula
from .loop_nest import Axis, Tasks, Tiling, Work, move, start


@dataclass(frozen=True)
class Crossing:
    """The output is dense along `columns`, and the `loads` are dense along `rows`."""

    columns: Axis
    rows: Axis
    loads: list[Load]
    side: int


def find_crossing(axes: list[Axis], value: Formula, output: View, lanes: int) -> Crossing | None:
    columns = next((axis for axis in axes if axis.stride(output) == 1), None)
    if columns is None:
        return None
    plain = [expr for expr in value.order if isinstance(expr, Load) and not expr.args and expr.dtype != BOOL]
    scattered = [load for load in plain if abs(columns.stride(load.view)) > MAX_SHUFFLED_STRIDE]
    for rows in axes:
        loads = [load for load in scattered if rows.stride(load.view) == 1]
        side = min(1 << min(rows.extent, columns.extent).bit_length() - 1, lanes)
        if loads and side >= 4:
            return Crossing(columns, rows, loads, side)
    return None


def write_transposing(code: Code, axes: list[Axis], value: Formula, output: View, crossing: Crossing) -> Work:
    side = crossing.side
    rows, columns = Tiling(crossing.rows, side), Tiling(crossing.columns, side)
    outer = [axis for axis in axes if axis is not rows.axis and axis is not columns.axis]
    cycles = side * (value.instructions / 2 + 4 * len(crossing.loads))
    tasks = Tasks.sized([*(axis.extent for axis in outer), rows.count, columns.count], cycles)
    squares = {load: code.scratch(load.dtype, side * side) for load in crossing.loads}

    origin = start(code, [output, *value.views])
    with tasks.each(code) as (*outer_ranges, row_range, column_range):
        for axis, (index, _) in zip(outer, outer_ranges, strict=True):
            origin = move(origin, axis, index)
        with code.loop(*row_range) as row, code.loop(*column_range) as column:
            corner = move(origin, rows.axis, rows.first(code, row.index))
            corner = move(corner, columns.axis, columns.first(code, column.index))
            for load, square in squares.items():
                step = code.parameter(columns.axis.stride(load.view))
                vectors = [corner[load.view].moved(step * index).load(side) for index in range(side)]
                for index, vector in enumerate(_transposed(vectors)):
                    square.moved(index * side).store(vector)
            with code.loop(0, side) as line:
                evaluator = Evaluator(code, [move(corner, rows.axis, line.index)], columns.axis, side)
                evaluator.known.update({load: at.moved(line.index * side).load(side) for load, at in squares.items()})
                evaluator.store(output, evaluator.run(value))
    return Work(len(tasks), cycles * math.prod(tasks.counts))


def _transposed(vectors: list[Value]) -> list[Value]:
    """Interleaving the first half of the vectors with the second, log2(side) times over, transposes a square."""
    side = len(vectors)
    picks = [lane // 2 + lane % 2 * side for lane in range(2 * side)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
        vectors = [a.shuffle(half, b) for a, b in pairs for half in (picks[:side], picks[side:])]
    return vectors
