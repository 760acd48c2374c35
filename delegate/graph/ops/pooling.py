"""Pools over the spatial axes of [batch, ..., channels], and windows over any axes."""

from dataclasses import field
from typing import ClassVar, Literal

import numpy as np

from ...fields import dataclass
from ...tolerance import Tolerance
from ..op import Op, require, require_dtype, require_quantized, require_same_dtype
from ..types import Array, Tensor, TensorType
from .attributes import Activation, Padding, Window, slide
from .shape import rearranged

__all__ = ["AveragePool", "L2Pool", "MaxPool", "ReduceWindow"]


@dataclass(frozen=True, eq=False, repr=False)
class Pooling(Op):
    """`size` has one extent per spatial axis. Strides and dilations are 1 unless given.
    The result is [batch, the `outputs` of each of `windows`, channels].

    Integers are pooled as they are stored. With `finite`, infinity is clamped to the largest float, as in TFLite.
    """

    size: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    padding: Padding = "valid"
    activation: Activation = Activation.NONE
    finite: bool = field(default=True, kw_only=True)

    dtypes: ClassVar[tuple[str, ...]] = ("float32", "uint8", "int8", "int16")

    def windows(self, x: Tensor) -> tuple[Window, ...]:
        """How the window slides along each spatial axis of `x`, with the padding worked out."""
        ones = (1,) * len(self.size)
        return slide(x.shape[1:-1], self.size, self.stride or ones, self.dilation or ones, self.padding)

    def counts(self, x: Tensor) -> list[Array]:
        """For each spatial axis, how many taps of each window take part."""
        return list(map(_taps_within, self.windows(x), x.shape[1:-1]))

    def infer(self, x: Tensor) -> TensorType:
        require(x.rank >= 3, "the input needs a batch axis, a spatial axis and a channel axis")
        require_dtype(x, *self.dtypes)
        if x.dtype.kind != "f":
            require_quantized(x)
        result = x.type.with_shape((x.shape[0], *(window.outputs for window in self.windows(x)), x.shape[-1]))
        for window, extent in zip(self.windows(x), x.shape[1:-1], strict=True):
            require(self._has_taps(window, extent), "a window lies wholly in the padding")
        return result

    def _has_taps(self, window: Window, extent: int) -> bool:
        if not window.outputs:
            return True
        if window.dilation <= extent:  # then no window can have taps on both sides of the input and none inside
            return window.before < window.span and (window.outputs - 1) * window.stride - window.before < extent
        return bool(_taps_within(window, extent).all())


@dataclass(frozen=True, eq=False, repr=False)
class AveragePool(Pooling):
    """The mean of each window. Padding is ignored, or with `count_padding` counted as zeros."""

    count_padding: bool = False

    _tolerance = Tolerance(1e-6, absolute=1e-6)
    _arithmetic = "sum"

    def counts(self, x: Tensor) -> list[Array]:
        if self.count_padding:
            return [np.full(window.outputs, window.size) for window in self.windows(x)]
        return super().counts(x)

    def _has_taps(self, window: Window, extent: int) -> bool:
        return self.count_padding or super()._has_taps(window, extent)


class MaxPool(Pooling):
    """The maximum of each window, ignoring NaN."""


class L2Pool(Pooling):
    """The root mean square of each window."""

    dtypes = ("float32",)
    _tolerance = Tolerance(1e-6, absolute=1e-6)


@dataclass(frozen=True, eq=False, repr=False)
class ReduceWindow(Op):
    """Reduces each window that lies wholly within `x`, starting from the scalar `initial`. Windows span all axes.

    Integers are taken as they are stored, and wrap around. A minimum or a maximum ignores NaN in `x`.
    """

    kind: Literal["sum", "product", "minimum", "maximum"]
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]

    _tolerance = Tolerance(2e-6, 2e-6)
    _arithmetic = "sum"

    def infer(self, x: Tensor, initial: Tensor) -> TensorType:
        require(self.kind in ("sum", "product", "minimum", "maximum"), f"{self.kind!r} is not a kind of reduction")
        require_dtype(x, "float32", "float64", "uint8", "int8", "int16", "int32", "int64")
        require_same_dtype(x, initial)
        require(initial.size == 1, "the initial value must be one element")
        for numbers in self.size, self.stride, self.dilation:
            is_valid = len(numbers) == x.rank and min(numbers, default=1) > 0
            require(is_valid, "each axis needs a positive size, stride and dilation")
        axes = zip(x.shape, self.size, self.stride, self.dilation, strict=True)
        return rearranged(x, (max((n - (size - 1) * step - 1) // stride + 1, 0) for n, size, stride, step in axes))


def _taps_within(window: Window, extent: int) -> Array:
    starts = np.arange(window.outputs) * window.stride - window.before
    first, end = (np.clip(-((starts - edge) // window.dilation), 0, window.size) for edge in (0, extent))
    return np.asarray(end - first)
