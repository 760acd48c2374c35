"""Reads weights that have a scale for each block. They stay packed in TFLite's memory, and are not copied."""

from __future__ import annotations

import math

import numpy as np

from ...bit_packing import NARROW_INTEGERS
from ...errors import GraphError, UnsupportedError
from ...graph import Array, Shape, Tensor, TensorType
from . import abi
from .context import ABSENT
from .shaped_blocks import ShapedBlocks
from .subgraph import BlockwiseWeights, Subgraph

_BITS = {**NARROW_INTEGERS, "int8": 8}
_SHAPED_BITS = {"int2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8, "int16": 16}
_SCALE_TYPES, _ZERO_POINT_TYPES = ("float32", "float16", "bfloat16"), ("float32", "int32", "int16", "int8")


def blockwise_weights(subgraph: Subgraph, index: int) -> BlockwiseWeights | None:
    """The tensor as blockwise weights, or None if it is not quantised by blocks."""
    if index not in subgraph.blockwise and (blocks := subgraph.raw(index).quantization.blockwise):
        subgraph.blockwise[index] = _read(subgraph, index, blocks)
    return subgraph.blockwise.get(index)


def _read(subgraph: Subgraph, index: int, blocks: abi.BlockwiseQuantization) -> BlockwiseWeights:
    """Blocks run along the rows whatever `quantized_dimension` says, as in LiteRT's kernels."""
    tensor, shape, size = subgraph.raw(index), subgraph.shape(index), blocks.blocksize
    bits = _BITS.get(abi.ELEMENT_TYPES.get(tensor.type, ""))
    if bits is None or len(shape) != 2 or not subgraph.is_read_only(index) or tensor.sparsity:
        raise UnsupportedError("blockwise weights must be a dense constant matrix of int8, int4 or int2")
    rows, depth = shape
    if size <= 0 or depth % size or size * bits % 8:
        raise UnsupportedError(f"blocks of {size} do not cut rows of {depth} int{bits} weights into whole bytes")
    type_, stored = TensorType((rows, depth * bits // 8), "uint8"), abi.read_bytes(tensor)
    if stored.size < type_.size:
        raise GraphError(f"the data of the blockwise weights {subgraph.name(index)!r} is cut short")
    packed = stored[: type_.size].reshape(type_.shape)
    packed.flags.writeable = False
    scales = _read_scales(subgraph, blocks.scale, rows, depth // size)
    _require_no_zero_points(subgraph, blocks.zero_point, scales.size)
    return BlockwiseWeights(Tensor(subgraph.name(index), type_, packed), scales, bits)


def _read_scales(subgraph: Subgraph, index: int, rows: int, blocks: int) -> Tensor:
    scales = subgraph.constant(index)
    if scales is None or scales.data is None or not subgraph.is_read_only(index) or scales.dtype != "float16":
        raise UnsupportedError("the scales of blockwise weights must be a float16 constant")
    if scales.size != rows * blocks or (scales.rank > 1 and scales.shape[0] != rows):
        raise GraphError(f"{rows} rows of {blocks} blocks cannot have the scales {scales.type}")
    return Tensor(scales.name, scales.type.with_shape((rows, blocks)), scales.data.reshape(rows, blocks))


def _require_no_zero_points(subgraph: Subgraph, index: int, count: int) -> None:
    """A model that omits the zero points' index has 0 in that field, which then refers to an unrelated tensor."""
    if index < 0:
        return
    points = subgraph.constant(index) if subgraph.is_read_only(index) else None
    if index == 0 and (points is None or points.size != count or "int" not in points.dtype.name):
        return
    if points is None or points.data is None or points.data.any():
        raise UnsupportedError("blockwise weights with zero points are not supported")


def shaped_blocks(subgraph: Subgraph, index: int) -> ShapedBlocks | None:
    """The tensor as `ShapedBlocks`, or None if its quantisation has no `block_shape`."""
    if index not in subgraph.shaped_blocks and (blocks := subgraph.raw(index).quantization.shaped_blocks):
        subgraph.shaped_blocks[index] = _read_shaped(subgraph, index, blocks)
    return subgraph.shaped_blocks.get(index)


def _read_shaped(subgraph: Subgraph, index: int, blocks: abi.ShapedBlocksQuantization) -> ShapedBlocks:
    tensor, shape, block = subgraph.raw(index), subgraph.shape(index), abi.read_ints(blocks.block_shape)
    dtype = {**abi.ELEMENT_TYPES, **abi.OTHER_TYPES}.get(tensor.type, "")
    if dtype not in _SHAPED_BITS or not subgraph.is_read_only(index) or tensor.sparsity or not all(shape):
        raise UnsupportedError(
            f"a tensor with a block shape must be a dense constant of {', '.join(_SHAPED_BITS)}, not empty"
        )
    if len(block) != len(shape) or min(block, default=0) < 1:
        raise GraphError(f"a tensor of shape {list(shape)} cannot have blocks of {list(block)}")
    nbytes, data = -(-math.prod(shape) * _SHAPED_BITS[dtype] // 8), abi.read_bytes(tensor)
    if data.size < nbytes:
        raise GraphError(f"the data of the blockwise weights {subgraph.name(index)!r} is cut short")
    data.flags.writeable = False
    stored = Tensor(subgraph.name(index), TensorType([nbytes], "uint8"), data[:nbytes])
    counts = tuple(-(-extent // size) for extent, size in zip(shape, block, strict=True))
    scales = _per_block(subgraph, blocks.common.scale, counts, "scales", _SCALE_TYPES)
    if blocks.common.zero_point == ABSENT:
        zero_points = np.zeros(counts, np.float32)
    else:
        zero_points = _per_block(subgraph, blocks.common.zero_point, counts, "zero points", _ZERO_POINT_TYPES)
    return ShapedBlocks(
        stored, shape, tuple(map(min, shape, block)), _SHAPED_BITS[dtype], dtype[0] == "i", scales, zero_points
    )


def _per_block(subgraph: Subgraph, index: int, counts: Shape, what: str, dtypes: tuple[str, ...]) -> Array:
    """Read scales or zero points, one per block. An axis of size 1 is broadcast over the blocks."""
    tensor = subgraph.constant(index) if subgraph.is_read_only(index) else None
    if tensor is None or tensor.data is None or tensor.dtype.name not in dtypes or subgraph.raw(index).sparsity:
        raise UnsupportedError(f"the {what} of blocks must be a dense constant of {', '.join(dtypes)}")
    if tensor.rank != len(counts) or any(n not in (1, count) for n, count in zip(tensor.shape, counts, strict=True)):
        raise GraphError(f"{list(counts)} blocks cannot have the {what} {tensor.type}")
    values = tensor.data.astype(np.float32)
    if not np.isfinite(values).all():
        raise UnsupportedError(f"the {what} of blocks must be finite")
    return np.broadcast_to(values, counts)
