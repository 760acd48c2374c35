"""What the elementwise families share: the kinds of element that an op takes, and broadcasting."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import ClassVar

from ...dtypes import integer_range
from ...fields import dataclass
from ..op import Op, broadcast_shapes, require, require_quantized, require_same_dtype
from ..types import DType, Tensor, TensorType

NARROW_FLOATS = ("float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
"""Arithmetic on these is done in float32, and each result is rounded to the type."""


class Elements(enum.Flag):
    """The kinds of element that an elementwise op accepts."""

    BOOL = enum.auto()
    FLOAT = enum.auto()
    COMPLEX64 = enum.auto()
    INTEGER = enum.auto()
    """Integers wrap around."""
    QUANTIZED = enum.auto()
    """uint8, int8 or int16 with a quantisation. Results saturate."""
    STORED = enum.auto()
    """Integers as they are stored, whether or not they are quantised."""

    @classmethod
    def of(cls, tensor: Tensor) -> Elements:
        """All the kinds that a tensor's elements belong to."""
        if tensor.dtype.kind in "iu":
            return cls.STORED | (cls.QUANTIZED if is_quantized(tensor) else cls.INTEGER)
        if is_float(tensor.dtype):
            return cls.FLOAT
        return {"bool": cls.BOOL, "complex64": cls.COMPLEX64}.get(tensor.dtype.name, cls(0))

    def __str__(self) -> str:
        names = {"STORED": "integer", "INTEGER": "unquantised integer", "QUANTIZED": "quantised uint8, int8 or int16"}
        return " or ".join(names.get(name, name.lower()) for name, kind in Elements.__members__.items() if kind in self)


def is_float(dtype: DType) -> bool:
    """Whether `dtype` is a real floating-point type, including bfloat16 and the float8 types."""
    return dtype.name in ("float32", "float64", *NARROW_FLOATS)


def is_quantized(tensor: Tensor) -> bool:
    """Whether arithmetic treats the tensor as quantised. As in TFLite, it ignores the quantisation of wider types."""
    return tensor.quantization is not None and tensor.dtype.name in ("uint8", "int8", "int16")


def exponent_of(scale: float) -> int | None:
    """Return n if TFLite treats the scale as 2^n, and otherwise None."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def whole_bounds(low: float, high: float, dtype: DType) -> tuple[int, int]:
    """Real bounds, rounded inwards to values of an integer type."""
    least, greatest = integer_range(dtype)
    return math.ceil(min(max(low, least), greatest)), math.floor(min(max(high, least), greatest))


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Op):
    """An op on each element of inputs that broadcast against each other."""

    takes: ClassVar[Elements]
    _rejects_some_integers: ClassVar[bool] = False
    """Whether a run fails on some integers in the last input, such as a divisor of 0."""

    def rescales(self, x: Tensor) -> bool:
        """Whether the op reads this input as the real numbers that its integers stand for."""
        return Elements.QUANTIZED in self.takes and is_quantized(x)

    def result_type(self, first: Tensor, *rest: Tensor) -> TensorType:
        """The first input's type, in the shape that all the inputs broadcast to."""
        require_same_dtype(first, *rest)
        for tensor in (first, *rest):
            require(self.takes & Elements.of(tensor), f"{tensor.name!r} must be {self.takes}")
        return first.type.with_shape(broadcast_shapes(first.shape, *(tensor.shape for tensor in rest)))

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        numbers = [tensor for tensor in (*inputs, *outputs) if tensor.dtype != bool]
        if any(map(self.rescales, numbers)):
            require_quantized(*numbers)
            for tensor in numbers:
                require(tensor.dtype != "int16" or not tensor.zero_point, f"{tensor.name!r} must have zero point 0")


class Unary(Elementwise):
    """The result has the input's shape."""

    def infer(self, x: Tensor) -> TensorType:
        return self.result_type(x)


class Binary(Elementwise):
    """The result has the shape that both inputs broadcast to, as in NumPy."""

    def infer(self, a: Tensor, b: Tensor) -> TensorType:
        return self.result_type(a, b)


NUMBERS = Elements.FLOAT | Elements.INTEGER | Elements.QUANTIZED
REALS = Elements.FLOAT | Elements.QUANTIZED
STORED_NUMBERS = Elements.FLOAT | Elements.STORED
