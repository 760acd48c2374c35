"""Ops on weights that have a scale for each block of a row.

The weights are a uint8 constant [rows, bytes] that holds signed integers of `bits` bits, the first in a byte's lowest
bits. The scales are a float constant [rows, blocks], and a block is a whole number of bytes.
"""

from typing import ClassVar

from ...fields import dataclass
from ...tolerance import OF_PRODUCTS
from ..op import Op, require, require_dtype, require_quantized, require_rank
from ..types import Tensor, TensorType
from .attributes import Activation
from .indexing import require_indices

__all__ = [
    "AffineBlockwiseFullyConnected",
    "BlockwiseEmbeddingLookup",
    "BlockwiseFullyConnected",
    "MicroscaledFullyConnected",
]


@dataclass(frozen=True, eq=False, repr=False)
class Blockwise(Op):
    """The weights are packed integers of `bits` bits, with a scale for each block of a row."""

    bits: int = 4
    _widths: ClassVar[tuple[int, ...]] = 2, 4, 8

    def _row_length(self, weights: Tensor, scales: Tensor) -> int:
        """Check the weights and scales, and return the number of weights in a row."""
        require(self.bits in self._widths, f"the weights' bits must be one of {self._widths}")
        require_dtype(weights, "uint8")
        require_dtype(scales, "float16", "float32")
        for tensor in weights, scales:
            require_rank(tensor, 2)
            require(tensor.data is not None and tensor.size, f"{tensor.name!r} must be a constant that is not empty")
        (rows, nbytes), blocks = weights.shape, scales.shape[1]
        require(scales.shape[0] == rows and nbytes % blocks == 0, "the scales must cut each row into whole bytes")
        return nbytes * 8 // self.bits


@dataclass(frozen=True, eq=False, repr=False)
class BlockwiseFullyConnected(Blockwise):
    """Like a dynamic-range FullyConnected. Each row of the input is quantised to int8 with a zero point."""

    keep_dims: bool = False
    activation: Activation = Activation.NONE

    _tolerance = OF_PRODUCTS

    def infer(self, x: Tensor, weights: Tensor, scales: Tensor, bias: Tensor | None = None) -> TensorType:
        depth, units = self._row_length(weights, scales), weights.shape[0]
        require_dtype(x, "float32")
        require(x.size % depth == 0, f"the input does not divide into rows of {depth}")
        require(not self.keep_dims or x.shape[-1:] == (depth,), f"the input's last extent must be {depth}")
        require(bias is None or (bias.dtype, bias.size) == (x.dtype, units), "the bias must have a float for each unit")
        return x.type.with_shape((*(x.shape[:-1] if self.keep_dims else [x.size // depth]), units))


@dataclass(frozen=True, eq=False, repr=False)
class AffineBlockwise(Blockwise):
    """Multiplies rows [M, depth] by the weights (stored - zero point) * scale. The stored weights may have 16 bits.

    The zero points are a float32 constant with the shape of the scales, and need not be integers.
    """

    activation: Activation = Activation.NONE
    _widths: ClassVar[tuple[int, ...]] = 2, 4, 8, 16
    _bias_types: ClassVar[dict[str, str]] = {"float32": "float32"}
    """The bias's element type for each element type of the input."""

    _tolerance = OF_PRODUCTS

    def infer(
        self, x: Tensor, weights: Tensor, scales: Tensor, zero_points: Tensor, bias: Tensor | None = None
    ) -> TensorType:
        depth, units = self._row_length(weights, scales), weights.shape[0]
        require_dtype(x, *self._bias_types)
        require_dtype(scales, "float32")
        require(x.rank == 2 and x.shape[1] == depth, f"the input must be a matrix with rows of {depth}")
        require(depth and depth % scales.shape[1] == 0, "the scales must cut each row into equal blocks")
        require(zero_points.data is not None and zero_points.type == scales.type, "each scale needs a zero point")
        if bias is not None:
            require_dtype(bias, self._bias_types[x.dtype.name])
            require(bias.size == units, "the bias must have a value for each unit")
        if x.dtype == "int8":
            require_quantized(x)
            has_scales = bias is None or (bias.quantization and not any(bias.quantization.zero_points))
            require(has_scales, "the bias must have scales, and zero points of 0")
        return x.type.with_shape((x.shape[0], units))


@dataclass(frozen=True, eq=False, repr=False)
class AffineBlockwiseFullyConnected(AffineBlockwise):
    """Each row of a float32 input is quantised to int8, with a zero point if `asymmetric` is set.

    With an int8 input, the blocks' sums are added in order in float64, and rounded once. The int32 bias is then
    dequantised with its own scales.
    """

    asymmetric: bool = False
    _bias_types: ClassVar[dict[str, str]] = {"float32": "float32", "int8": "int32"}


@dataclass(frozen=True, eq=False, repr=False)
class MicroscaledFullyConnected(AffineBlockwise):
    """Each group of 32 elements of the float32 input is quantised to int4, with ties rounded to even.

    A group's scale is its largest magnitude divided by 7 + `dilation`, rounded up to a power of two.
    """

    dilation: float = 0.0
    _widths: ClassVar[tuple[int, ...]] = 2, 4, 8
    GROUP: ClassVar[int] = 32

    def infer(
        self, x: Tensor, weights: Tensor, scales: Tensor, zero_points: Tensor, bias: Tensor | None = None
    ) -> TensorType:
        result = super().infer(x, weights, scales, zero_points, bias)
        require(x.shape[1] % self.GROUP == 0, f"the rows must divide into groups of {self.GROUP}")
        require(0 <= self.dilation < 2**30, "the dilation must lie between 0 and 2^30")
        return result


class BlockwiseEmbeddingLookup(Blockwise):
    """The rows of the table at `indices`, dequantised to float32."""

    def infer(self, table: Tensor, scales: Tensor, indices: Tensor) -> TensorType:
        require_indices(indices)
        return TensorType((*indices.shape, self._row_length(table, scales)), "float32")
