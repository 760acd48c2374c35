"""Ops that read or change a shape and leave the elements as they are."""

import math
from collections.abc import Iterable

from ...fields import dataclass
from ..op import Op, broadcast_shapes, require
from ..types import Tensor, TensorType

__all__ = ["BroadcastTo", "Reshape"]


def rearranged(x: Tensor, shape: Iterable[int]) -> TensorType:
    """The type of `x` with a new shape. Rejects per-channel scales, which would no longer match their elements."""
    require(not (x.quantization and x.quantization.per_channel), f"{x.name!r} must not have a scale per channel")
    return x.type.with_shape(shape)


@dataclass(frozen=True, eq=False, repr=False)
class Reshape(Op):
    """The same elements in a new `shape`. One extent may be -1, and is then inferred from the others."""

    shape: tuple[int, ...]

    def infer(self, x: Tensor) -> TensorType:
        shape = list(self.shape)
        if shape.count(-1) == 1:
            # As in TFLite, extents of 0 on both sides cancel, so that an empty tensor can be reshaped.
            known = math.prod(extent for extent in shape if extent > 0)
            total = math.prod(filter(None, x.shape)) if 0 in shape else x.size
            shape[shape.index(-1)] = total // known
        require(
            all(extent >= 0 for extent in shape) and math.prod(shape) == x.size, f"cannot reshape to {list(self.shape)}"
        )
        return x.type.with_shape(shape)


@dataclass(frozen=True, eq=False, repr=False)
class BroadcastTo(Op):
    """x, repeated to fill `shape` as in NumPy."""

    shape: tuple[int, ...]

    def infer(self, x: Tensor) -> TensorType:
        result = rearranged(x, self.shape)
        require(broadcast_shapes(x.shape, result.shape) == result.shape, f"cannot broadcast to {list(self.shape)}")
        return result
