"""A Map that reads along another axis than it writes. Squares are transposed in registers, in place of gathers."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from delegate.lowering import Load, View
from delegate.sizes import example, is_open

from ..codegen.memory import LINE_BYTES, MAX_SHUFFLED_STRIDE
from ..codegen.vector import BOOL, Code, Index, Pointer, Value, join
from .evaluator import Evaluator, Formula
from .loop_nest import Axis, Cursor, Tasks, Tiling, Work, move, start

SEGMENT_BYTES = 16  # the cheap shuffles of x86 stay within these
_UNROLLED_INSTRUCTIONS = 6
_ALIASING_BYTES = 2048
_RUN_COLUMNS, _RUN_ROWS = 256, 64
_SHORTEST_SIDE = 4


@dataclass(frozen=True)
class Crossing:
    """The output is dense along `columns`, and the `loads` are dense along `rows`."""

    columns: Tiling
    rows: Tiling
    loads: list[Load]
    in_runs: bool
    """For rows of the output that compete for a few sets of the cache, and would evict each other's lines."""


def find_crossing(code: Code, axes: list[Axis], value: Formula, output: View) -> Crossing | None:
    columns = next((axis for axis in axes if axis.stride(output) == 1), None)
    if columns is None:
        return None
    plain = [expr for expr in value.order if isinstance(expr, Load) and not expr.args and expr.dtype != BOOL]
    scattered = [load for load in plain if abs(example(columns.stride(load.view))) > MAX_SHUFFLED_STRIDE]
    for rows in axes:
        loads = [load for load in scattered if rows.stride(load.view) == 1]
        if loads and min(example(rows.extent), example(columns.extent)) >= _SHORTEST_SIDE:
            width = max(load.dtype.itemsize for load in loads)
            across = _tiling(code, columns, max(code.target.vector_bytes // width, 16))
            in_runs = _aliases(rows, output) and not any(_aliases(columns, load.view) for load in loads)
            least = max(SEGMENT_BYTES // width, _SHORTEST_SIDE)
            down = _tiling(code, rows, max(least if in_runs else LINE_BYTES // width, _SHORTEST_SIDE))
            if not is_open(rows.extent) and down.size > least and down.count * down.size > 1.25 * rows.extent:
                down = Tiling(rows, least)  # the last tile would repeat much of the work
            return Crossing(across, down, loads, in_runs) if min(across.size, down.size) >= _SHORTEST_SIDE else None
    return None


def write_transposing(code: Code, axes: list[Axis], value: Formula, output: View, crossing: Crossing) -> Work:
    """A tile reads whole lines. It is taken in bands of as many rows as a segment of a register has elements."""
    width = max(load.dtype.itemsize for load in crossing.loads)
    columns, rows, in_runs = crossing.columns, crossing.rows, crossing.in_runs
    band = min(SEGMENT_BYTES // width, rows.size, columns.size)
    outer = [axis for axis in axes if axis is not rows.axis and axis is not columns.axis]
    cycles = rows.size * columns.size / code.target.lanes * (value.instructions / 2 + 5 * len(crossing.loads))
    tasks = Tasks.sized([*(axis.extent for axis in outer), rows.count, columns.count], cycles)
    if in_runs:  # a task takes all rows through a run of columns, whose part of the input stays in the cache
        counts = [*(axis.extent for axis in outer), columns.count, rows.count]
        tasks = Tasks(counts, [*[1] * len(outer), _RUN_COLUMNS // columns.size, _RUN_ROWS // rows.size])

    def write_row(corner: Cursor, row: Index, known: dict[Load, Value]) -> None:
        evaluator = Evaluator(code, [move(corner, rows.axis, row)], columns.axis, columns.size)
        evaluator.known.update(known.items())
        evaluator.store(output, evaluator.run(value))

    def write_band(corner: Cursor) -> None:
        vectors = {
            load: transposed(corner[load.view], code.parameter(columns.axis.stride(load.view)), band, columns.size)
            for load in crossing.loads
        }
        if value.instructions <= _UNROLLED_INSTRUCTIONS:
            for row in range(band):
                write_row(corner, row, {load: own[row] for load, own in vectors.items()})
            return
        places = {load: code.scratch(load.dtype, band * columns.size) for load in vectors}
        for load, place in places.items():
            place.store(join(vectors[load]))
        with code.loop(0, band) as loop:
            known = {load: at.moved(loop.index * columns.size).load(columns.size) for load, at in places.items()}
            write_row(corner, loop.index, known)

    origin = start(code, [output, *value.views])
    with tasks.each(code) as (*outer_ranges, row_range, column_range):
        if in_runs:
            row_range, column_range = column_range, row_range
        for axis, (index, _) in zip(outer, outer_ranges, strict=True):
            origin = move(origin, axis, index)
        with code.loop(*row_range) as row, code.loop(*column_range) as column:
            corner = move(origin, rows.axis, rows.first(code, row.index))
            corner = move(corner, columns.axis, columns.first(code, column.index))
            with code.loop(0, rows.size, band) as part:
                write_band(move(corner, rows.axis, part.index))
    return Work(tasks.count, cycles * example(math.prod(tasks.counts)))


def _aliases(axis: Axis, view: View) -> bool:
    return example(axis.stride(view)) * view.dtype.itemsize % _ALIASING_BYTES == 0


def _tiling(code: Code, axis: Axis, most: int) -> Tiling:
    return Tiling(axis, 1 << code.tiles.length(axis.extent, most).bit_length() - 1)


def transposed(first: Pointer, step: Index, side: int, lanes: int) -> list[Value]:
    """`side` vectors, whose lanes are `step` apart in memory.

    Squares of that side lie next to each other in the vectors as they are loaded. Interleaving the first half of the
    vectors with the second, log2(side) times over, transposes each square.
    """
    pointers = list(itertools.accumulate(range(1, lanes), lambda pointer, _: pointer.moved(step), initial=first))
    vectors = [join([pointer.load(side) for pointer in pointers[row::side]]) for row in range(side)]
    low = [lane // side * side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
        vectors = [a.shuffle([pick + shift for pick in low], b) for a, b in pairs for shift in (0, side // 2)]
    return vectors
