"""Ops that read or change a shape, or make a constant."""

import math
from collections.abc import Sequence

import numpy as np

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ...graph.op import broadcast_shapes, normalize_axis, require, require_rank
from ...graph.ops.elementwise import is_float
from ..source import Source, imports
from ..tensors import element_type, read_tensor
from ..terms import Term
from .slicing import diagonals

_LITERALS = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


@imports("Identity")
def identity(node: Source) -> Tensor:
    return node.input(0)


@imports("Dropout", since=7)
def dropout(node: Source) -> Sequence[Tensor]:
    """Outside training it keeps every element, whatever the ratio and the seed."""
    x = node.input(0)
    if node.optional(2) and node.value(2).any():
        raise UnsupportedError("training is not supported")
    node.optional(1)
    node.pass_over("ratio", "seed")
    if node.output_count == 1:
        return [x]
    return x, node.broadcast(node.constant(1, bool if node.opset >= 10 else x.dtype), x.shape)


@imports("Constant")
def constant(node: Source) -> Tensor:
    for name, dtype in _LITERALS.items():
        if (literal := node.attribute(name, None)) is not None:
            return node.constant(literal, dtype)
    if (tensor := node.attribute("value", None)) is None:
        raise UnsupportedError("only dense numbers are supported")
    return node.constant(read_tensor(tensor))


@imports("ConstantOfShape")
def constant_of_shape(node: Source) -> Tensor:
    value = node.attribute("value", None)
    element = node.constant(np.float32(0) if value is None else read_tensor(value).reshape(()))
    return node.apply(ops.BroadcastTo(node.integers(0)), element)


@imports("Range")
def arithmetic_range(node: Source) -> Tensor:
    node.expect("stash_type", 1)
    bounds = node.inputs()
    start, limit, delta = map(node.scope.whole, bounds)
    first, last, step = (Term(node, node.widened(node.reshape(x, ()))) for x in bounds)
    if start is None or limit is None or delta is None:
        if is_float(bounds[0].dtype):
            counted = ((last.cast("float64") - first.cast("float64")) / step.cast("float64")).apply(ops.Ceil())
        else:
            counted = -(first - last).apply(ops.FloorDiv(), step)
        count = node.scope.known(counted.cast("int64").tensor).item()
    else:
        count = -((start - limit) // delta)
    return (step * node.positions(max(count, 0), first.tensor.dtype) + first).cast(bounds[0].dtype).tensor


@imports("EyeLike")
def eye(node: Source) -> Tensor:
    x, code = node.input(0), node.attribute("dtype", 0)
    require_rank(x, 2)
    on_diagonal = diagonals(node, x).apply(ops.Equal(), node.attribute("k", 0))
    return on_diagonal.cast(element_type(code) if code else x.dtype).tensor


@imports("Shape")
def shape(node: Source) -> Tensor:
    return node.constant(node.input(0).shape[node.attribute("start", 0) : node.attribute("end", None)], "int64")


@imports("Size")
def size(node: Source) -> Tensor:
    return node.constant(node.input(0).size, "int64")


@imports("Reshape", since=5)
def reshape(node: Source) -> Tensor:
    x, zero_is_literal = node.input(0), node.attribute("allowzero", 0)
    return node.reshape(x, [n if n or zero_is_literal else x.shape[axis] for axis, n in enumerate(node.integers(1))])


@imports("Flatten")
def flatten(node: Source) -> Tensor:
    x, axis = node.input(0), node.attribute("axis", 1)
    require(abs(axis) <= x.rank, f"axis {axis} is out of range for {x}")
    return node.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@imports("Squeeze")
def squeeze(node: Source) -> Tensor:
    x = node.input(0)
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    axes = {normalize_axis(axis, x.rank) for axis in node.integers(1, "axes", ()) or ones}
    require(axes.issubset(ones), f"the axes {sorted(axes)} of {x} must have extent 1")
    return node.reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in axes])


@imports("Unsqueeze")
def unsqueeze(node: Source) -> Tensor:
    x, given = node.input(0), node.integers(1, "axes")
    rank, extents = x.rank + len(given), iter(x.shape)
    axes = {normalize_axis(axis, rank) for axis in given}
    require(len(axes) == len(given), "an axis is named twice")
    return node.reshape(x, [1 if axis in axes else next(extents) for axis in range(rank)])


@imports("Expand")
def expand(node: Source) -> Tensor:
    x = node.input(0)
    return node.broadcast(x, broadcast_shapes(x.shape, node.integers(1)))
