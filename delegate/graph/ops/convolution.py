"""Convolutions. Images are [batch, height, width, channels]."""

from dataclasses import dataclass

from ..op import Op, require, require_rank
from ..types import Tensor, TensorType
from .attributes import Activation, Padding, Window, slide
from .weighted import require_weighted

__all__ = ["Conv2D", "DepthwiseConv2D"]


@dataclass(frozen=True)
class Convolution(Op):
    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    padding: Padding = "valid"
    activation: Activation = Activation.NONE

    def windows(self, x: Tensor, weights: Tensor) -> tuple[Window, ...]:
        return slide(x.shape[1:-1], weights.shape[1:-1], self.stride, self.dilation, self.padding)

    def _result(self, x: Tensor, weights: Tensor, bias: Tensor | None, channel_axis: int) -> TensorType:
        require_rank(x, 4)
        require_rank(weights, 4)
        require(weights.size and x.shape[3], "the weights and the input's channels cannot be empty")
        require_weighted(x, weights, bias, channel_axis)
        extents = [window.outputs for window in self.windows(x, weights)]
        return x.type.with_shape((x.shape[0], *extents, weights.shape[channel_axis]))


@dataclass(frozen=True)
class Conv2D(Convolution):
    """Weights are [output channels, height, width, input channels / groups]."""

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> TensorType:
        result = self._result(x, weights, bias, channel_axis=0)
        groups, remainder = divmod(x.shape[3], weights.shape[3])
        require(not remainder and weights.shape[0] % groups == 0, "the channels do not divide into groups")
        return result


@dataclass(frozen=True)
class DepthwiseConv2D(Convolution):
    """Weights are [1, height, width, input channels * multiplier]."""

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> TensorType:
        result = self._result(x, weights, bias, channel_axis=3)
        require(weights.shape[0] == 1, "the weights' first extent must be 1")
        require(weights.shape[3] % x.shape[3] == 0, "the output channels must be a multiple of the input's")
        return result
