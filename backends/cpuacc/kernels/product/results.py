"""From the sums of some pixels of a tile to their results."""

from __future__ import annotations

from collections.abc import Callable

from ...codegen.vector import Pointer, Value, join
from ..evaluator import lanes_for
from ..loop_nest import Cursor, axis_at
from .constants import PackedLayout


def table_at(layout: PackedLayout, cursor: Cursor, vector: int, row: int) -> Pointer:
    tables = layout.constants.tables
    return cursor[tables].moved((vector * tables.shape[-2] + row) * layout.width)


def scaling_tables(layout: PackedLayout, cursor: Cursor, vector: int) -> list[Value]:
    rows = range(1, layout.constants.tables.shape[-2])
    return [table_at(layout, cursor, vector, row).load(layout.width) for row in rows]


def finish(layout: PackedLayout, sums: list[Value], cursor: Cursor, tables_of: Callable[[int], list[Value]]) -> None:
    """Run the epilogue on sums that are ordered by pixel. It scales column by column, to keep few tables live."""
    code, epilogue, pixels, vectors = sums[0].code, layout.epilogue, layout.pixels, layout.tile.vectors
    count, lanes = len(sums) // vectors, layout.width // layout.folds
    count, unfolded = (2 * count, 1) if layout.tile.in_pairs else (count, layout.folds)
    columns = [_folded(sums[vector::vectors], unfolded) for vector in range(vectors)]
    for view in epilogue.pixel_terms:
        terms = [cursor[view].moved(pixel * pixels.stride(view)).load(1).spread(lanes) for pixel in range(count)]
        terms = [join(group) for group in _in_folds(terms, layout.folds)]
        columns = [[total + term for total, term in zip(column, terms, strict=True)] for column in columns]
    if epilogue.scaling:
        for vector, column in enumerate(columns):
            columns[vector] = epilogue.scaling.apply_to_all(column, tables_of(vector))
    by_pixel = ([part for register in column for part in register.parts(lanes)] for column in columns)
    results = [join(row) for row in zip(*by_pixel, strict=True)]
    results = [x.padded(lanes_for(layout.blocks.size, code.target)) for x in results[:count]]
    epilogue.finish(code, results, cursor, pixels, axis_at(epilogue.views, -1), layout.blocks.size)


def _folded(column: list[Value], folds: int) -> list[Value]:
    """Add up the lanes of each channel. That leaves room for `folds` pixels in a register."""
    column = [register for group in _in_folds(column, folds) for register in group]
    evens, odds = range(0, 2 * column[0].lanes, 2), range(1, 2 * column[0].lanes, 2)
    for _ in range(folds.bit_length() - 1):
        column = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in zip(column[::2], column[1::2], strict=True)]
    return column


def _in_folds(values: list[Value], folds: int) -> list[list[Value]]:
    filled = values + values[-1:] * (-len(values) % folds)
    return [filled[first : first + folds] for first in range(0, len(filled), folds)]
