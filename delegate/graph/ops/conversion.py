"""Ops that change the element type."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import DTypeLike

from ..op import Op, require, require_dtype, require_quantized
from ..types import Tensor, TensorType

__all__ = ["Cast", "Dequantize", "Quantize"]


@dataclass(frozen=True)
class Quantize(Op):
    """From float32, or from other quantised integers, to `dtype` with the quantisation that the output is given.

    Halves round away from zero, values out of range saturate, and NaN gives the least value.
    """

    dtype: DTypeLike

    def infer(self, x: Tensor) -> TensorType:
        require_dtype(x, "float32", "uint8", "int8", "int16", "int32")
        return TensorType(x.shape, self.dtype)

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        (x,), (output,) = inputs, outputs
        if x.dtype == "float32":
            require_dtype(output, "uint8", "int8", "int16")
            require(output.quantization, "the output needs a quantisation")
        else:
            require_dtype(output, "uint8", "int8", "int16", "int32")
            require_quantized(x, output)


@dataclass(frozen=True)
class Dequantize(Op):
    """The float32 numbers that quantised integers stand for."""

    def infer(self, x: Tensor) -> TensorType:
        require_dtype(x, "int4", "uint8", "int8", "int16", "int32")
        require(x.quantization, f"{x.name!r} must be quantised")
        return TensorType(x.shape, "float32")


@dataclass(frozen=True)
class Cast(Op):
    """The stored values as `dtype`, whatever their quantisation."""

    dtype: DTypeLike

    def infer(self, x: Tensor) -> TensorType:
        return TensorType(x.shape, self.dtype)
