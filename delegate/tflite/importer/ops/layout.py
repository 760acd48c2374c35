"""Ops that put the same elements in another order, and join or repeat tensors."""

import math
from collections.abc import Sequence

import numpy as np

from ....errors import UnsupportedError
from ....graph import Shape, Tensor, ops
from ....graph.op import normalize_axis, require, require_rank
from ...host.option_layouts import BlockOptions, ConcatenationOptions, PackOptions
from ..registry import imports, imports_as
from ..source import Source
from .padding import pairs
from .shape import counting

imports_as("MATRIX_DIAG", 1, ops.MatrixDiag())


@imports("TRANSPOSE", newest_version=9)
def transpose(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    return node.apply(ops.Transpose(node.integers(1, guess=lambda: np.arange(x.rank))), x)


@imports("CONCATENATION", newest_version=7)
def concatenation(node: Source) -> Sequence[Tensor]:
    options = node.options(ConcatenationOptions)
    if options.activation:
        raise UnsupportedError("a concatenation cannot have an activation")
    parts = [x if x.rank else node.step(ops.Reshape((1,)), x) for x in node.inputs()]
    return node.apply(ops.Concatenate(options.axis), *parts)


@imports("PACK", newest_version=5)
def pack(node: Source) -> Sequence[Tensor]:
    axis = normalize_axis(node.options(PackOptions).axis, node.input(0).rank + 1)
    parts = [node.step(ops.Reshape((*x.shape[:axis], 1, *x.shape[axis:])), x) for x in node.inputs()]
    require(len({x.shape for x in parts}) == 1, "the inputs of PACK must have the same shape")
    return node.apply(ops.Concatenate(axis), *parts)


@imports("TILE", newest_version=3)
def tile(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    multiples = node.integers(1, guess=lambda: [1] * x.rank)
    require(len(multiples) == x.rank, f"{x} needs one multiple per axis, not {list(multiples)}")
    axes = list(zip(multiples, x.shape, strict=True))
    single = node.step(ops.Reshape(tuple(n for extent in x.shape for n in (1, extent))), x)
    repeated = node.step(ops.BroadcastTo(tuple(n for pair in axes for n in pair)), single)
    return node.apply(ops.Reshape(tuple(multiple * extent for multiple, extent in axes)), repeated)


@imports("MATRIX_SET_DIAG", newest_version=1)
def matrix_set_diag(node: Source) -> Sequence[Tensor]:
    x, diagonal = node.input(0), node.input(1)
    require(x.rank >= 2, f"{x} is not a matrix")
    *batch, rows, columns = x.shape
    require(diagonal.size == math.prod(batch) * min(rows, columns), f"{diagonal} does not fit the diagonals of {x}")
    spread = node.step(ops.Reshape((*batch, rows, 1) if rows <= columns else (*batch, 1, columns)), diagonal)
    is_diagonal = node.step(ops.Equal(), counting(node, rows, trailing_axes=1), counting(node, columns))
    return node.apply(ops.Select(), is_diagonal, spread, x)


@imports("SPACE_TO_DEPTH", newest_version=2)
def space_to_depth(node: Source) -> Sequence[Tensor]:
    x, size = _image_and_block(node)
    batch, height, width, channels = x.shape
    require(height % size == width % size == 0, f"{x} does not divide into blocks of {size}")
    rows, columns = height // size, width // size
    return _swap(node, x, (batch, rows, size, columns, size * channels), (batch, rows, columns, size**2 * channels))


@imports("DEPTH_TO_SPACE", newest_version=2)
def depth_to_space(node: Source) -> Sequence[Tensor]:
    x, size = _image_and_block(node)
    batch, rows, columns, depth = x.shape
    channels, remainder = divmod(depth, size**2)
    require(not remainder, f"the channels of {x} do not divide into blocks of {size}")
    return _swap(node, x, (batch, rows, columns, size, size * channels), (batch, rows * size, columns * size, channels))


def _image_and_block(node: Source) -> tuple[Tensor, int]:
    x, size = node.input(0), node.options(BlockOptions).size
    require_rank(x, 4)
    require(size > 0, "the block size must be positive")
    return x, size


def _swap(node: Source, x: Tensor, split: Shape, result: Shape) -> Sequence[Tensor]:
    """Exchange the rows within a block and the columns of blocks."""
    swapped = node.step(ops.Transpose((0, 1, 3, 2, 4)), node.step(ops.Reshape(split), x))
    return node.apply(ops.Reshape(result), swapped)


@imports("SPACE_TO_BATCH_ND", newest_version=4)
@imports("BATCH_TO_SPACE_ND", newest_version=4)
def between_space_and_batch(node: Source) -> Sequence[Tensor]:
    op = ops.SpaceToBatch if node.host.op == "SPACE_TO_BATCH_ND" else ops.BatchToSpace
    block = node.integers(1, guess=lambda: np.ones(node.input_type(1).shape))
    return node.apply(op(block, pairs(node, 2)), node.input(0))
