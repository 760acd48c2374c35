"""Sums of products of 8-bit integers, and conversions between those integers and real numbers."""

import numpy as np
from numpy.typing import DTypeLike

from ...graph import Tensor, ops
from ...graph.op import require_dtype
from ..scope import Quantized
from ..source import Source
from ..terms import Term


def quantized(node: Source, steps: Term, zero_point: Tensor, dtype: DTypeLike) -> Tensor:
    """Quantise values that are already divided by the scale. ONNX rounds ties to even, and our cast saturates."""
    return (steps.apply(ops.Round()).cast("float32") + node.cast(zero_point, "float32")).cast(dtype).tensor


def dequantized(node: Source, x: Quantized) -> Tensor:
    """(stored - zero point) * scale, in float32."""
    steps = Term(node, x.stored).cast("float32") - node.cast(x.zero_point, "float32")
    return (steps * node.cast(x.scale, "float32")).tensor


def dequantized_from(node: Source, x: Tensor, axis: int | None = None) -> Quantized | None:
    """The 8-bit integers that DequantizeLinear made `x` from, if their scale varies at most along `axis`."""
    source = node.scope.weights.quantized.get(x)
    if source is None or source.stored.dtype.name not in ("int8", "uint8") or not x.size:
        return None
    along = () if axis is None else (x.shape[axis], *[1] * (x.rank - 1 - axis % x.rank))
    return source if {source.scale.shape, source.zero_point.shape} <= {(), along} else None


def signed(node: Source, x: Tensor, zero_point: Tensor | None) -> tuple[Tensor, Term]:
    """Convert to int8, and return the int32 zero point that preserves the real values."""
    require_dtype(x, "uint8", "int8")
    zero = Term(node, zero_point or node.constant(0)).cast("int32")
    if x.dtype == "int8":
        return x, zero
    return node.apply(ops.Bitcast("int8"), node.apply(ops.Xor(), x, 0x80)), zero - 128


def is_zero(x: Term) -> bool:
    """Whether `x` is a constant of all zeros."""
    return x.tensor.data is not None and not x.tensor.data.any()


def integer_product(node: Source, a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Term:
    """The int32 (a - a_zero) @ (b - b_zero), of matrices. The zero points broadcast, by row and by column.

    The kernels multiply the stored values, so with zero points p and q: Σ (a - p)(b - q) = Σ ab - p Σ (b - q) - q Σ a.
    """
    (a, p), (b, q) = signed(node, a, a_zero), signed(node, b, b_zero)
    total = Term(node, node.apply(ops.BatchMatMul(dtype="int32"), a, b))
    if not is_zero(p):
        total -= p * (_sum(node, b, (-2,)) - q * b.shape[-2])
    return total if is_zero(q) else total - q * _sum(node, a, (-1,))


def integer_convolution(
    node: Source, op: ops.IntegerConv2D, x: Tensor, x_zero: Tensor | None, weights: Tensor, weights_zero: Tensor | None
) -> Term:
    """Like `integer_product`, for a channels-last image. The weights may have a zero point per output channel."""
    (x, p), (weights, q) = signed(node, x, x_zero), signed(node, weights, weights_zero)
    p, q = p.reshape(), q.reshape(q.tensor.size)
    if p.tensor.data is not None:
        op, p = ops.IntegerConv2D(op.stride, op.dilation, op.padding, zero_point=p.tensor.data.item()), p * 0
    elif not isinstance(op.padding, str):
        x = node.apply(ops.Pad(((0, 0), *op.padding, (0, 0))), x, p.cast("int8").tensor)
        op = ops.IntegerConv2D(op.stride, op.dilation)
    total = Term(node, node.apply(op, x, weights))
    channels, *window = weights.shape
    if not is_zero(p):
        total -= p * (_sum(node, weights, (1, 2, 3)).reshape(channels) - q * (weights.size // channels))
    if is_zero(q):
        return total
    groups = x.shape[3] // weights.shape[3]
    sums = node.apply(op, x, node.constant(np.ones((groups, *window)), "int8"))
    by_channel = node.broadcast(node.reshape(sums, (*sums.shape, 1)), (*sums.shape, channels // groups))
    return total - q * node.reshape(by_channel, total.tensor.shape)


def _sum(node: Source, x: Tensor, axes: tuple[int, ...]) -> Term:
    return Term(node, x).cast("int32").apply(ops.Sum(axes, keep_dims=True))
