"""Ops on weights that have a scale for each block of a row.

The weights are a uint8 constant [rows, bytes] that holds signed integers of `bits` bits, the first in a byte's lowest
bits. The scales are a float constant [rows, blocks], and a block is a whole number of bytes.
"""

from dataclasses import dataclass

from ..op import Op, require, require_dtype, require_rank
from ..types import Tensor, TensorType
from .attributes import Activation
from .indexing import require_indices

__all__ = ["BlockwiseEmbeddingLookup", "BlockwiseFullyConnected"]


@dataclass(frozen=True)
class Blockwise(Op):
    bits: int = 4

    def _row_length(self, weights: Tensor, scales: Tensor) -> int:
        """Also checks both."""
        require(self.bits in (2, 4, 8), "weights must have 2, 4 or 8 bits")
        require_dtype(weights, "uint8")
        require_dtype(scales, "float16", "float32")
        for tensor in weights, scales:
            require_rank(tensor, 2)
            require(tensor.data is not None and tensor.size, f"{tensor.name!r} must be a constant that is not empty")
        (rows, nbytes), blocks = weights.shape, scales.shape[1]
        require(scales.shape[0] == rows and nbytes % blocks == 0, "the scales must cut each row into whole bytes")
        return nbytes * 8 // self.bits


@dataclass(frozen=True)
class BlockwiseFullyConnected(Blockwise):
    """As FullyConnected on a dynamic-range input, each row of which is quantised to int8 with a zero point."""

    keep_dims: bool = False
    activation: Activation = Activation.NONE

    def infer(self, x: Tensor, weights: Tensor, scales: Tensor, bias: Tensor | None = None) -> TensorType:
        depth, units = self._row_length(weights, scales), weights.shape[0]
        require_dtype(x, "float32")
        require(x.size % depth == 0, f"the input does not divide into rows of {depth}")
        require(not self.keep_dims or x.shape[-1:] == (depth,), f"the input's last extent must be {depth}")
        require(bias is None or (bias.dtype, bias.size) == (x.dtype, units), "the bias must have a float for each unit")
        return x.type.with_shape((*(x.shape[:-1] if self.keep_dims else [x.size // depth]), units))


@dataclass(frozen=True)
class BlockwiseEmbeddingLookup(Blockwise):
    """Rows of the table, as float32."""

    def infer(self, table: Tensor, scales: Tensor, indices: Tensor) -> TensorType:
        require_indices(indices)
        return TensorType((*indices.shape, self._row_length(table, scales)), "float32")
