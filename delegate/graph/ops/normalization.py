"""Ops that scale each element by a statistic of its row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from ...dtypes import integer_range
from ...tolerance import OF_PRODUCTS, Tolerance
from ..op import Op, normalize_axis, require, require_dtype, require_quantized
from ..types import Quantization, Tensor, TensorType

__all__ = [
    "L2Normalization",
    "LayerNormalization",
    "LocalResponseNormalization",
    "LogSoftmax",
    "RmsNormalization",
    "Softmax",
]


@dataclass(frozen=True, eq=False, repr=False)
class Normalization(Op):
    """The result has the input's shape. A quantised one has a fixed scale and zero point, which are the default."""

    axis: int = -1

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        fixed = self.infer(*inputs)
        if isinstance(fixed, TensorType) and fixed.quantization is not None:
            near = math.isclose(outputs[0].scale, fixed.quantization.scales[0], rel_tol=1e-3)
            require(
                near and outputs[0].zero_point == fixed.quantization.zero_points[0],
                f"the output must have {fixed.quantization}",
            )

    def _is_quantized(self, x: Tensor, *integer_types: str) -> bool:
        """Also checks the input."""
        normalize_axis(self.axis, x.rank)
        require_dtype(x, "float32", *integer_types)
        if x.dtype.kind != "f":
            require_quantized(x)
        return x.dtype.kind != "f"


@dataclass(frozen=True, eq=False, repr=False)
class Softmax(Normalization):
    """Of beta * x. An 8-bit input may have the `dtype` int16 for its result."""

    beta: float = 1.0
    dtype: DTypeLike | None = None

    _tolerance = Tolerance(4e-6)

    def infer(self, x: Tensor) -> TensorType:
        dtype = x.dtype if self.dtype is None else np.dtype(self.dtype)
        require(dtype == x.dtype or (x.dtype.itemsize == 1 and dtype == "int16"), f"the result cannot be {dtype}")
        if not self._is_quantized(x, "uint8", "int8", "int16"):
            return x.type
        if x.dtype == "int16":
            require(0 <= self.beta * x.scale < 2**127, "beta times the scale must lie between 0 and 2^127")
            return TensorType(x.shape, dtype, Quantization(2**-15))
        _require_exponent(x, self.beta)
        return TensorType(x.shape, dtype, Quantization(256.0**-dtype.itemsize, integer_range(dtype)[0]))

    def table_steps(self, x: Tensor) -> float:
        """For int16: from steps of `x` to those of the table of powers. TFLite's shift counts only up to 31."""
        fraction, shift = math.frexp(float(np.float32(x.scale * self.beta)) / (10 / 65535))
        return math.ldexp(fraction, shift % 32 if shift > 0 else shift)


class LogSoftmax(Normalization):
    """The logarithm of the softmax along `axis`."""

    _tolerance = Tolerance(1e-6, absolute=4e-6)

    def infer(self, x: Tensor) -> TensorType:
        if not self._is_quantized(x, "uint8", "int8"):
            return x.type
        _require_exponent(x, 1)
        return TensorType(x.shape, x.dtype, Quantization(1 / 16, integer_range(x.dtype)[1]))


@dataclass(frozen=True, eq=False, repr=False)
class L2Normalization(Normalization):
    """Divides by the Euclidean norm, or by `epsilon` if a float norm is smaller."""

    epsilon: float = 1e-6

    _tolerance = Tolerance(4e-6)

    def infer(self, x: Tensor) -> TensorType:
        if not self._is_quantized(x, "uint8", "int8"):
            return x.type
        return TensorType(x.shape, x.dtype, Quantization(1 / 128, integer_range(x.dtype)[0] + 128))


@dataclass(frozen=True, eq=False, repr=False)
class Standardization(Op):
    """Along the last axis. A gain and a bias are nodes of their own.

    With `finite_squares`, each square is held within the range of float32, as by TFLite's MUL. With `finite`, so are
    the sum under the root and the result, or for a LayerNormalization that sum and x - mean(x).
    """

    epsilon: float = 1e-5
    finite: bool = False
    finite_squares: bool = False

    _tolerance = OF_PRODUCTS

    def infer(self, x: Tensor) -> TensorType:
        require_dtype(x, "float32")
        require(x.rank, "the input cannot be a scalar")
        return x.type


class RmsNormalization(Standardization):
    """x / sqrt(mean(x²) + epsilon)."""


class LayerNormalization(Standardization):
    """The RmsNormalization of x - mean(x)."""


@dataclass(frozen=True, eq=False, repr=False)
class LocalResponseNormalization(Op):
    """x / (bias + alpha * s)^beta, where s sums the squares of `size` channels from `before` below x's own."""

    size: int
    before: int
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5

    _tolerance = Tolerance(4e-6)

    def infer(self, x: Tensor) -> TensorType:
        require_dtype(x, "float32")
        require(x.rank, "the input needs a channel axis")
        require(0 <= self.before <= self.size, "`before` must lie between 0 and `size`")
        return x.type


def _require_exponent(x: Tensor, beta: float) -> None:
    require(beta * x.scale > 2**-26, "beta times the scale is too small for fixed point")
