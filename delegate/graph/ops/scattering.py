"""Ops that write rows at positions given by a tensor of indices, which may repeat."""

from typing import Literal, get_args

from ...fields import dataclass
from ...tolerance import Tolerance
from ..op import Op, require, require_dtype, require_rank, require_same_dtype
from ..types import Tensor, TensorType
from .shape import rearranged

__all__ = ["UpdateRows"]

Combination = Literal["replace", "sum", "product", "minimum", "maximum"]


@dataclass(frozen=True, eq=False, repr=False)
class UpdateRows(Op):
    """A copy of `x` [rows, ...], in which row `indices[i]` is combined with `updates[i]`, for each i in turn.

    An update with a negative index is skipped, and an index beyond the last row raises ExecutionError. Integers are
    taken as they are stored, and wrap around. A minimum or a maximum ignores NaN among the updates.
    """

    kind: Combination = "replace"

    _tolerance = Tolerance(2e-6)
    _arithmetic = "sum"

    def infer(self, x: Tensor, indices: Tensor, updates: Tensor) -> TensorType:
        require(self.kind in get_args(Combination), f"the kind must be one of {get_args(Combination)}")
        require_same_dtype(x, updates)
        is_number = x.dtype.kind in "iu" or x.dtype in ("float32", "float64")
        require(is_number or self.kind == "replace", f"there is no {self.kind} of {x.dtype} updates")
        require_dtype(indices, "int32")
        require_rank(indices, 1)
        expected = (indices.size, *x.shape[1:])
        require(x.rank and updates.shape == expected, f"the updates must have the shape {list(expected)}")
        return rearranged(x, x.shape)
