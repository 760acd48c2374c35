"""What the kernels of attention need."""

from __future__ import annotations

import functools
from typing import NamedTuple

from delegate.lowering import Attention, View

from ...codegen.vector import Code, Index, Pointer, Value, maximum, minimum
from ..evaluator import Formula
from ..loop_nest import Axis, Cursor, axes_of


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

        def bounds(view: View) -> list[Value]:
            stride = view.strides[-1]
            origin = cursor[view].moved(first_row * stride)
            return [origin.moved(row * stride).load() for row in range(count if stride else 1)]

        start, stop = bounds(self.attention.start), bounds(self.attention.stop)
        return functools.reduce(minimum, start).index(), functools.reduce(maximum, stop).index()
