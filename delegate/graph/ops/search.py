"""Ops that find elements. On a tie the first element wins, and NaN loses to every number."""

import numpy as np
from numpy.typing import DTypeLike

from ...dtypes import integer_range
from ...fields import dataclass
from ..op import Op, normalize_axis, require, require_dtype
from ..types import Tensor, TensorType

__all__ = ["ArgMax", "ArgMin", "NonZero", "TopK"]

_ORDERED = ("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float32", "float64")


@dataclass(frozen=True, eq=False, repr=False)
class ArgExtremum(Op):
    """The result is an index along `axis`, and that axis is removed."""

    axis: int = -1
    dtype: DTypeLike = "int64"

    def infer(self, x: Tensor) -> TensorType:
        axis = normalize_axis(self.axis, x.rank)
        _require_searchable(x, axis, self.dtype)
        require(x.shape[axis], "there is nothing to choose from")
        return TensorType(x.shape[:axis] + x.shape[axis + 1 :], self.dtype)


class ArgMax(ArgExtremum):
    """The index of the greatest element."""


class ArgMin(ArgExtremum):
    """The index of the least element."""


@dataclass(frozen=True, eq=False, repr=False)
class TopK(Op):
    """The `k` greatest elements along the last axis, in descending order, and their indices as `dtype`."""

    k: int
    dtype: DTypeLike = "int32"

    def infer(self, x: Tensor) -> tuple[TensorType, TensorType]:
        _require_searchable(x, normalize_axis(-1, x.rank), self.dtype)
        require(0 <= self.k <= x.shape[-1], f"cannot take {self.k} of {x.shape[-1]} elements")
        shape = (*x.shape[:-1], self.k)
        return x.type.with_shape(shape), TensorType(shape, self.dtype)


class NonZero(Op):
    """The coordinates of each element whose stored value is not 0, padded with rows of zeros, and their count.

    To get the rows without the padding, pass the count to `Graph.output` as the length.
    """

    def infer(self, x: Tensor) -> tuple[TensorType, TensorType]:
        require_dtype(x, *_ORDERED)
        return TensorType((x.size, x.rank), "int64"), TensorType((), "int32")


def _require_searchable(x: Tensor, axis: int, index_type: DTypeLike) -> None:
    require_dtype(x, *_ORDERED)
    require(not (x.quantization and x.quantization.per_channel), "the input cannot be quantised per channel")
    require(np.dtype(index_type).name in ("int16", "int32", "int64"), "indices must be int16, int32 or int64")
    require(x.shape[axis] - 1 <= integer_range(index_type)[1], f"{np.dtype(index_type)} cannot hold every index")
