"""Strided views of storage. Reshaping, transposing, slicing and broadcasting them moves no data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..bit_packing import NARROW_INTEGERS
from ..graph import Array, DType, Shape
from ..sizes import assume, example, for_the_general_case, is_open, nonzero, times_in


@dataclass(frozen=True, eq=False, repr=False)
class Storage:
    """A block of memory. It compares by identity. Only constants have `data`, their bytes."""

    nbytes: int
    data: Array | None = None

    def __repr__(self) -> str:
        return f"{'storage' if self.data is None else 'constant'}@{id(self) & 0xFFFFFF:x}"


def element_type(dtype: DTypeLike) -> DType:
    """Primitives know bool, the integers, float32 and float64. Other types are carried as their bits."""
    dtype = np.dtype(dtype)
    return dtype if dtype.kind in "biu" or dtype in (np.float32, np.float64) else np.dtype(f"u{dtype.itemsize}")


def dense_strides(shape: Shape) -> Shape:
    """The strides, in elements, of a row-major array of this shape."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class View(NamedTuple):
    """A strided view: element [i, j, ...] is at offset + i * strides[0] + j * strides[1] + ..., in elements.

    Strides may be 0 or negative, and mean nothing along an axis of extent 1.
    """

    storage: Storage
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def empty(shape: Sequence[int], dtype: DTypeLike) -> View:
        """A dense view of new storage."""
        shape, dtype = tuple(shape), element_type(dtype)
        return View(Storage(math.prod(shape) * dtype.itemsize), dtype, shape, dense_strides(shape))

    @staticmethod
    def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> View:
        """A view of a new buffer that holds these values."""
        array = np.asarray(values, dtype, order="C")
        if array.dtype.name in NARROW_INTEGERS:
            array = array.astype(np.int8)
        storage = Storage(array.nbytes, array.reshape(-1).view(np.uint8))
        return View(storage, element_type(array.dtype), array.shape, dense_strides(array.shape))

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether the storage is a constant."""
        return self.storage.data is not None

    @property
    @for_the_general_case
    def is_dense(self) -> bool:
        """Whether the elements follow each other in row-major order."""
        expected = dense_strides(self.shape)
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, expected, strict=True))

    def array(self, memory: Array | None = None) -> Array:
        """The view as a NumPy array over `memory`, the storage's bytes; by default, those of the constant."""
        width = self.dtype.itemsize
        strides = [stride * width for stride in self.strides]
        memory = self.storage.data if memory is None else memory
        return np.ndarray(self.shape, self.dtype, memory, self.offset * width if self.size else 0, strides)

    @for_the_general_case
    def without_repeats(self) -> View:
        """The view with an extent of 1 along each axis on which it is broadcast."""
        return self.restride([n if step else 1 for n, step in zip(self.shape, self.strides, strict=True)], self.strides)

    def restride(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        """A view of the same storage with any shape and strides, starting `shift` elements further on."""
        return View(self.storage, self.dtype, tuple(shape), tuple(strides), self.offset + shift)

    def transpose(self, order: Sequence[int]) -> View:
        """The same elements, with axis n taken from the axis `order[n]`."""
        return self.restride([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def move_axis(self, source: int, destination: int) -> View:
        """The same elements, with one axis in another position."""
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self.transpose(order)

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> View:
        """`count` elements along the axis, from `start` on and `step` apart."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self.restride(shape, strides, start * self.strides[axis])

    def take(self, axis: int, index: int) -> View:
        """The slice at one index along an axis, without that axis."""
        shape, strides = list(self.shape), list(self.strides)
        del shape[axis]
        return self.restride(shape, strides[:axis] + strides[axis:][1:], index * strides[axis])

    def insert_axis(self, axis: int, extent: int = 1, stride: int = 0) -> View:
        """Insert an axis at position `axis` of the result. By default the view is broadcast along it."""
        axis %= self.rank + 1
        return self.restride(
            (*self.shape[:axis], extent, *self.shape[axis:]), (*self.strides[:axis], stride, *self.strides[axis:])
        )

    def split_axis(self, axis: int, *extents: int) -> View:
        """Split one axis into several, which never needs a copy."""
        axis %= self.rank
        strides = [stride * self.strides[axis] for stride in dense_strides(extents)]
        return self.restride(
            (*self.shape[:axis], *extents, *self.shape[axis + 1 :]),
            (*self.strides[:axis], *strides, *self.strides[axis + 1 :]),
        )

    @for_the_general_case
    def broadcast_to(self, shape: Shape) -> View:
        """The elements repeated to fill the shape, as in NumPy, by strides of 0."""
        if len(shape) == self.rank and shape == self.shape:
            return self
        added = len(shape) - self.rank
        assert added >= 0, (self, shape)
        assert all(old in (1, new) for old, new in zip(self.shape, shape[added:], strict=True)), (self, shape)
        strides = (0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return self.restride(shape, (*[0] * added, *strides))

    @for_the_general_case
    def reshape(self, shape: Sequence[int]) -> View | None:
        """The same elements in row-major order, or None if strides cannot express that."""
        shape = tuple(shape)
        assert math.prod(shape) == self.size, (self, shape)
        if not self.size or (is_open(self.size) and self.is_dense):
            return self.restride(shape, dense_strides(shape))
        (merged,) = coalesce([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides, left, stride = [], 1, 1
        for extent in reversed(shape):
            if left == 1 and extent != 1:
                left, stride = runs.pop()
            fewer = times_in(left, extent)
            if fewer * extent != left:
                return None
            strides.append(stride)
            left, stride = fewer, stride * extent
        return self.restride(shape, strides[::-1])

    def reinterpret(self, dtype: DTypeLike) -> View:
        """View the same bits as another type. A narrower one adds a last axis, and a wider one removes a dense one."""
        dtype = element_type(dtype)
        old, new = self.dtype.itemsize, dtype.itemsize
        if new > old:
            ratio = new // old
            assert self.is_dense, self
            assert self.shape[-1] == ratio, self
            assert self.offset % ratio == 0, self
            return View(self.storage, dtype, self.shape[:-1], dense_strides(self.shape[:-1]), self.offset // ratio)
        ratio = old // new
        view = View(self.storage, dtype, self.shape, tuple(step * ratio for step in self.strides), self.offset * ratio)
        return view.insert_axis(-1, ratio, 1) if ratio > 1 else view


@for_the_general_case
def coalesce(views: Sequence[View]) -> list[View]:
    """Merge the axes of views of one shape, as far as all of them allow. Axes of extent 1 are dropped."""
    shape: list[int] = []
    columns: list[Shape] = []
    for extent, column in zip(views[0].shape, zip(*(view.strides for view in views), strict=True), strict=True):
        if extent == 1:
            continue
        if columns and all(outer == inner * extent for outer, inner in zip(columns[-1], column, strict=True)):
            shape[-1] *= extent
            columns[-1] = column
        else:
            shape.append(extent)
            columns.append(column)
    return [view.restride(shape, [column[index] for column in columns]) for index, view in enumerate(views)]


@for_the_general_case
def rebase(wanted: View, old: View, new: View) -> View | None:
    """`wanted` picks elements of `old`; return the view that picks those at the same positions of `new`.

    `old` and `new` have the same shape, and `old` covers its storage once. Returns None if strides cannot express the
    result, as when one step along an axis of `wanted` carries from one axis of `old` into the next.
    """
    if wanted == old:
        return new
    order = sorted(range(old.rank), key=lambda axis: -example(old.strides[axis]))
    old, new = coalesce([old.transpose(order), new.transpose(order)])
    if old.offset or not old.is_dense or wanted.dtype != old.dtype:
        return None

    def digits(distance: int) -> list[int]:
        sign, found = -1 if example(distance) < 0 else 1, []
        for step in old.strides:
            found.append(sign * times_in(sign * distance, step))
            distance -= found[-1] * step
        return found

    def moved(position: list[int]) -> int:
        return sum(index * stride for index, stride in zip(position, new.strides, strict=True))

    start, margins = digits(wanted.offset), list[int]()
    steps = [digits(stride if extent != 1 else 0) for extent, stride in zip(wanted.shape, wanted.strides, strict=True)]
    for axis, extent in enumerate(old.shape):
        travels = [(step[axis], count - 1) for step, count in zip(steps, wanted.shape, strict=True)]
        lowest = start[axis] + sum(step * count for step, count in travels if step < 0)
        highest = start[axis] + sum(step * count for step, count in travels if step >= 0)
        if example(lowest) < 0 or example(highest) >= example(extent):
            return None
        margins += lowest, extent - 1 - highest
    assume(all(margin * nonzero(wanted.size) >= 0 for margin in margins if is_open(margin)))
    return new.restride(wanted.shape, [moved(step) for step in steps], moved(start))
