"""Reads weights that have a scale for each block of a row. They stay packed, in the host's own memory."""

from __future__ import annotations

from ..bit_packing import NARROW_INTEGERS
from ..errors import GraphError, UnsupportedError
from ..graph import Tensor, TensorType
from . import abi
from .subgraph import BlockwiseWeights, Subgraph

_BITS = {**NARROW_INTEGERS, "int8": 8}


def blockwise_weights(subgraph: Subgraph, index: int) -> BlockwiseWeights | None:
    """None if the tensor is not quantised in that way."""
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
    """A model that leaves the index out has 0 there, which then names an unrelated tensor."""
    if index < 0:
        return
    points = subgraph.constant(index) if subgraph.is_read_only(index) else None
    if index == 0 and (points is None or points.size != count or "int" not in points.dtype.name):
        return
    if points is None or points.data is None or points.data.any():
        raise UnsupportedError("blockwise weights with zero points are not supported")
