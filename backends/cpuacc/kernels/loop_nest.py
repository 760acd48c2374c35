"""The loops around a kernel: the axes that its views share, and their division into tasks."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from delegate.lowering import View
from delegate.sizes import example, is_open

from ..codegen.vector import Code, Index, Pointer, lesser

TASK_CYCLES = 2000  # long enough to hide the divisions that locate a task, short enough to balance the threads
Cursor = Mapping[View, Pointer]
"""A pointer into each view, at one position of the loops."""


class Axis(NamedTuple):
    """One loop: its extent, and each view's stride along it."""

    extent: int
    strides: Mapping[View, int]
    """A view that is not listed has stride 0."""

    def stride(self, view: View) -> int:
        """The view's stride along this axis, which is 0 if the extent is 1."""
        return self.strides.get(view, 0) if self.extent != 1 else 0


SINGLE = Axis(1, {})


def axis_at(views: Sequence[View], position: int) -> Axis:
    """The views' axis at this position, with the first view's extent. Views of rank 0, such as tables, do not move."""
    return Axis(views[0].shape[position], {view: view.strides[position] for view in views if view.shape})


def axes_of(views: Sequence[View], positions: Iterable[int]) -> list[Axis]:
    """The views' axes at these positions, with neighbours merged where all views allow, and none of extent 1."""
    axes: list[Axis] = []
    for position in positions:
        axis = axis_at(views, position)
        if axes and all(axes[-1].strides[view] == stride * axis.extent for view, stride in axis.strides.items()):
            axes[-1] = Axis(axes[-1].extent * axis.extent, axis.strides)
        elif axis.extent != 1:
            axes.append(axis)
    return axes


def start(code: Code, views: Iterable[View]) -> Cursor:
    """A cursor at the first element of each view."""
    return {view: code.address(view) for view in dict.fromkeys(views)}


def move(cursor: Cursor, axis: Axis, index: Index, fixed: bool = False) -> Cursor:
    """Advance the cursor along an axis. Strides other than 1 are kernel parameters, or constants if `fixed`."""
    if isinstance(index, int) and not index:
        return cursor
    moved, steps = dict(cursor), dict[int, Index]()
    for view, pointer in cursor.items():
        if stride := axis.stride(view):
            if stride not in steps or not fixed:
                steps[stride] = index * (stride if fixed or stride == 1 else pointer.code.parameter(stride))
            moved[view] = pointer.moved(steps[stride])
    return moved


def spans(extent: int, lanes: int) -> Iterator[tuple[int, int, int]]:
    """The start, the end and the step of a loop over whole vectors, and of one over what is left."""
    whole = extent // lanes * lanes
    return ((first, stop, min(stop - first, lanes)) for first, stop in ((0, whole), (whole, extent)) if first < stop)


@dataclass(frozen=True)
class Tasks:
    """Divides nested loops of `counts` iterations into tasks of `grains` iterations each."""

    counts: Sequence[int]
    grains: Sequence[int]

    @classmethod
    def sized(cls, counts: Sequence[int], cycles: float, inner: int = 2) -> Tasks:
        """Tasks of about TASK_CYCLES, given the cycles per iteration. Only the last `inner` loops run within a task."""
        grains = [1] * len(counts)
        for position in range(len(counts) - 1, max(len(counts) - 1 - inner, -1), -1):
            count = max(example(counts[position]), 1)
            pieces = max(min(int(count * cycles // TASK_CYCLES), count), 1)
            grains[position] = -(-count // pieces)
            if is_open(counts[position]) and pieces == 1:
                grains[position] = max(int(TASK_CYCLES // max(cycles, 1)), count)
            cycles *= -(-count // pieces)
            cycles *= grains[position]
        return cls(counts, grains)

    @property
    def pieces(self) -> list[int]:
        """The number of parts into which each loop is divided."""
        return [-(-count // grain) for count, grain in zip(self.counts, self.grains, strict=True)]

    @property
    def count(self) -> int:
        """The total number of tasks."""
        return math.prod(self.pieces)

    @contextlib.contextmanager
    def each(self, code: Code) -> Iterator[list[tuple[Index, Index]]]:
        """Loop over this call's share of the tasks, yielding the (start, stop) of each loop."""
        varying = [position for position, count in enumerate(self.counts) if is_open(count) or count > 1]
        ranges: list[tuple[Index, Index]] = [(0, 1)] * len(self.counts)
        if not varying:
            yield ranges
            return
        with code.loop(code.begin, code.end) as task:
            rest = code.as_index(task.index).cast("u4")
            for position in reversed(varying):
                piece = rest
                if position != varying[0]:
                    pieces = code.parameter(self.pieces[position]).cast("u4")
                    piece, rest = rest.apply("remainder", pieces), rest.apply("divide", pieces)
                grain = code.parameter(self.grains[position])
                first = piece.cast("i8") * grain
                ranges[position] = first, lesser(first + grain, code.parameter(self.counts[position]))
            yield ranges


@dataclass(frozen=True)
class Tiling:
    """An axis in tiles of `size`. The last tile is shifted back to end with the axis, so no remainder loop is needed.

    It then overlaps the previous tile, and stores the same values there again.
    """

    axis: Axis
    size: int

    @property
    def count(self) -> int:
        """The number of tiles."""
        return -(-self.axis.extent // self.size)

    def first(self, code: Code, tile: Index) -> Index:
        """The index at which a tile starts."""
        if not is_open(self.count) and self.count == 1:
            return 0
        return lesser(tile * self.size, code.parameter(self.axis.extent - self.size))


class Work(NamedTuple):
    """How much a kernel has to do, which its writer returns."""

    tasks: int
    cycles: float
    """A rough estimate, which decides whether threads are worth it."""
