"""The Builder with which ops are lowered, and the table of lowerings by op."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..errors import UnsupportedError
from ..graph import Node, Op, Shape, Tensor
from ..sizes import example, for_the_general_case, is_open, limits
from .evaluate import evaluate
from .expr import Accumulator, Constant, Expr, Load, OpenSize, Require, loads, map_views, number, transform, walk
from .primitives import Map, Primitive, Reduce, Reduction, Scan, Scatter, identity
from .view import Storage, View

Lowering = Callable[["Builder", Node[Any]], None]
LoweringT = TypeVar("LoweringT", bound=Lowering)
LOWERINGS: dict[type[Op], Lowering] = {}
_NUMBERS: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
_ONE = View.constant(1, np.int32)
_WIDEST_OPEN_PADDING = 64
_MOST_UNROLLED, _LONGEST_TABLE = 4096, 2**24


def lowers(*op_types: type[Op]) -> Callable[[LoweringT], LoweringT]:
    """Register how to lower these ops. The function gives every output a view, or raises UnsupportedError.

    It is not called if all the outputs are empty. It need not fuse anything: `fusion` does that afterwards.
    """

    def register(lowering: LoweringT) -> LoweringT:
        LOWERINGS.update(dict.fromkeys(op_types, lowering))
        return lowering

    return register


def may_have_elements(*tensors: Tensor | View) -> bool:
    """Whether any of them may be non-empty. A yes records no condition, so backends must handle empty ones."""
    return any(example(tensor.size) or tensor.size for tensor in tensors)


def unrolled(count: int, what: str) -> range:
    """`range(count)` for a loop that is unrolled. Raises UnsupportedError if that would compile too slowly."""
    if count > _MOST_UNROLLED:
        raise UnsupportedError(f"no kernel for {count:,} {what}; the limit is {_MOST_UNROLLED:,}")
    return range(count)


def table_length(count: int) -> int:
    """Check the length of a table that is computed while compiling, since a model's shapes can ask for any size."""
    if count > _LONGEST_TABLE:
        raise UnsupportedError(f"no kernel that needs a table of {count:,} entries; the limit is {_LONGEST_TABLE:,}")
    return count


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> Expr:
    """An expression that loads a constant array. Unlike a Constant, it is data and not part of the code."""
    return number(values, dtype or np.int64) if is_open(values) else Load(View.constant(values, dtype))


def along(values: ArrayLike, axis: int, rank: int, dtype: DTypeLike | None = None) -> Expr:
    """One constant per index of `axis`, in a space of `rank` axes."""
    return constant(np.reshape(values, (-1, *[1] * (rank - 1 - axis % rank))), dtype)


def position(shape: Shape, axis: int) -> Expr:
    """The int32 index along `axis`."""
    count = shape[axis]
    if is_open(count):
        return load_along(View(_Ordinals(4 * count), _ONE.dtype, (count,), (1,)), axis, len(shape)) - 1
    return load_along(_numbers(table_length(count)), axis, len(shape))


class _Ordinals(Storage):
    """The int32 numbers from 1 to an open size. `Builder.emit` computes them before their first use."""


def _numbers(count: int) -> View:
    """The numbers below `count`. They are shared, since `share_repeats` compares constants by identity."""
    storage = _NUMBERS.get(count) or _NUMBERS.setdefault(count, View.constant(np.arange(count, dtype=np.int32)).storage)
    return View(storage, np.dtype(np.int32), (count,), (1,))


def load_along(vector: View, axis: int, rank: int) -> Expr:
    """Load a vector so that it broadcasts along `axis`, in a space of `rank` axes."""
    return Load(vector.split_axis(0, vector.size, *[1] * (rank - 1 - axis % rank)))


def lookup(table: ArrayLike, index: Expr) -> Expr:
    """`table[index]` for a constant table. The index must be in range."""
    return Load(View.constant(table).take(0, 0), index.cast(np.int32))


def element(vector: View, index: Expr) -> Expr:
    """`vector[index]` for an int32 index, which must be in range."""
    return Load(vector.take(0, 0), index * vector.strides[0])


def tabulated(x: Expr, function: Callable[[Expr], Expr]) -> Expr:
    """Replace a function of an 8-bit `x` by a table of its 256 results. Its `Require`s are still checked on `x`."""

    def table(expr: Expr) -> Expr:
        unchecked = transform(expr, lambda part: part.args[1] if isinstance(part, Require) else part)
        return lookup(np.broadcast_to(evaluate(unchecked), 256), x.bitcast(np.uint8))

    results = function(constant(np.arange(256, dtype=np.uint8).view(x.dtype)))
    value = table(results)
    for part in walk(results):
        if isinstance(part, Require):
            value = Require(table(part.args[0]), value, part.message)
    return value


def spread(expr: Expr, shape: Shape) -> Expr:
    """Broadcast every load in the expression to `shape`."""
    return map_views(expr, lambda view: view.broadcast_to(shape))


class Builder:
    """Collects primitives, and tracks each tensor's view. Loads broadcast as in NumPy."""

    def __init__(self) -> None:
        self.primitives: list[Primitive] = []
        self.node_names: tuple[str, ...] = ()
        self._views: dict[Tensor, View] = {}
        self._enclosing: list[list[Primitive]] = []
        self._counted: set[Storage] = set()

    def view(self, tensor: Tensor) -> View:
        """The tensor's view, which may have any strides. A tensor that has none yet gets new storage."""
        if tensor not in self._views:
            data = tensor.data
            self._views[tensor] = View.empty(tensor.shape, tensor.dtype) if data is None else View.constant(data)
        return self._views[tensor]

    def load(self, tensor: Tensor) -> Expr:
        """The expression that reads the tensor."""
        return Load(self.view(tensor))

    def bind(self, tensor: Tensor, view: View) -> None:
        """Make `tensor` an alias of `view`'s elements in row-major order. They are copied only if necessary."""
        self._views[tensor] = self.reshape(view, tensor.shape)

    def define(self, tensor: Tensor, value: Expr) -> None:
        """Compute `tensor` elementwise."""
        self.store(self.view(tensor), value)

    def store(self, output: View, value: Expr) -> None:
        """Emit a Map that writes the value, broadcast to the output's shape."""
        assert value.dtype == output.dtype, (value, output)
        self.emit(Map(output=output, value=spread(value, output.shape)))

    def scatter(self, output: View, offset: Expr, value: Expr, add: bool = False) -> None:
        """Emit a Scatter, with the offset and the value broadcast to the output's shape."""
        shape = output.shape
        self.emit(Scatter(output=output, value=spread(value, shape), offset=spread(offset, shape), add=add))

    def compute(self, shape: Sequence[int], value: Expr) -> View:
        """Store the value in a new buffer of this shape, and return its view."""
        output = View.empty(shape, value.dtype)
        self.store(output, value)
        return output

    def table(self, shape: Shape, value: Expr) -> View:
        """Values that depend only on shapes: a constant, or if a size is open, a buffer that each run computes."""
        is_fixed = not is_open(*shape) and not any(isinstance(part, OpenSize) for part in walk(value))
        if is_fixed and all(load.view.is_constant for load in loads(value)):
            return View.constant(np.broadcast_to(evaluate(value), shape))
        return self.compute(shape, value)

    def dense(self, view: View) -> View:
        """The view itself if it is dense, and otherwise a dense copy."""
        return view if view.is_dense else self.compute(view.shape, Load(view))

    @for_the_general_case
    def channels_last(self, view: View) -> View:
        """The view, copied if its last stride is not 1."""
        if view.shape[-1] == 1:
            return view.restride(view.shape, (*view.strides[:-1], 1))
        return view if view.strides[-1] == 1 else self.compute(view.shape, Load(view))

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        """The elements in another shape. They are copied only if no strides can give that shape."""
        reshaped = view.reshape(shape)
        return self.reshape(self.dense(view), shape) if reshaped is None else reshaped

    @for_the_general_case
    def pad(self, view: View, paddings: Sequence[tuple[int, int]], value: Expr) -> View:
        """Pad `view` with (before, after) copies of `value` along each axis. `value` may vary along unpadded axes."""
        if not any(is_open(before, after) or before or after for before, after in paddings):
            return view
        widest = [(_widest(before), _widest(after)) for before, after in paddings]
        if any(
            is_open(count) and not is_open(most) for count, most in zip(chain(*paddings), chain(*widest), strict=True)
        ):
            padded = self.pad(view, widest, value)  # so that the same code serves odd and even extents
            for axis, ((before, after), (room, _)) in enumerate(zip(paddings, widest, strict=True)):
                padded = padded.slice(axis, room - before, before + view.shape[axis] + after)
            return padded
        padded = View.empty([n + sum(pair) for n, pair in zip(view.shape, paddings, strict=True)], view.dtype)
        inside = padded
        for axis, (extent, (before, after)) in enumerate(zip(view.shape, paddings, strict=True)):
            for start, count in (0, before), (before + extent, after):
                if count:
                    self.store(inside.slice(axis, start, count), value)
            inside = inside.slice(axis, before, extent)
        self.store(inside, Load(view))
        return padded

    @for_the_general_case
    def reduce(self, kind: Reduction, body: Expr, shape: Shape, axes: Sequence[int], ordered: bool = False) -> View:
        """Reduce `body`, broadcast to `shape`, along `axes`. These stay in the result, with extent 1."""
        axes = sorted({axis % len(shape) for axis in axes})
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        extents = tuple(shape[axis] for axis in axes)
        output = View.empty([shape[axis] for axis in kept], body.dtype)
        body = map_views(body, lambda view: view.broadcast_to(shape).transpose([*kept, *axes]))
        if not math.prod(extents):
            self.store(output, Constant(identity(kind, body.dtype), body.dtype))
        else:
            value = Accumulator(body.dtype)
            self.emit(Reduce(output=output, value=value, kind=kind, extents=extents, body=body, ordered=ordered))
        return self.reshape(output, [1 if axis in axes else extent for axis, extent in enumerate(shape)])

    def accumulate(self, primitive: Callable[..., Primitive], shape: Shape, dtype: DTypeLike, **fields: Any) -> View:
        """Emit a primitive that stores its accumulator unchanged, and return the view of the result."""
        output = View.empty(shape, dtype)
        self.emit(primitive(output=output, value=Accumulator(dtype), **fields))
        return output

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[Primitive]]:
        """Collect the primitives that are emitted inside the `with` in a separate list, such as the body of a loop."""
        self._enclosing.append(self.primitives)
        self.primitives = []
        try:
            yield self.primitives
        finally:
            self.primitives = self._enclosing.pop()

    @for_the_general_case
    def emit(self, primitive: Primitive) -> None:
        """Append the primitive to the program, unless its output is empty."""
        if not primitive.output.size:
            return
        primitive = primitive.replace(nodes=self.node_names)
        for view in primitive.reads:
            if isinstance(view.storage, _Ordinals) and view.storage not in self._counted:
                self._counted.add(view.storage)
                numbers = View(view.storage, view.dtype, (view.storage.nbytes // view.dtype.itemsize,), (1,))
                ones, value = _ONE.broadcast_to(numbers.shape), Accumulator(view.dtype)
                outermost = [*self._enclosing, self.primitives][0]
                outermost.append(Scan(output=numbers, value=value, input=ones, nodes=self.node_names))
        self.primitives.append(primitive)


def _widest(padding: int) -> int:
    most = limits(padding)[1]
    return most if most <= _WIDEST_OPEN_PADDING else padding


def placed(builder: Builder, vector: View, places: Expr) -> View:
    """Scatter `vector` into zeros at the distinct `places`, counted from 1. Elements with place 0 are dropped."""
    slots = builder.compute((vector.size + 1,), Constant(0, vector.dtype))
    builder.scatter(slots.restride(vector.shape, (0,)), places, Load(vector))
    return slots.slice(0, 1, vector.size)
