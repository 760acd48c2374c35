"""The ops through which open sizes become values. Only a backend that takes open sizes meets them."""

from dataclasses import dataclass

from ..op import Op
from ..types import TensorType


@dataclass(frozen=True, eq=False, repr=False)
class SizeValues(Op):
    """An integer tensor with these elements, in row-major order."""

    values: tuple[int, ...]
    type: TensorType

    def infer(self) -> TensorType:
        return self.type


@dataclass(frozen=True, eq=False, repr=False)
class Counting(Op):
    """The int32 numbers below `count`, along an axis that is followed by some of extent 1."""

    count: int
    trailing_axes: int = 0

    def infer(self) -> TensorType:
        return TensorType((self.count, *[1] * self.trailing_axes), "int32")
