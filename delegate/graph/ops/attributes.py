"""Attributes that several families share: fused activations and sliding windows."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...dtypes import float_limits
from ...sizes import greatest, is_open
from ..op import require
from ..types import Array, DType

__all__ = ["Activation", "Padding", "Window"]

Padding = Literal["same", "valid"] | tuple[tuple[int, int], ...]
"""One of TFLite's two padding rules, or the number of elements added before and after each spatial axis."""
_FREE_PADDING = 2**18  # positions; backends store the padding, so more than this must be in proportion to the input


class Activation(enum.Enum):
    """A clamp on an op's result. The value is the pair of bounds."""

    NONE = (-math.inf, math.inf)
    RELU = (0.0, math.inf)
    RELU6 = (0.0, 6.0)
    RELU_N1_TO_1 = (-1.0, 1.0)

    def __repr__(self) -> str:
        return f"Activation.{self.name}"

    def bounds(self, dtype: DType, finite: bool) -> tuple[float, float]:
        """The clamp's (low, high). With `finite`, both are limited to the range of the float type, as in TFLite."""
        low, high = self.value
        greatest = float(float_limits(dtype).max) if finite else math.inf
        return max(low, -greatest), min(high, greatest)


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis: tap t of output o reads input o * stride + t * dilation - before."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    outputs: int = 1

    @property
    def span(self) -> int:
        """The number of input positions from the first tap to the last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """The number of input positions, padding included, that all the outputs' windows span together."""
        return (self.outputs - 1) * self.stride + self.span

    def covers(self, extent: int) -> Array:
        """A bool array [output, tap]: whether that tap reads an input of this extent, rather than its padding."""
        places = np.arange(self.outputs)[:, None] * self.stride + np.arange(self.size) * self.dilation - self.before
        return np.asarray((places >= 0) & (places < extent))

    def after(self, extent: int) -> int:
        """The padding that is read past the end of an input of this extent."""
        return greatest(self.reach - self.before - extent, 0)


def slide(
    extents: Sequence[int], sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int], padding: Padding
) -> tuple[Window, ...]:
    """The window along each spatial axis of an input."""
    rank = len(extents)
    require(len(sizes) == len(strides) == len(dilations) == rank, f"the window needs {rank} values per attribute")
    require(min(*sizes, *strides, *dilations) >= 1, "window sizes, strides and dilations must be positive")
    require(
        padding in ("same", "valid") if isinstance(padding, str) else len(padding) == rank,
        f"padding must be 'same', 'valid' or {rank} pairs",
    )
    windows = []
    for axis, (extent, size, stride, dilation) in enumerate(zip(extents, sizes, strides, dilations, strict=True)):
        span = Window(size, stride, dilation).span
        if padding == "same":
            outputs = -(-extent // stride)
            before = greatest((outputs - 1) * stride + span - extent, 0) // 2
        else:
            before, after = (0, 0) if isinstance(padding, str) else padding[axis]
            require(before >= 0 and after >= 0, "padding cannot be negative")
            outputs = (extent + before + after - span) // stride + 1
            require(outputs >= 0, f"a window of {span} does not fit an extent of {extent!r}")
        windows.append(Window(size, stride, dilation, before, outputs))
    require(
        math.prod(window.reach for window in windows if is_open(window.outputs) or window.outputs)
        <= 64 * math.prod(extents) + _FREE_PADDING,
        f"windows of {list(sizes)} with dilations {list(dilations)} reach too far past an input of {list(extents)}",
    )
    return tuple(windows)
