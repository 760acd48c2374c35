"""Helpers that the attention kernels share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from delegate.lowering import Attention, View

from ...codegen import memory
from ...codegen.vector import FLOAT32, Code, Index, Pointer, Value, lesser, maximum, minimum
from ..evaluator import Formula
from ..loop_nest import Axis, Cursor, axes_of
from ..reduce import fold
from ..transposing import transposed

BLOCK = 96
"""How many keys go through the softmax at once, on a recent Zen. In `rounded.py` their weights share a scale."""
_SQUARE = 4  # the side of the squares of floats that are transposed in registers


class Matrix(NamedTuple):
    origin: Pointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, view: View, cursor: Cursor) -> Matrix:
        """The last two axes of a view."""
        return cls(cursor[view], view.shape[-2:], view.strides[-2:])

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.origin, self.shape[::-1], self.strides[::-1])

    def at(self, row: Index, column: Index) -> Pointer:
        return self.origin.moved(row * self.strides[0]).moved(column * self.strides[1])

    def starting_at(self, row: Index, column: Index) -> Matrix:
        return self._replace(origin=self.at(row, column))


class RowsInLanes:
    """Scratch memory for some rows of floats. It has a vector for each column, and each lane is one row."""

    def __init__(self, code: Code, rows: int, columns: int, lanes: int) -> None:
        self.code, self.rows, self.columns, self.lanes = code, rows, columns, lanes
        self._matrix = Matrix(code.scratch(FLOAT32, columns * lanes), (rows, columns), (1, lanes))

    def __getitem__(self, column: Index) -> Pointer:
        return self._matrix.at(0, column)

    def clear(self) -> None:
        with self.code.loop(0, self.columns) as column:
            self[column.index].store(self.code.constant(0, FLOAT32, self.lanes))

    def read(self, source: Matrix, ahead: int = 0) -> None:
        """Load a matrix's first rows, with zeros in any spare lanes. Prefetch the rows `ahead` further on."""
        if self.rows < self.lanes:
            self.clear()
        _copy(source._replace(shape=self._matrix.shape), self._matrix, ahead)

    def write(self, target: Matrix) -> None:
        _copy(self._matrix, target._replace(shape=self._matrix.shape))


def _copy(source: Matrix, target: Matrix, ahead: int = 0) -> None:
    """Copy with vectors along the target's dense axis. The last step on each axis overlaps, to stay in bounds."""
    distance = ahead * source.strides[0]
    if target.strides[0] == 1:
        source, target = source.transposed, target.transposed
    code, (rows, columns) = source.origin.code, target.shape
    lanes = min(1 << columns.bit_length() - 1, code.target.lanes)
    is_crossed = source.strides[0] == 1 and source.strides[1] != 1 and min(rows, lanes) >= _SQUARE
    band = _SQUARE if is_crossed else 1
    with code.loop(0, columns, lanes) as across, code.loop(0, rows, band) as down:
        row = lesser(down.index, rows - band) if rows % band else down.index
        column = lesser(across.index, columns - lanes) if columns % lanes else across.index
        first, corner = source.at(row, column), target.starting_at(row, column)
        if ahead and is_crossed:  # the bands that share a line each fetch a share of the lanes
            here = source.starting_at(row & -lanes, column + (row & lanes - 1))
            for lane in range(band):
                memory.prefetch(here.at(0, lane).moved(distance), first_cache=True)
        elif ahead:
            memory.prefetch(first.moved(distance), first_cache=True)
        if is_crossed:
            vectors = transposed(first, source.strides[1], band, lanes)
        else:
            vectors = [memory.load_strided(first, source.strides[1], lanes, lanes)]
        for offset, vector in enumerate(vectors):
            memory.store_strided(corner.at(offset, 0), target.strides[1], vector, lanes)


class AttentionWriter:
    def __init__(self, code: Code, attention: Attention) -> None:
        self.code, self.attention = code, attention
        self.rows, self.depth = attention.queries.shape[-2], int(attention.queries.shape[-1])
        self.length, self.width = attention.values.shape[-2], int(attention.values.shape[-1])
        self.score = Formula(attention.guarded_score, code.target)
        self.views = [attention.output, *attention.operands, *self.score.views]
        self.batch_axes = axes_of(self.views, range(attention.queries.rank - 2))
        self.row_axis = Axis(self.rows, {view: view.strides[-2] for view in self.score.views if view.shape})
        self.key_axis = Axis(self.length, {view: view.strides[-1] for view in self.score.views if view.shape})

    def visible_range(self, cursor: Cursor, first_row: Index, count: int) -> tuple[Value, Value]:
        """The first key and the end of the keys that some of these rows can see."""

        def bound(view: View, combine: Callable[[Value, Value], Value]) -> Value:
            stride = view.strides[-1]
            origin, lanes = cursor[view].moved(first_row * stride), 1 << count.bit_length() - 1 if stride else 1
            rows = dict.fromkeys([0, count - lanes])
            vectors = (memory.load_strided(origin.moved(row * stride), stride, lanes, lanes) for row in rows)
            return fold([functools.reduce(combine, vectors)], combine).index()

        return bound(self.attention.start, minimum), bound(self.attention.stop, maximum)
