"""Elementwise arithmetic on operands that broadcast."""

from dataclasses import dataclass

from ..op import Op, broadcast_shapes, require, require_dtype, require_quantized, require_same_dtype
from ..types import Tensor, TensorType
from .attributes import Activation

__all__ = ["Add"]


@dataclass(frozen=True)
class Add(Op):
    """The sum of one or more inputs, from left to right; of exactly two, if they are quantised."""

    activation: Activation = Activation.NONE

    def infer(self, first: Tensor, *rest: Tensor) -> TensorType:
        require_same_dtype(first, *rest)
        require_dtype(first, "float32", "uint8", "int8")
        if first.dtype.kind != "f":
            require_quantized(first, *rest)
            require(len(rest) == 1, "a quantised sum takes two inputs")
        return first.type.with_shape(broadcast_shapes(first.shape, *(tensor.shape for tensor in rest)))
