"""Elementwise comparisons, which give bool, and selection by a bool condition."""

from ...bit_packing import NARROW_INTEGERS
from ..op import Op, broadcast_shapes, require, require_dtype, require_same_dtype
from ..types import Tensor, TensorType
from .elementwise import NUMBERS, Elements, Elementwise

__all__ = ["Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual", "Select"]


class Comparison(Elementwise):
    """Quantised operands are compared as real numbers, rounded to multiples of 1/256."""

    takes = NUMBERS

    def infer(self, a: Tensor, b: Tensor) -> TensorType:
        return TensorType(self.result_type(a, b).shape, bool)


class Equal(Comparison):
    """a == b."""

    takes = NUMBERS | Elements.BOOL


class NotEqual(Comparison):
    """a != b."""

    takes = NUMBERS | Elements.BOOL


class Less(Comparison):
    """a < b."""


class LessEqual(Comparison):
    """a <= b."""


class Greater(Comparison):
    """a > b."""


class GreaterEqual(Comparison):
    """a >= b."""


class Select(Op):
    """The stored element of `if_true` where the condition holds, and of `if_false` elsewhere. All three broadcast."""

    def infer(self, condition: Tensor, if_true: Tensor, if_false: Tensor) -> TensorType:
        require_dtype(condition, "bool")
        require_same_dtype(if_true, if_false)
        require(if_true.dtype.name not in NARROW_INTEGERS, f"{if_true.dtype} must be cast to int8 first")
        return if_true.type.with_shape(broadcast_shapes(condition.shape, if_true.shape, if_false.shape))
