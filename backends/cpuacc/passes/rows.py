"""A primitive as rows that can be computed one strip at a time, and the bytes that each row touches."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple

from delegate.fields import dataclass
from delegate.lowering import Map, Primitive, Reduce, Storage, View, loads, map_views
from delegate.sizes import example, is_open

from ..kernels.depthwise import Depthwise
from ..kernels.product import Product
from .winograd import Winograd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MovingStorage(Storage):
    """The part of `whole` that one strip touches. Its address moves by `strides` from strip to strip."""

    whole: Storage
    strides: tuple[int, ...]
    """Bytes for each position along the axes that are cut."""


def first_strip(view: View, sizes: dict[int, int]) -> View:
    """The view, cut to a size along some axes."""
    strip, strides = view, tuple(view.strides[axis] * view.dtype.itemsize for axis in sizes)
    for axis, size in sizes.items():
        strip = strip.slice(axis, 0, size)
    if not any(strides):
        return strip
    spare = view.storage.nbytes - _ends(view)[1]  # a kernel may read this far past its last element
    nbytes = _ends(strip)[1] + (0 if is_open(spare) else max(spare, 0))
    return strip._replace(storage=MovingStorage(nbytes, whole=view.storage, strides=strides))


def _ends(view: View) -> tuple[int, int]:
    """The first byte that a view touches, and the one past the last."""
    axes = list(zip(view.shape, view.strides, strict=True))
    low = view.offset + sum((extent - 1) * stride for extent, stride in axes if example(stride) < 0)
    high = view.offset + sum((extent - 1) * stride for extent, stride in axes if example(stride) >= 0)
    return low * view.dtype.itemsize, (high + 1) * view.dtype.itemsize


class Reach(NamedTuple):
    """Row n touches the bytes from `low` to `high`, moved by n times the stride."""

    storage: Storage
    low: int
    high: int
    stride: int

    @property
    def overlap(self) -> float:
        """The share of the storage that a row has in common with the next."""
        return max(example(self.high - self.low - self.stride), 0) / example(self.storage.nbytes)


class Rows:
    """The rows are the first axis of the output that has several."""

    def __init__(self, primitive: Primitive) -> None:
        self.primitive, self._axis = primitive, _row_axis(primitive)
        self.count = primitive.output.shape[self._axis]
        self.multiple = primitive.period(0) if isinstance(primitive, Winograd) else 1
        """What the height of a strip should be a multiple of."""
        self.written = self._reach(primitive.output)
        reads = [self._reach(load.view, bool(load.args)) for load in loads(*primitive.expressions)]
        if isinstance(primitive, Depthwise | Winograd):
            reads.append(self._reach(_seen_by_row(primitive)))
        elif isinstance(primitive, Product):
            reads.append(self._reach(primitive.input))
        self.reads = [reach for reach in reads if reach.storage.data is None]

    @staticmethod
    def exist_in(primitive: Primitive) -> bool:
        """Whether the primitive can be cut into strips of rows."""
        output, axis = primitive.output, _row_axis(primitive)
        if not output.rank or not all(example(view.storage.nbytes) for view in (output, *primitive.reads)):
            return False
        if example(output.strides[axis]) < 0 or any(view.storage is output.storage for view in primitive.reads):
            return False
        if isinstance(primitive, Product):
            shares_weights = primitive.weights.is_constant and not primitive.weights.strides[axis]
            return axis < output.rank - 1 and shares_weights and primitive.scales is None
        return axis == 1 if isinstance(primitive, Depthwise | Winograd) else type(primitive) in (Map, Reduce)

    def strip(self, height: int) -> Primitive:
        """The primitive for the first `height` rows. The same kernel serves later strips, with its views moved on."""
        primitive, axis = self.primitive, self._axis
        cut = functools.cache(lambda view: first_strip(view, {axis: height}))
        if isinstance(primitive, Depthwise):
            return primitive.replace(output=cut(primitive.output), value=map_views(primitive.value, cut), is_strip=True)
        if isinstance(primitive, Winograd):
            (rows, columns), image = primitive.windows, primitive.input
            return primitive.replace(
                output=cut(primitive.output),
                value=map_views(primitive.value, cut),
                input=first_strip(image, {axis: height + rows.span - 1}),
                windows=(dataclasses.replace(rows, outputs=height), columns),
            )
        strip = primitive.map_views(cut)
        return strip.replace(streamed=False) if isinstance(strip, Product) else strip

    def _reach(self, view: View, is_gathered: bool = False) -> Reach:
        stride = view.strides[self._axis] * view.dtype.itemsize
        if is_gathered or example(stride) < 0:
            return Reach(view.storage, 0, view.storage.nbytes, 0)
        return Reach(view.storage, *_ends(view.slice(self._axis, 0, 1)), stride)


def weight_bytes(primitives: Iterable[Primitive]) -> int:
    """The bytes of the constant operands, which each strip reads again."""
    return sum(view.storage.nbytes for primitive in primitives for view in primitive.operands if view.is_constant)


def _row_axis(primitive: Primitive) -> int:
    return next((axis for axis, extent in enumerate(primitive.output.shape) if example(extent) > 1), 0)


def _seen_by_row(conv: Depthwise | Winograd) -> View:
    """The input as [1, output rows, rows of the window, columns, channels]. Padding lies outside the image."""
    image, window = conv.input, conv.windows[0]
    pitch = image.strides[1]
    shape, strides = (1, window.outputs, window.size), (0, pitch * window.stride, pitch * window.dilation)
    return image.restride((*shape, *image.shape[2:]), (*strides, *image.strides[2:]), -window.before * pitch)
