"""Ops that put the same elements in another order, and join tensors."""

import math
from collections.abc import Sequence

from ...fields import dataclass
from ..op import Op, normalize_axis, require, require_same_dtype
from ..types import Quantization, Tensor, TensorType
from .shape import rearranged

__all__ = ["BatchToSpace", "Concatenate", "MatrixDiag", "SpaceToBatch", "Transpose"]


@dataclass(frozen=True, eq=False, repr=False)
class Transpose(Op):
    """Axis i of the output is axis `order[i]` of the input."""

    order: tuple[int, ...]

    def infer(self, x: Tensor) -> TensorType:
        order = [normalize_axis(axis, x.rank) for axis in self.order]
        require(sorted(order) == list(range(x.rank)), f"{list(self.order)} must name each axis once")
        quantization = x.quantization
        if quantization and quantization.per_channel:
            quantization = Quantization(quantization.scales, quantization.zero_points, order.index(quantization.axis))
        return TensorType((x.shape[axis] for axis in order), x.dtype, quantization)


@dataclass(frozen=True, eq=False, repr=False)
class Concatenate(Op):
    """Joins its inputs along `axis`. uint8 inputs are requantised to the output's scale and zero point."""

    axis: int = 0

    def infer(self, first: Tensor, *rest: Tensor) -> TensorType:
        require_same_dtype(first, *rest)
        axis = normalize_axis(self.axis, first.rank)
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        require(
            all((x.rank, x.shape[:axis], x.shape[axis + 1 :]) == (first.rank, before, after) for x in rest),
            f"the shapes may differ along axis {axis} only",
        )
        return rearranged(first, (*before, sum(x.shape[axis] for x in (first, *rest)), *after))

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        quantizations = {x.quantization for x in (*inputs, *outputs)}
        if len(quantizations) > 1:
            require(outputs[0].dtype != "int8", "int8 inputs must be quantised like the output")
            single = all(quantization and not quantization.per_channel for quantization in quantizations)
            require(single or outputs[0].dtype != "uint8", "uint8 inputs must all have one scale each, or none")

    @staticmethod
    def rescales(x: Tensor, output: Tensor) -> bool:
        """Whether this input is converted to the output's scale and zero point, and not just copied."""
        return x.dtype == "uint8" and x.quantization != output.quantization


@dataclass(frozen=True, eq=False, repr=False)
class SpaceToBatch(Op):
    """Pads the spatial axes, cuts them into blocks, and moves each position within a block to a batch of its own.

    The new batch index is position_in_block * old_batch_size + old_batch_index.
    """

    block: tuple[int, ...]
    paddings: tuple[tuple[int, int], ...]

    def infer(self, x: Tensor) -> TensorType:
        _require_blocks(x, self.block, self.paddings)
        padded = [extent + sum(pair) for extent, pair in zip(x.shape[1:], self.paddings, strict=False)]
        extents, remainders = zip(*map(divmod, padded, self.block), strict=True)
        require(not any(remainders), f"the padded extents {padded} do not divide into blocks of {list(self.block)}")
        return rearranged(x, (x.shape[0] * math.prod(self.block), *extents, *x.shape[1 + len(extents) :]))


@dataclass(frozen=True, eq=False, repr=False)
class BatchToSpace(Op):
    """The inverse of SpaceToBatch."""

    block: tuple[int, ...]
    crops: tuple[tuple[int, int], ...]

    def infer(self, x: Tensor) -> TensorType:
        _require_blocks(x, self.block, self.crops)
        batch, remainder = divmod(x.shape[0], math.prod(self.block))
        require(not remainder, f"the batch does not divide into blocks of {list(self.block)}")
        extents = [n * size - sum(pair) for n, size, pair in zip(x.shape[1:], self.block, self.crops, strict=False)]
        require(all(extent >= 0 for extent in extents), "the crops are larger than the result")
        return rearranged(x, (batch, *extents, *x.shape[1 + len(extents) :]))


class MatrixDiag(Op):
    """Each row of the input becomes the diagonal of a square matrix. The rest is stored as 0, even if quantised."""

    def infer(self, x: Tensor) -> TensorType:
        require(x.rank > 0, "the input must have an axis")
        return rearranged(x, (*x.shape, x.shape[-1]))


def _require_blocks(x: Tensor, block: Sequence[int], margins: Sequence[Sequence[int]]) -> None:
    require(0 < len(block) < x.rank and min(block) > 0, "the block needs a positive size for each spatial axis")
    require([len(pair) for pair in margins] == [2] * len(block), "each spatial axis needs a pair of margins")
    require(min(map(min, margins)) >= 0, "margins cannot be negative")
