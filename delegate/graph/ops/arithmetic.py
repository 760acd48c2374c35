"""Elementwise arithmetic on operands that broadcast."""

from collections.abc import Sequence

from ...fields import dataclass
from ...tolerance import Tolerance
from ..op import require, require_dtype
from ..types import DType, Tensor, TensorType
from .attributes import Activation
from .elementwise import NUMBERS, STORED_NUMBERS, Binary, Elements, Elementwise, exponent_of, is_float

__all__ = [
    "Add",
    "Atan2",
    "Div",
    "FloorDiv",
    "FloorMod",
    "Maximum",
    "Minimum",
    "Mul",
    "Pow",
    "Remainder",
    "SquaredDifference",
    "Sub",
]


@dataclass(frozen=True, eq=False, repr=False)
class Clamped(Elementwise):
    """Arithmetic with a fused activation. With `finite`, infinity is clamped to the largest float, as in TFLite."""

    activation: Activation = Activation.NONE
    finite: bool = False

    def infer(self, a: Tensor, b: Tensor) -> TensorType:
        return self.result_type(a, b)

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check(inputs, outputs)
        require(inputs[0].dtype.kind != "c" or self.activation is Activation.NONE, "complex numbers have no order")

    def bounds(self, dtype: DType) -> tuple[float, float]:
        """The range to which an unquantised result is clamped."""
        return self.activation.bounds(dtype, self.finite and is_float(dtype))


@dataclass(frozen=True, eq=False, repr=False)
class Additive(Clamped):
    """With `round_operands`, quantised operands are first rounded to the output's scale.

    TFLite does that for int16 when all scales are powers of two. `round_operands` is valid only with such scales.
    """

    round_operands: bool = False

    takes = NUMBERS

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check(inputs, outputs)
        require(len(inputs) == 2 or not self.rescales(inputs[0]), "a quantised sum takes two inputs")
        require(
            not self.round_operands or operand_shifts(inputs, outputs[0].scale),
            "round_operands needs scales that are powers of two, and none coarser than the output's",
        )


def operand_shifts(inputs: Sequence[Tensor], scale: float) -> list[int]:
    """The right shift that converts each input to `scale`; an empty list if shifts cannot do that."""
    target = exponent_of(scale)
    exponents = [exponent_of(tensor.scale) for tensor in inputs]
    shifts = [-1 if target is None or exponent is None else target - exponent for exponent in exponents]
    return shifts if all(0 <= shift < 31 for shift in shifts) else []


class Add(Additive):
    """The sum of one or more inputs, added from left to right. A quantised sum takes exactly two."""

    def infer(self, a: Tensor, *rest: Tensor) -> TensorType:
        return self.result_type(a, *rest)


class Sub(Additive):
    """a - b."""


class Mul(Clamped):
    """a * b."""

    takes = NUMBERS | Elements.COMPLEX64


class Div(Clamped):
    """a / b. Integers round towards zero. For integers, quantised or not, a divisor of zero is an error.

    The smallest integer divided by -1 wraps around, or with `finite` gives the largest.

    Quantised division reproduces a bug in TFLite: a quotient far below the output's scale can come out as any value. To
    avoid it, divide the dequantised tensors.
    """

    takes = NUMBERS
    _rejects_some_integers = True


class Pow(Clamped):
    """a to the power b. For integers, a negative exponent is an error."""

    takes = Elements.FLOAT | Elements.INTEGER
    _rejects_some_integers = True
    _tolerance = Tolerance(2e-6)


class FloorDiv(Binary):
    """a / b, rounded down. A divisor of zero is an error."""

    takes = STORED_NUMBERS
    _rejects_some_integers = True


class FloorMod(Binary):
    """The remainder of FloorDiv, which has the sign of b. For integers, a divisor of zero is an error."""

    takes = STORED_NUMBERS
    _rejects_some_integers = True


class Remainder(Binary):
    """The remainder of a / b rounded towards zero, which has the sign of a. Otherwise like FloorMod."""

    takes = Elements.FLOAT | Elements.INTEGER
    _rejects_some_integers = True


class Atan2(Binary):
    """The angle of the point (x, y) = (b, a)."""

    takes = Elements.FLOAT
    _tolerance = Tolerance(1e-6)


class SquaredDifference(Binary):
    """(a - b)²."""

    takes = NUMBERS

    def infer(self, a: Tensor, b: Tensor) -> TensorType:
        if self.rescales(a):
            require_dtype(a, "uint8", "int8")
        return self.result_type(a, b)


class Extremum(Elementwise):
    """Quantised inputs are compared by their stored values."""

    takes = STORED_NUMBERS

    def infer(self, first: Tensor, *rest: Tensor) -> TensorType:
        return self.result_type(first, *rest)


class Maximum(Extremum):
    """The greatest of one or more inputs: `a if a > b else b`, from left to right."""


class Minimum(Extremum):
    """The least of one or more inputs: `a if a < b else b`, from left to right."""
