"""TFLite's enumerations that several families share."""

from ....errors import UnsupportedError
from ....graph.ops import Activation, Padding

_ACTIVATIONS = {0: Activation.NONE, 1: Activation.RELU, 2: Activation.RELU_N1_TO_1, 3: Activation.RELU6}
_PADDINGS: dict[int, Padding] = {1: "same", 2: "valid"}


def activation(code: int) -> Activation:
    """The fused activation for a TfLiteFusedActivation code."""
    if code not in _ACTIVATIONS:
        raise UnsupportedError(f"the fused activation {code} is not a clamp")
    return _ACTIVATIONS[code]


def padding(code: int) -> Padding:
    """The padding for a TfLitePadding code."""
    if code not in _PADDINGS:
        raise UnsupportedError(f"the padding {code} is unknown")
    return _PADDINGS[code]
