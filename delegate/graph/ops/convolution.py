"""Convolutions. Images are [batch, height, width, channels], and volumes have a depth before the height."""

from dataclasses import field
from typing import ClassVar

from ...fields import dataclass
from ...tolerance import OF_PRODUCTS
from ..op import Op, require, require_dtype, require_rank
from ..types import Shape, Tensor, TensorType
from .attributes import Activation, Padding, Window, slide
from .weighted import require_weighted

__all__ = ["Conv2D", "Conv3D", "DepthwiseConv2D", "IntegerConv2D", "TransposeConv2D", "TransposeConv3D"]


@dataclass(frozen=True, eq=False, repr=False)
class Convolution(Op):
    """The result is [batch, the `outputs` of each of `windows`, output channels]. A bias is [output channels]."""

    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    padding: Padding = "valid"
    activation: Activation = Activation.NONE
    finite: bool = field(default=False, kw_only=True)
    """Whether infinity is clamped to the largest float, as in TFLite."""

    weight_axes: ClassVar[tuple[int, ...]] = (0, 1, 2, 3)
    """The transposition that brings the weights to [output channels, *window, input channels]."""

    _tolerance = OF_PRODUCTS
    _arithmetic = "sum"

    def windows(self, x: Tensor, weights: Tensor) -> tuple[Window, ...]:
        """How the weights slide along each spatial axis of `x`, with the padding worked out."""
        return self._slide(x.shape[1:-1], weights)

    def is_asymmetric(self, x: Tensor, weights: Tensor) -> bool:
        """Whether a dynamic-range input is quantised with a zero point. TFLite decides that from the weights."""
        return True

    def _slide(self, extents: Shape, weights: Tensor) -> tuple[Window, ...]:
        sizes = [weights.shape[axis] for axis in self.weight_axes[1:-1]]
        return slide(extents, sizes, self.stride, self.dilation, self.padding)

    def _result(self, x: Tensor, weights: Tensor, bias: Tensor | None) -> TensorType:
        require_rank(x, len(self.weight_axes))
        require_rank(weights, x.rank)
        require(weights.size and x.shape[-1], "the weights and the input's channels cannot be empty")
        if x.rank == 5:
            require_dtype(weights, "float32")
        require_weighted(x, weights, bias, self.weight_axes[0])
        require(weights.dtype != "int16", "the weights cannot be int16")
        require(weights.dtype == "uint8" or not weights.zero_point, "signed weights must have a zero point of 0")
        extents = [window.outputs for window in self.windows(x, weights)]
        return x.type.with_shape((x.shape[0], *extents, weights.shape[self.weight_axes[0]]))


class Conv2D(Convolution):
    """Weights are [output channels, height, width, input channels / groups]."""

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> TensorType:
        result = self._result(x, weights, bias)
        groups, remainder = divmod(x.shape[3], weights.shape[3])
        require(not remainder and weights.shape[0] % groups == 0, "the channels do not divide into groups")
        return result

    def is_asymmetric(self, x: Tensor, weights: Tensor) -> bool:
        scales = weights.quantization.scales if weights.quantization else ()
        return len(set(scales)) > 1 or x.shape[3] != weights.shape[3]


class DepthwiseConv2D(Convolution):
    """Weights are [1, height, width, input channels * multiplier]."""

    weight_axes = (3, 1, 2, 0)

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> TensorType:
        result = self._result(x, weights, bias)
        require(weights.shape[0] == 1, "the weights' first extent must be 1")
        require(weights.shape[3] % x.shape[3] == 0, "the output channels must be a multiple of the input's")
        return result


@dataclass(frozen=True, eq=False, repr=False)
class IntegerConv2D(Op):
    """The int32 sums of (x - zero_point) * weights, both int8 as they are stored. Otherwise like Conv2D."""

    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    padding: Padding = "valid"
    zero_point: int = 0

    def windows(self, x: Tensor, weights: Tensor) -> tuple[Window, ...]:
        """How the weights slide along the height and the width of `x`, with the padding worked out."""
        return slide(x.shape[1:3], weights.shape[1:3], self.stride, self.dilation, self.padding)

    def infer(self, x: Tensor, weights: Tensor) -> TensorType:
        for tensor in x, weights:
            require_rank(tensor, 4)
            require_dtype(tensor, "int8")
        require(-128 <= self.zero_point < 128, "the zero point must be an int8")
        require(weights.size and x.shape[3], "the weights and the input's channels cannot be empty")
        groups, remainder = divmod(x.shape[3], weights.shape[3])
        require(not remainder and weights.shape[0] % groups == 0, "the channels do not divide into groups")
        return TensorType((x.shape[0], *(w.outputs for w in self.windows(x, weights)), weights.shape[0]), "int32")


@dataclass(frozen=True, eq=False, repr=False)
class Conv3D(Convolution):
    """Weights are [depth, height, width, input channels, output channels], in float32."""

    stride: tuple[int, ...] = (1, 1, 1)
    dilation: tuple[int, ...] = (1, 1, 1)
    weight_axes = (4, 0, 1, 2, 3)

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> TensorType:
        result = self._result(x, weights, bias)
        require(weights.shape[3] == x.shape[4], f"the weights must have {x.shape[4]} input channels")
        return result


@dataclass(frozen=True, eq=False, repr=False)
class TransposedConvolution(Convolution):
    """The transpose of a convolution with these attributes that maps the spatial extents `size` to the input's."""

    size: tuple[int, ...] = field(kw_only=True)

    def windows(self, x: Tensor, weights: Tensor) -> tuple[Window, ...]:
        """The windows of the forward convolution, which slide over this op's output."""
        require(
            len(self.size) == x.rank - 2 and all(n > 0 for n in self.size),
            f"the size needs {x.rank - 2} positive extents",
        )
        return self._slide(self.size, weights)

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> TensorType:
        batch, *extents, channels = self._result(x, weights, bias).shape
        require(weights.shape[-1] == x.shape[-1], f"the weights must have {x.shape[-1]} input channels")
        require(tuple(extents) == x.shape[1:-1], f"a size of {list(self.size)} needs an input of extents {extents}")
        require(all(extents), "the input's extents cannot be 0")
        return x.type.with_shape((batch, *self.size, channels))


class TransposeConv2D(TransposedConvolution):
    """Weights are [output channels, height, width, input channels]."""


@dataclass(frozen=True, eq=False, repr=False)
class TransposeConv3D(TransposedConvolution):
    """Weights are [depth, height, width, output channels, input channels], in float32."""

    stride: tuple[int, ...] = (1, 1, 1)
    dilation: tuple[int, ...] = (1, 1, 1)
    weight_axes = (3, 0, 1, 2, 4)
