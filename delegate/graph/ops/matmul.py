"""Matrix products."""

from numpy.typing import DTypeLike

from ...fields import dataclass
from ...tolerance import OF_PRODUCTS
from ..op import Op, broadcast_shapes, require, require_dtype, require_rank
from ..types import Tensor, TensorType
from .attributes import Activation
from .weighted import require_weighted

__all__ = ["BatchMatMul", "FullyConnected"]


@dataclass(frozen=True, eq=False, repr=False)
class FullyConnected(Op):
    """x @ weights.T + bias, for weights [units, depth] and a bias [units].

    The input is flattened to rows of `depth`, and the result is [rows, units]. With `keep_dims`, the result instead has
    the input's shape with `units` as its last extent.

    `asymmetric` quantises each row of a dynamic-range input with a zero point. `dtype` may widen a uint8 result to
    int16. With `finite`, infinity is clamped to the largest float, as in TFLite.
    """

    keep_dims: bool = False
    activation: Activation = Activation.NONE
    asymmetric: bool = False
    dtype: DTypeLike | None = None
    finite: bool = False

    _tolerance = OF_PRODUCTS
    _arithmetic = "sum"

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> TensorType:
        require_rank(weights, 2)
        require_weighted(x, weights, bias, channel_axis=0)
        units, depth = weights.shape
        require(depth and x.size % depth == 0, f"the input does not divide into rows of {depth}")
        require(not self.keep_dims or x.shape[-1:] == (depth,), f"the input's last extent must be {depth}")
        rows = x.shape[:-1] if self.keep_dims else (x.size // depth,)
        result = TensorType((*rows, units), self.dtype or x.dtype, x.quantization)
        widened = x.dtype == "uint8" and result.dtype == "int16"
        require(widened or result.dtype == x.dtype, f"the result cannot be {result.dtype}")
        return result


@dataclass(frozen=True, eq=False, repr=False)
class BatchMatMul(Op):
    """[..., M, K] by [..., K, N], after the transpositions. The leading axes broadcast.

    `asymmetric` quantises each row of a dynamic-range `a` with a zero point. With int8 operands and a `dtype` of int32,
    the result is the sum of the stored values' products, without zero points or rescaling. `approximate` is as for
    `Attention`, where this is its last product.
    """

    transpose_a: bool = False
    transpose_b: bool = False
    asymmetric: bool = False
    dtype: DTypeLike | None = None
    approximate: bool = False

    _tolerance = OF_PRODUCTS
    _arithmetic = "sum"

    def infer(self, a: Tensor, b: Tensor) -> TensorType:
        require(min(a.rank, b.rank) >= 2, "both operands must have a rank of 2 or more")
        rows, depth = a.shape[:-3:-1] if self.transpose_a else a.shape[-2:]
        inner, columns = b.shape[:-3:-1] if self.transpose_b else b.shape[-2:]
        require(depth == inner, f"rows of {depth} cannot be multiplied by columns of {inner}")
        result = TensorType((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns), self.dtype or a.dtype)
        if result.dtype == "int32" and a.dtype == b.dtype == "int8":
            return result
        require_dtype(a, "float32", "int8", "int16")
        require(result.dtype == a.dtype, f"the result cannot be {result.dtype}")
        require_weighted(a, b, None, channel_axis=b.rank - 1 - self.transpose_b)
        per_channel = b.quantization is not None and b.quantization.per_channel
        require(a.dtype == "float32" or not per_channel, "only a dynamic-range product can have per-channel scales")
        return a.type.with_shape(result.shape)
