"""Ops that change the element type."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from ...bit_packing import NARROW_INTEGERS
from ...fields import dataclass
from ..op import Op, require, require_dtype, require_quantized
from ..types import Tensor, TensorType
from .elementwise import Elements

__all__ = ["Bitcast", "Cast", "Dequantize", "Quantize"]


@dataclass(frozen=True, eq=False, repr=False)
class Quantize(Op):
    """Quantises float32, or requantises integers, to `dtype` with the output's quantisation.

    Ties round away from zero, values out of range saturate, and NaN gives the smallest value.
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


class Dequantize(Op):
    """The float32 numbers that quantised integers stand for."""

    def infer(self, x: Tensor) -> TensorType:
        require_dtype(x, *NARROW_INTEGERS, "uint8", "int8", "int16", "int32")
        require(x.quantization, f"{x.name!r} must be quantised")
        return TensorType(x.shape, "float32")


@dataclass(frozen=True, eq=False, repr=False)
class Cast(Op):
    """Converts the stored values to `dtype`, ignoring any quantisation.

    Integers wrap around. A float becomes an integer by rounding towards zero and saturating, and NaN becomes the
    greatest integer. Floats round to the nearest. A complex number loses its imaginary part.
    """

    dtype: DTypeLike

    def infer(self, x: Tensor) -> TensorType:
        result = TensorType(x.shape, self.dtype)
        require(Elements.of(x) or x.dtype.name in NARROW_INTEGERS, f"there is no cast from {x.dtype}")
        require(Elements.of(Tensor("", result)), f"there is no cast to {result.dtype}")
        return result


@dataclass(frozen=True, eq=False, repr=False)
class Bitcast(Op):
    """Reinterprets the bytes as `dtype`. A narrower type adds a last axis, and a wider one removes it."""

    dtype: DTypeLike

    def infer(self, x: Tensor) -> TensorType:
        dtype = TensorType((), self.dtype).dtype
        is_narrow = dtype.name in ("bool", *NARROW_INTEGERS) or x.dtype.name in NARROW_INTEGERS
        require(not is_narrow, "bool, int4 and int2 do not use a whole byte")
        old, new = x.dtype.itemsize, dtype.itemsize
        if new <= old:
            return TensorType(x.shape if new == old else (*x.shape, old // new), dtype)
        require(x.shape[-1:] == (new // old,), f"the last extent must be {new // old} to make {dtype}")
        return TensorType(x.shape[:-1], dtype)
