"""Constants whose quantisation has a `block_shape`: a scale and a real zero point for each block, on any axes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...bit_packing import pack, unpack
from ...caching import cached_property
from ...graph import Array, Shape, Tensor, TensorType


class BlockRows(NamedTuple):
    """A matrix in the form that the ops of `graph.ops.blockwise` take. Each row's last block is zero-padded."""

    bits: int
    packed: Tensor
    scales: Tensor
    zero_points: Tensor

    @classmethod
    def of(cls, name: str, bits: int, *arrays: Array) -> BlockRows:
        """Wrap the packed weights, the scales and the zero points as constant tensors."""
        return cls(bits, *(Tensor(name, TensorType(x.shape, x.dtype), np.ascontiguousarray(x)) for x in arrays))

    @property
    def length(self) -> int:
        """The number of weights in a row, including padding."""
        return self.packed.shape[1] * 8 // self.bits


@dataclass(frozen=True)
class ShapedBlocks:
    """A packed constant with a scale and a zero point for each block."""

    stored: Tensor
    """The packed bytes, as a view of TFLite's memory."""
    shape: Shape
    block: Shape
    """The shape of a block. The last block along an axis may be shorter."""
    bits: int
    is_signed: bool
    scales: Array
    zero_points: Array
    """Like `scales`, one float32 per block."""

    def real(self) -> Array:
        """The dequantised values."""
        every_axis = range(len(self.shape))
        centered = self._integers().astype(np.float32) - self._spread(self.zero_points, every_axis)
        return np.asarray(centered * self._spread(self.scales, every_axis))

    @cached_property
    def rows(self) -> BlockRows:
        """The tensor as a matrix with one row per index of its first axis."""
        (matrix,) = self._as_rows(len(self.shape) - 1, (1, self.shape[0], -1))
        return matrix

    def matrices(self, axis: int) -> list[BlockRows]:
        """The batch of matrices in the last two axes, each with its rows along `axis`, which is one of those two."""
        other = 2 * len(self.shape) - 3 - axis
        return self._as_rows(axis, (math.prod(self.shape[:-2]), self.shape[other], -1))

    def _as_rows(self, axis: int, layout: Shape) -> list[BlockRows]:
        """`axis` is moved to the end, and the tensor is then reshaped to `layout`: [matrices, rows, the rest]."""
        others, size = [each for each in range(len(self.shape)) if each != axis], self.block[axis]
        scales, zero_points = (np.moveaxis(self._spread(x, others), axis, -1) for x in (self.scales, self.zero_points))
        bits = self.bits if size * self.bits % 8 == 0 else 8
        is_as_stored = self.is_signed and bits == self.bits and axis == len(others) and self.shape[axis] % size == 0
        if is_as_stored:
            packed = self._bytes()
        else:
            integers, half = np.moveaxis(self._integers(), axis, -1), 0 if self.is_signed else 2 ** (self.bits - 1)
            if np.array_equal(zero_points - half, zero_points.astype(np.float64) - half):
                integers, zero_points = integers - half, zero_points - half
            else:  # shifting the zero points would round them, so keep the integers unshifted in a wider type
                bits = 2 * self.bits
            packed = pack(np.pad(integers, [*[(0, 0)] * len(others), (0, -self.shape[axis] % size)]), bits)
        each = zip(*(array.reshape(layout) for array in (packed, scales, zero_points)), strict=True)
        return [BlockRows.of(self.stored.name, bits, *arrays) for arrays in each]

    def _bytes(self) -> Array:
        assert self.stored.data is not None
        return self.stored.data

    def _integers(self) -> Array:
        values = unpack(self._bytes(), self.bits)[: math.prod(self.shape)].reshape(self.shape)
        return values if self.is_signed else values.astype(np.int16) & 2**self.bits - 1

    def _spread(self, per_block: Array, axes: range | list[int]) -> Array:
        """Repeat the per-block values so that there is one per element along `axes`."""
        for axis in axes:
            per_block = per_block.take(np.arange(self.shape[axis]) // self.block[axis], axis)
        return per_block
