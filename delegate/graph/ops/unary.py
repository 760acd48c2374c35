"""Mathematical functions of one element."""

import numpy as np
from numpy.typing import DTypeLike

from ...fields import dataclass
from ...tolerance import Tolerance
from ..op import require
from ..types import Tensor, TensorType
from .elementwise import NUMBERS, REALS, STORED_NUMBERS, Elements, Unary

__all__ = ["Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Round", "Rsqrt", "Sign", "Sin", "Sqrt", "Square"]


@dataclass(frozen=True, eq=False, repr=False)
class Abs(Unary):
    """|x|. For a signed integer, `dtype` may be the unsigned type of the same width, in which no result overflows."""

    dtype: DTypeLike | None = None

    takes = NUMBERS

    def infer(self, x: Tensor) -> TensorType:
        result = self.result_type(x)
        if self.dtype is None or TensorType((), self.dtype).dtype == x.dtype:
            return result
        require(
            x.dtype.kind == "i" and not x.quantization and np.dtype(self.dtype) == f"u{x.dtype.itemsize}",
            "dtype can only turn an unquantised signed integer into the unsigned one of its width",
        )
        return TensorType(x.shape, self.dtype)


class Neg(Unary):
    """-x."""

    takes = STORED_NUMBERS


class Sign(Unary):
    """-1, 0 or 1. NaN stays NaN."""

    takes = Elements.FLOAT | Elements.INTEGER


class Square(Unary):
    """x²."""

    takes = Elements.FLOAT | Elements.INTEGER


class Floor(Unary):
    """The greatest whole number that is not above x."""

    takes = Elements.FLOAT


class Ceil(Unary):
    """The least whole number that is not below x."""

    takes = Elements.FLOAT


class Round(Unary):
    """The nearest whole number, with ties rounded to even."""

    takes = Elements.FLOAT


class Sqrt(Unary):
    """The square root. A quantised one rounds down, and is an error for a negative number."""

    takes = REALS
    _rejects_some_integers = True


class Rsqrt(Unary):
    """1 / sqrt(x). A quantised one is an error for a negative number."""

    takes = REALS
    _rejects_some_integers = True


class Exp(Unary):
    """e to the power x."""

    takes = REALS
    _tolerance = Tolerance(1e-6)


class Log(Unary):
    """The natural logarithm. A quantised result is its type's smallest value wherever x is not positive."""

    takes = REALS
    _tolerance = Tolerance(1e-6)


class Sin(Unary):
    """The sine of x radians."""

    takes = Elements.FLOAT
    _tolerance = Tolerance(1e-6)


class Cos(Unary):
    """The cosine of x radians."""

    takes = Elements.FLOAT
    _tolerance = Tolerance(1e-6)


class Erf(Unary):
    """The error function."""

    takes = Elements.FLOAT
    _tolerance = Tolerance(1e-6)
