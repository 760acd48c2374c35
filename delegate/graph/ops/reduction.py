"""Reductions and running sums."""

import math
from collections.abc import Sequence
from typing import ClassVar

from ...fields import dataclass
from ...tolerance import Tolerance
from ..op import Op, normalize_axis, require, require_dtype, require_quantized
from ..types import Tensor, TensorType

__all__ = ["CumSum", "Mean", "ReduceAll", "ReduceAny", "ReduceMax", "ReduceMin", "ReduceProd", "Sum"]

_WIDE = ("float32", "float64", "int32", "int64")


@dataclass(frozen=True, eq=False, repr=False)
class Reduction(Op):
    """Combines the elements along `axes`, or all of them if it is None. An axis may be named twice.

    The reduced axes are removed, or with `keep_dims` get extent 1.
    """

    axes: tuple[int, ...] | None = None
    keep_dims: bool = False

    dtypes: ClassVar[tuple[str, ...]] = (*_WIDE, "uint8", "int8", "int16")

    def reduced(self, x: Tensor) -> tuple[int, ...]:
        """The reduced axes, sorted and non-negative. As in TFLite, a scalar accepts any `axes`."""
        if self.axes is None or not x.rank:
            return tuple(range(x.rank))
        return tuple(sorted({normalize_axis(axis, x.rank) for axis in self.axes}))

    def count(self, x: Tensor) -> int:
        """How many elements go into each result."""
        return math.prod(x.shape[axis] for axis in self.reduced(x))

    def infer(self, x: Tensor) -> TensorType:
        require_dtype(x, *self.dtypes)
        axes = self.reduced(x)
        return x.type.with_shape(
            1 if axis in axes else extent for axis, extent in enumerate(x.shape) if self.keep_dims or axis not in axes
        )


class Accumulation(Reduction):
    """8-bit and 16-bit integers are quantised, and the result may have another scale. Wider integers wrap around."""

    _tolerance = Tolerance(2e-6, 2e-6)

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if inputs[0].dtype.name not in _WIDE:
            require_quantized(*inputs, *outputs)
        else:
            require(inputs[0].quantization == outputs[0].quantization, "only narrow integers can change their scale")


class Sum(Accumulation):
    """The sum of the elements."""

    _arithmetic = "sum"


class Mean(Accumulation):
    """The mean. For int32 and int64, it rounds towards zero. The mean of no elements is NaN, or a stored 0."""

    _arithmetic = "sum"


class ReduceProd(Accumulation):
    """The product of the elements. A quantised product is rescaled and rounded after each factor."""

    dtypes = (*_WIDE, "int8", "int16")

    def step_scale(self, x: Tensor, output: Tensor) -> float:
        """The scale that a quantised product applies after each factor."""
        return float(x.scale / output.scale ** (1 / self.count(x)))

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check(inputs, outputs)
        if inputs[0].dtype.name not in _WIDE:
            require(self.count(inputs[0]), "a quantised product needs at least one factor")
            require(self.step_scale(inputs[0], outputs[0]) < 128, "the output's scale is too small for the input's")


class Extremum(Reduction):
    """As in TFLite, it ignores NaN and starts from a finite bound, or from the first element if it reduces all axes."""

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require(inputs[0].quantization == outputs[0].quantization, "the output must be quantised like the input")


class ReduceMax(Extremum):
    """The greatest element."""


class ReduceMin(Extremum):
    """The least element."""


class ReduceAll(Reduction):
    """Whether all the elements are true."""

    dtypes = ("bool",)


class ReduceAny(Reduction):
    """Whether any element is true."""

    dtypes = ("bool",)


@dataclass(frozen=True, eq=False, repr=False)
class CumSum(Op):
    """Each element plus those before it, or after it if `reverse`. `exclusive` leaves out the element itself."""

    axis: int = 0
    exclusive: bool = False
    reverse: bool = False

    _tolerance = Tolerance(2e-6, 2e-6)
    _arithmetic = "sum"

    def infer(self, x: Tensor) -> TensorType:
        require_dtype(x, *_WIDE)
        normalize_axis(self.axis, x.rank)
        return x.type
