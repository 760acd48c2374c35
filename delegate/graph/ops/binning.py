"""Ops that assign each element to a numbered group."""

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
    """Three outputs: a vector's distinct values, each element's int32 index among them, and their count.

    The values are in order of first appearance, and padded with zeros. All NaNs count as one value.

    To get the values without the padding, pass the count to `Graph.output` as the length.
    """

    def infer(self, x: Tensor) -> tuple[TensorType, ...]:
        require_dtype(x, "float32", "uint8", "int8", "int16", "int32", "int64")
        require_rank(x, 1)
        return rearranged(x, x.shape), TensorType(x.shape, "int32"), TensorType((), "int32")
