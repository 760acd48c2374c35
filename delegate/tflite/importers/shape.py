"""Ops that read or change only a shape."""

import math
from collections.abc import Sequence
from ctypes import Structure, c_int

from ...graph import Shape, Tensor, ops
from ...graph.op import normalize_axis, require
from ..importer import Source, imports


class ReshapeOptions(Structure):
    _fields_ = (("shape", c_int * 8), ("rank", c_int))


class SqueezeOptions(Structure):
    _fields_ = (("axes", c_int * 8), ("count", c_int))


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
    """The declared shape, with as many of its last extents as divide the size."""
    (rank,) = node.input_type(1).shape
    declared = node.output_type().shape
    tails = (declared[start:] for start in range(1, rank + 1) if len(declared) == rank)
    tail = next((tail for tail in tails if math.prod(tail) and size % math.prod(tail) == 0), ())
    return (*[1] * (rank - len(tail) - 1), -1, *tail)[:rank]
