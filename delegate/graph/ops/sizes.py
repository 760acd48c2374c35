"""The op through which open sizes become values. Only a backend that takes open sizes meets it."""

from dataclasses import dataclass

from ..op import Op
from ..types import TensorType


@dataclass(frozen=True)
class SizeValues(Op):
    """An integer tensor with these elements, in row-major order."""

    values: tuple[int, ...]
    type: TensorType

    def infer(self) -> TensorType:
        return self.type
