"""Activation functions."""

import math
from collections.abc import Sequence

from ...fields import dataclass
from ...tolerance import Tolerance
from ..op import broadcast_shapes, require, require_dtype
from ..types import Tensor, TensorType
from .elementwise import NUMBERS, REALS, Elementwise, Unary, exponent_of

__all__ = ["Clamp", "Elu", "Gelu", "HardSwish", "LeakyRelu", "Logistic", "Prelu", "Tanh"]


@dataclass(frozen=True, eq=False, repr=False)
class Clamp(Unary):
    """x, clamped between `low` and `high`; `Clamp(0)` is a ReLU. NaN stays NaN."""

    low: float = -math.inf
    high: float = math.inf

    takes = NUMBERS

    def infer(self, x: Tensor) -> TensorType:
        require(self.low <= self.high, f"no number lies between {self.low} and {self.high}")
        return self.result_type(x)


@dataclass(frozen=True, eq=False, repr=False)
class LeakyRelu(Unary):
    """x, times `alpha` where it is negative."""

    alpha: float

    takes = REALS

    def infer(self, x: Tensor) -> TensorType:
        require(math.isfinite(self.alpha), "alpha must be finite")
        return self.result_type(x)


class Prelu(Elementwise):
    """x, times the tensor `alpha` where it is negative. For int16, alpha is int8."""

    takes = NUMBERS

    def infer(self, x: Tensor, alpha: Tensor) -> TensorType:
        if x.dtype != "int16" or not self.rescales(x):
            return self.result_type(x, alpha)
        require_dtype(alpha, "int8")
        return x.type.with_shape(broadcast_shapes(x.shape, alpha.shape))


class Elu(Unary):
    """x, or exp(x) - 1 where it is negative."""

    takes = REALS
    _tolerance = Tolerance(1e-6)


@dataclass(frozen=True, eq=False, repr=False)
class Gelu(Unary):
    """x * Φ(x), where Φ is the standard normal distribution function. `approximate` uses the usual tanh formula."""

    approximate: bool = False

    takes = REALS
    _tolerance = Tolerance(1e-6, absolute=1e-6)


class HardSwish(Unary):
    """x * clamp(x + 3, 0, 6) / 6."""

    takes = REALS
    _tolerance = Tolerance(1e-6)

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check(inputs, outputs)
        (x,), (output,) = inputs, outputs
        if self.rescales(x):
            require_dtype(x, "uint8", "int8")
            require(x.scale < 128 * output.scale, "the output's scale must exceed 1/128 of the input's")


class Sigmoidal(Unary):
    """An int16 input's scale is at most 4, and an int16 output's is 1/32768."""

    takes = REALS

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check(inputs, outputs)
        (x,), (output,) = inputs, outputs
        if x.dtype == "int16":
            require(exponent_of(output.scale) == -15, "an int16 output must have the scale 1/32768")
            require(x.scale <= 4, "an int16 input must have a scale of at most 4")


class Logistic(Sigmoidal):
    """1 / (1 + exp(-x))."""

    _tolerance = Tolerance(1e-6, absolute=2e-8)


class Tanh(Sigmoidal):
    """The hyperbolic tangent."""

    _tolerance = Tolerance(1e-6)
