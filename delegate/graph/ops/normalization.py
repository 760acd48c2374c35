"""Ops that scale each element by a statistic of its row."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ...dtypes import integer_range
from ...fields import dataclass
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
    """The result has the input's shape. If it is quantised, the op fixes its scale and zero point."""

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
        """Check the input's axis and type, and return whether it is quantised."""
        normalize_axis(self.axis, x.rank)
        require_dtype(x, "float32", *integer_types)
        if x.dtype.kind != "f":
            require_quantized(x)
        return x.dtype.kind != "f"


@dataclass(frozen=True, eq=False, repr=False)
class Softmax(Normalization):
    """softmax(beta * x) along `axis`. For an 8-bit input, `dtype` may widen the result to int16."""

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
        """For int16: the factor from stored inputs to positions in the exp table. As in TFLite, shifts wrap at 32."""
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
    """Normalises along the last axis. A gain and a bias are separate nodes.

    With `finite_squares`, each square is clamped to the range of float32, as TFLite's MUL does. `finite` clamps the sum
    under the root in the same way, and also the result of an RmsNormalization or the x - mean(x) of a
    LayerNormalization.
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
    """x / (bias + alpha * s)^beta, where s is the sum of squares of `size` channels, starting `before` below x's."""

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
