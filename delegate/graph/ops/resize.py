"""Ops that resample [batch, height, width, channels] to another height and width."""

import numpy as np

from ...fields import dataclass
from ...tolerance import Tolerance
from ..op import Op, require, require_dtype, require_rank
from ..types import Tensor, TensorType

__all__ = ["ResizeBilinear", "ResizeNearestNeighbor"]


@dataclass(frozen=True, eq=False, repr=False)
class Resize(Op):
    """`size` is the new (height, width). Integers are resampled as they are stored.

    `align_corners` makes the first and the last samples coincide with the input's. `half_pixel_centers` puts a sample
    in the middle of its pixel, and not at its corner.
    """

    size: tuple[int, ...]
    align_corners: bool = False
    half_pixel_centers: bool = False

    def spans(self, extent: int, size: int) -> tuple[int, int]:
        """(input steps, output steps) that cover the same distance along an axis."""
        return (extent - 1, size - 1) if self.align_corners and size > 1 else (extent, size)

    def step(self, extent: int, size: int) -> np.float32:
        """The distance between samples, in pixels of the input."""
        old, new = self.spans(extent, size)
        return np.float32(old) / np.float32(new)

    def infer(self, x: Tensor) -> TensorType:
        require_rank(x, 4)
        require(len(self.size) == 2 and all(n > 0 for n in self.size), "the size must be a positive height and width")
        require(all(x.shape[1:3]), "the input has no pixels")
        require(not (x.quantization and x.quantization.per_channel), "the input cannot be quantised per channel")
        return x.type.with_shape((x.shape[0], *self.size, x.shape[3]))


class ResizeBilinear(Resize):
    """Each sample is interpolated between the four pixels around it."""

    _tolerance = Tolerance(of_largest=1e-6)

    def infer(self, x: Tensor) -> TensorType:
        require_dtype(x, "float32", "uint8", "int8", "int16")
        require(not (self.align_corners and self.half_pixel_centers), "aligned corners exclude half-pixel centres")
        return super().infer(x)


class ResizeNearestNeighbor(Resize):
    """Each sample is a copy of one pixel."""
