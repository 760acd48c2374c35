"""Ops that read or change only a shape, or make a tensor from one."""

import math
from collections.abc import Sequence

import numpy as np

from ....errors import UnsupportedError
from ....graph import Array, Shape, Tensor, TensorType, ops
from ....graph.op import broadcast_shapes, normalize_axis, require, require_dtype
from ....graph.ops.sizes import Counting
from ....graph.types import MAX_ELEMENTS
from ....runtime.shapes.size_folding import holds_sizes
from ....sizes import is_open
from ...host.abi import ELEMENT_TYPES
from ...host.option_layouts import ReshapeOptions, ShapeOptions, SqueezeOptions
from ..registry import imports
from ..source import Source


@imports("RESHAPE", newest_version=1)
def reshape(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    if node.has_input(1) and len(node.input_type(1).shape) == 1 and node.input_type(1).dtype == "int32":
        shape = node.integers(1, guess=lambda: _plausible_shape(node, x.size))
    else:
        options = node.options(ReshapeOptions)
        shape = tuple(options.shape[: options.rank])
        shape = () if shape == (0,) else shape  # how old converters wrote a scalar
    return node.apply(ops.Reshape(shape), x)


@imports("SQUEEZE", newest_version=2)
def squeeze(node: Source) -> Sequence[Tensor]:
    x, options = node.input(0), node.options(SqueezeOptions)
    ones = {axis for axis, extent in enumerate(x.shape) if extent == 1}
    axes = {normalize_axis(axis, x.rank) for axis in options.axes[: options.count]} or ones
    require(axes <= ones, f"the axes {sorted(axes)} of {x} do not all have extent 1")
    return node.apply(ops.Reshape(tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)), x)


def _plausible_shape(node: Source, size: int) -> Shape:
    """Guess a target shape: keep as many of the declared trailing sizes as divide `size`, and infer the rest."""
    (rank,) = node.input_type(1).shape
    declared = node.output_type().shape
    tails = (declared[start:] for start in range(1, rank + 1) if len(declared) == rank)
    tail = next((tail for tail in tails if math.prod(tail) and size % math.prod(tail) == 0), ())
    return (*[1] * (rank - len(tail) - 1), -1, *tail)[:rank]


@imports("EXPAND_DIMS", newest_version=1)
def expand_dims(node: Source) -> Sequence[Tensor]:
    x, axes = node.input(0), node.integers(1, guess=lambda: 0)
    require(len(axes) == 1, "EXPAND_DIMS takes one axis")
    axis = normalize_axis(axes[0], x.rank + 1)
    return node.apply(ops.Reshape((*x.shape[:axis], 1, *x.shape[axis:])), x)


@imports("BROADCAST_TO", newest_version=5)
def broadcast_to(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    shape = node.integers(1, guess=lambda: [*[1] * (node.input_type(1).size - x.rank), *x.shape])
    return node.apply(ops.BroadcastTo(shape), x)


@imports("FILL", newest_version=5)
def fill(node: Source) -> Sequence[Tensor]:
    shape = node.integers(0, guess=lambda: np.ones(node.input_type(0).shape))
    return node.apply(ops.BroadcastTo(shape), node.input(1))


@imports("ZEROS_LIKE", newest_version=1)
def zeros_like(node: Source) -> Sequence[Tensor]:
    like = node.input_type(0)
    return node.apply(ops.BroadcastTo(like.shape), node.constant(0, like.dtype))


@imports("SHAPE", newest_version=1)
def shape_of(node: Source) -> Sequence[Tensor]:
    dtype = ELEMENT_TYPES.get(node.options(ShapeOptions).output_type)
    require(dtype in ("int32", "int64"), "SHAPE gives int32 or int64")
    return [node.sizes(node.input_type(0).shape, dtype)]


@imports("RANK", newest_version=1)
def rank_of(node: Source) -> Sequence[Tensor]:
    return [node.constant(len(node.input_type(0).shape), np.int32)]


@imports("BROADCAST_ARGS", newest_version=1)
def broadcast_args(node: Source) -> Sequence[Tensor]:
    first = node.integers(0, guess=lambda: np.ones(node.input_type(0).shape))
    second = node.integers(1, guess=lambda: np.ones(node.input_type(1).shape))
    return [node.sizes(broadcast_shapes(first, second), node.input_type(0).dtype)]


@imports("RANGE", newest_version=2)
def range_(node: Source) -> Sequence[Tensor]:
    for position in range(3):
        require_dtype(node.input(position), "int32", "int64", "float32")
        require(node.input(position).size == 1, "RANGE takes scalars")
    if any(map(holds_sizes, node.inputs())):
        return _open_range(node)
    if node.input(1).data is None and node.input(1).dtype == "float32" and not node.scope.provisional:
        return _open_range_of_floats(node)
    # Guess values that are valid together: any step works if start == limit, and otherwise it needs the right sign.
    start = node.value(0, guess=lambda: node.value(1, guess=lambda: 0)).ravel()[0]
    limit = node.value(1, guess=lambda: start).ravel()[0]
    delta = node.value(2, guess=lambda: 1 if start <= limit else -1).ravel()[0]
    require(start <= limit if delta > 0 else delta < 0 and start >= limit, f"steps of {delta} never reach {limit}")
    with np.errstate(all="ignore"):
        count = (
            np.ceil((limit - start) / delta) if delta.dtype.kind == "f" else -((int(start) - int(limit)) // int(delta))
        )
    require(count <= MAX_ELEMENTS, f"there are too many steps of {delta} from {start} to {limit}")

    def values() -> Array:
        steps = np.full(int(count), delta)
        steps[:1] = start
        return np.cumsum(steps, out=steps)  # rounding errors accumulate from step to step, as in TFLite

    return [node.generated(TensorType([int(count)], delta.dtype), values)]


def _open_range(node: Source) -> Sequence[Tensor]:
    start, limit, delta = (node.integer(position, guess=0) for position in range(3))
    count = -((start - limit) // delta)
    require(count >= 0, f"steps of {delta} never reach {limit}")
    return _steps(node, count)


def _open_range_of_floats(node: Source) -> Sequence[Tensor]:
    """A range whose limit depends on an open size. TFLite adds up the steps, which is exact for small integers."""
    start, delta = (float(node.value(position, guess=float).item()) for position in (0, 2))
    distance = node.step(ops.Div(), node.step(ops.Sub(), node.input(1), node.input(0)), node.input(2))
    counts = node.step(ops.Cast("int32"), node.step(ops.Ceil(), distance)).data
    if counts is None or not (start.is_integer() and delta.is_integer()):
        raise UnsupportedError("a range of floats has an open length only in whole steps")
    count = counts.item()
    is_backwards = node.step(ops.Less(), distance, node.constant(0, np.float32)).data
    require(not is_backwards, f"steps of {delta} never reach the limit")
    if abs(int(start)) + count * abs(int(delta)) > 2**24:
        raise UnsupportedError("the range is too long to be exact")
    return _steps(node, count)


def _steps(node: Source, count: int) -> Sequence[Tensor]:
    first, step = (node.step(ops.Reshape(()), node.input(position)) for position in (0, 2))
    numbers = node.step(ops.Cast(first.dtype), counting(node, count))
    return node.apply(ops.Add(), node.step(ops.Mul(), numbers, step), first)


@imports("DENSIFY", newest_version=1)
def densify(node: Source) -> Sequence[Tensor]:
    x = node.input(0)  # a sparse constant is made dense as it is read
    require(x.data is not None, "DENSIFY takes a constant")
    return [Tensor(node.name, TensorType(x.shape, x.dtype, node.output_type().quantization), x.data)]


def counting(node: Source, count: int, trailing_axes: int = 0) -> Tensor:
    """`arange(count)` as int32, followed by `trailing_axes` axes of size 1."""
    op = Counting(count, trailing_axes)
    if is_open(count):
        return node.step(op)
    type_ = op.infer()
    return node.generated(type_, lambda: np.arange(count, dtype=np.int32).reshape(type_.shape))
