"""Ops that change the element type."""

import ml_dtypes
import numpy as np

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ...graph.op import normalize_axis, require_rank
from ..source import Source, imports
from ..tensors import element_type

_QUANTIZED = ("uint8", "int8", "uint16", "int16")


@imports("Cast", "CastLike", since=6)
def cast(node: Source) -> Tensor:
    x = node.input(0)
    dtype = element_type(node.attribute("to")) if node.op == "Cast" else node.input(1).dtype
    node.attribute("round_mode", "up")  # it concerns only float8e8m0, which is refused
    if node.attribute("saturate", 1) and dtype.name.startswith("float8") and x.dtype != dtype:
        if node.opset < 24 and dtype.name.endswith("fnuz"):
            raise UnsupportedError(f"a saturating cast to {dtype} is supported from opset 24")
        greatest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        x = node.apply(ops.Clamp(-greatest, greatest), x if x.dtype == "float64" else node.cast(x, "float32"))
    return node.cast(x, dtype)


@imports("QuantizeLinear")
def quantize(node: Source) -> Tensor:
    """Spelt out, since ONNX rounds halves to even, and its integers carry no scale."""
    x, zero_point, code = node.input(0), node.optional(2), node.attribute("output_dtype", 0)
    dtype = element_type(code) if code else zero_point.dtype if zero_point else np.dtype("uint8")
    if dtype.name not in _QUANTIZED:
        raise UnsupportedError(f"the result must be {' or '.join(_QUANTIZED)}, not {dtype}")
    node.attribute("saturate", 1)  # it concerns only float8
    node.expect("precision", 0)
    scale, zero = _parameters(node, x)
    steps = node.apply(ops.Round(), node.apply(ops.Div(), node.cast(x, scale.dtype), scale))
    return node.cast(node.apply(ops.Add(), node.cast(steps, "float32"), zero), dtype)  # which saturates


@imports("DequantizeLinear")
def dequantize(node: Source) -> Tensor:
    x, code = node.input(0), node.attribute("output_dtype", 0)
    scale, zero = _parameters(node, x)
    steps = node.apply(ops.Sub(), node.cast(x, "float32"), zero)
    return node.cast(
        node.apply(ops.Mul(), steps, node.cast(scale, "float32")), element_type(code) if code else scale.dtype
    )


def _parameters(node: Source, x: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and the float32 zero point, shaped to broadcast against x."""
    node.expect("block_size", 0)
    axis = node.attribute("axis", 1)
    scale, zero = node.input(1), node.cast(node.optional(2) or node.constant(0), "float32")
    require_rank(scale, 0, 1)

    def shaped(values: Tensor) -> Tensor:
        return (
            node.reshape(values, ()) if values.size == 1 else node.along(values, normalize_axis(axis, x.rank), x.rank)
        )

    return shaped(scale), shaped(zero)
