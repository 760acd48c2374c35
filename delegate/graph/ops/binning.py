"""Ops that give each element the number of the group that it belongs to."""

from ..op import Op, require_dtype, require_rank, require_same_dtype
from ..types import Tensor, TensorType
from .shape import rearranged

__all__ = ["Bucketize", "Unique"]


class Bucketize(Op):
    """For each element, the int32 count of the `boundaries` that are not above it. They must be in rising order."""

    def infer(self, x: Tensor, boundaries: Tensor) -> TensorType:
        require_dtype(x, "float32", "float64")
        require_same_dtype(x, boundaries)
        require_rank(boundaries, 1)
        return TensorType(x.shape, "int32")


class Unique(Op):
    """A vector's distinct values in the order of their first appearance, then zeros; the int32 index of each element
    among them; and their count. All NaNs are one value.

    Pass that count to `Graph.output` as the length, to get the distinct values alone.
    """

    def infer(self, x: Tensor) -> tuple[TensorType, ...]:
        require_dtype(x, "float32", "uint8", "int8", "int16", "int32", "int64")
        require_rank(x, 1)
        return rearranged(x, x.shape), TensorType(x.shape, "int32"), TensorType((), "int32")
