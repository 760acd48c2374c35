"""Tensors and their types."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..bit_packing import NARROW_INTEGERS
from ..dtypes import as_dtype, integer_range
from ..errors import GraphError
from ..sizes import is_open

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

MAX_RANK = 16
MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True, init=False)
class Quantization:
    """real = scale * (stored - zero_point), with one pair for the tensor or one per index along `axis`.

    Scales are held at float32 precision, as in a TFLite file.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int

    def __init__(self, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int = 0) -> None:
        scale_array, zero_array = np.asarray(scales, np.float32).ravel(), np.asarray(zero_points, np.int64).ravel()
        if not scale_array.size or zero_array.size not in (1, scale_array.size):
            raise GraphError(f"{scale_array.size} scales do not go with {zero_array.size} zero points")
        if not (np.isfinite(scale_array) & (scale_array > 0)).all():
            raise GraphError("a quantisation scale must be positive and finite")
        object.__setattr__(self, "scales", tuple(scale_array.tolist()))
        object.__setattr__(self, "zero_points", tuple(np.broadcast_to(zero_array, scale_array.shape).tolist()))
        object.__setattr__(self, "axis", axis if scale_array.size > 1 else 0)

    @property
    def per_channel(self) -> bool:
        """Whether there is more than one scale."""
        return len(self.scales) > 1

    def __str__(self) -> str:
        if self.per_channel:
            return f"{len(self.scales)} scales on axis {self.axis}"
        return f"scale {self.scales[0]:.6g}, zero point {self.zero_points[0]}"


@dataclass(frozen=True, init=False)
class TensorType:
    """A fixed shape, an element type and an optional quantisation."""

    shape: Shape
    dtype: DType
    quantization: Quantization | None

    def __init__(self, shape: Iterable[int], dtype: DTypeLike, quantization: Quantization | None = None) -> None:
        try:
            object.__setattr__(self, "shape", tuple(n if is_open(n) else operator.index(n) for n in shape))
            object.__setattr__(self, "dtype", as_dtype(dtype))
        except TypeError as error:
            raise GraphError(f"{shape!r} and {dtype!r} are not a shape and an element type: {error}") from None
        object.__setattr__(self, "quantization", quantization)
        if self.dtype.kind in "OSUMm" or self.dtype.names or not self.dtype.isnative:
            raise GraphError(f"tensors hold plain numbers, not {self.dtype}")
        if any(extent < 0 for extent in self.shape):
            raise GraphError(f"the shape {list(self.shape)} has a negative extent")
        if len(self.shape) > MAX_RANK or math.prod(n for n in self.shape if is_open(n) or n) > MAX_ELEMENTS:
            raise GraphError(f"the shape {list(self.shape)} is past the limit of {MAX_RANK} axes or 2^31 - 1 elements")
        if quantization is not None:
            self._check_quantization(quantization)

    def _check_quantization(self, quantization: Quantization) -> None:
        if self.dtype.kind not in "iu" and self.dtype.name not in NARROW_INTEGERS:
            raise GraphError(f"only integers can be quantised, not {self.dtype}")
        axis, count = quantization.axis, len(quantization.scales)
        if count > 1 and not (0 <= axis < len(self.shape) and self.shape[axis] == count):
            raise GraphError(f"{quantization} do not fit the shape {list(self.shape)}")
        low, high = integer_range(self.dtype)
        if min(quantization.zero_points) < low or max(quantization.zero_points) > high:
            raise GraphError(f"a zero point lies outside the range of {self.dtype}")

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size in memory, with a whole byte for each int4 or int2 element."""
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Iterable[int]) -> TensorType:
        """The same element type and quantisation, in another shape."""
        return TensorType(shape, self.dtype, self.quantization)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" + (f" ({self.quantization})" if self.quantization else "")


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A value in a graph. Tensors compare by identity. Only constants have `data`."""

    name: str
    type: TensorType
    data: Array | None = None

    @property
    def shape(self) -> Shape:
        """The extent of each axis."""
        return self.type.shape

    @property
    def dtype(self) -> DType:
        """The NumPy type of the elements as they are stored."""
        return self.type.dtype

    @property
    def quantization(self) -> Quantization | None:
        """The scales and zero points, or None if the tensor is not quantised."""
        return self.type.quantization

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.type.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.type.size

    @property
    def scale(self) -> float:
        """The scale of a tensor that is quantised per tensor. Raises GraphError for any other."""
        if self.quantization is None or self.quantization.per_channel:
            raise GraphError(f"{self} must be quantised with a single scale")
        return self.quantization.scales[0]

    @property
    def zero_point(self) -> int:
        """The stored value that stands for 0. It is 0 for an unquantised tensor."""
        if self.quantization is None:
            return 0
        if len(set(self.quantization.zero_points)) > 1:
            raise GraphError(f"{self} must have a single zero point")
        return self.quantization.zero_points[0]

    def __repr__(self) -> str:
        return f"{self.name!r}: {self.type}"
