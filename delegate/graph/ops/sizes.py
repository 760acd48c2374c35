"""Ops that turn open sizes into tensor values. Only backends that take open sizes receive them."""

from ...fields import dataclass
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
    """arange(count) as int32, followed by `trailing_axes` axes of extent 1."""

    count: int
    trailing_axes: int = 0

    def infer(self) -> TensorType:
        return TensorType((self.count, *[1] * self.trailing_axes), "int32")
