"""Ops that change the element type."""

import ml_dtypes
import numpy as np

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ...graph.op import normalize_axis, require, require_rank
from ..scope import Quantized
from ..source import Source, imports
from ..tensors import element_type
from ..terms import Term
from .integers import dequantized, quantized

_QUANTIZED = ("uint8", "int8", "uint16", "int16")


@imports("Cast", "CastLike", since=6)
def cast(node: Source) -> Tensor:
    x = node.input(0)
    dtype = element_type(node.attribute("to")) if node.op == "Cast" else node.input(1).dtype
    node.attribute("round_mode", "up")  # ignored: it applies only to float8e8m0, which is not supported
    if node.attribute("saturate", 1) and dtype.name.startswith("float8") and x.dtype != dtype:
        if node.opset < 24 and dtype.name.endswith("fnuz"):
            raise UnsupportedError(f"a saturating cast to {dtype} is supported from opset 24")
        greatest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        x = node.apply(ops.Clamp(-greatest, greatest), x if x.dtype == "float64" else node.cast(x, "float32"))
    return node.cast(x, dtype)


@imports("BitCast")
def bitcast(node: Source) -> Tensor:
    x, dtype = node.input(0), element_type(node.attribute("to"))
    require(x.dtype.itemsize == dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
    if bool in (x.dtype, dtype):
        return node.cast(x, dtype)
    return node.apply(ops.Bitcast(dtype.name), x)


@imports("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(node: Source) -> Tensor:
    """Expanded into arithmetic, because ONNX's integer tensors carry no scale."""
    x, zero_point, code = node.input(0), node.optional(2), node.attribute("output_dtype", 0)
    dtype = element_type(code) if code else zero_point.dtype if zero_point else np.dtype("uint8")
    if dtype.name not in _QUANTIZED:
        raise UnsupportedError(f"the result must be {' or '.join(_QUANTIZED)}, not {dtype}")
    node.pass_over("saturate")  # it applies only to float8
    node.expect("precision", 0)
    scale, zero = _parameters(node, x)
    return quantized(node, Term(node, x).cast(scale.dtype) / scale, zero, dtype)


@imports("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(node: Source) -> Tensor:
    x, code = node.input(0), node.attribute("output_dtype", 0)
    source = Quantized(x, *_parameters(node, x))
    result = node.cast(dequantized(node, source), element_type(code) if code else source.scale.dtype)
    if result.dtype == source.scale.dtype == "float32":
        node.scope.weights.quantized[result] = source
    return result


def _parameters(node: Source, x: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and the zero point, shaped to broadcast against x."""
    axis, block = node.attribute("axis", 1), node.attribute("block_size", 0)

    def shaped(values: Tensor) -> Tensor:
        if values.size == 1:
            return node.reshape(values, ())
        require_rank(values, x.rank if block else 1)
        if not block:
            return node.along(values, normalize_axis(axis, x.rank), x.rank)
        return node.apply(ops.Gather(axis), values, node.apply(ops.Div(), node.positions(x.shape[axis]), block))

    return shaped(node.input(1)), shaped(node.optional(2) or node.constant(0))
