"""What the translations of all ops with weights share."""

import numpy as np

from ....errors import UnsupportedError
from ....graph import Quantization, Tensor, TensorType
from ..source import Source


def signed(weights: Tensor, x: Tensor) -> Tensor:
    """Reinterpret dynamic-range uint8 weights as int8. Converters stored them that way before TFLite had int8."""
    if x.dtype != np.float32 or weights.dtype != np.uint8:
        return weights
    if weights.data is None:
        raise UnsupportedError("uint8 weights for a float input must be constant")
    type_ = TensorType(weights.shape, np.int8, Quantization(weights.scale))
    return Tensor(weights.name, type_, weights.data.view(np.int8))


def operands(node: Source, x: int = 0, weights: int = 1, bias: int = 2) -> list[Tensor]:
    """The input, the weights and the bias if there is one, from these positions."""
    tensors = [node.input(x), signed(node.input(weights), node.input(x))]
    return [*tensors, node.input(bias)] if node.has_input(bias) else tensors
