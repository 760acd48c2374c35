"""Resampling. What our two resize ops do not cover is a weighted sum of gathers along each axis in turn."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...errors import UnsupportedError
from ...graph import Array, Tensor, ops
from ...graph.op import normalize_axis, require
from ...graph.ops.elementwise import is_float
from ...graph.types import MAX_ELEMENTS
from ..source import Source, imports


class Axis(NamedTuple):
    extent: int
    size: int
    """The new extent."""
    scale: float
    """As the model gives it, so that `size` may be extent * scale rounded."""


# Where in the input the samples i = 0, 1, ... lie.
_PLACES: dict[str, Callable[[Array, Axis], Array]] = {
    "half_pixel": lambda i, axis: (i + 0.5) / axis.scale - 0.5,
    "half_pixel_symmetric": lambda i, axis: (i + 0.5 - axis.size / 2) / axis.scale + axis.extent / 2 - 0.5,
    "pytorch_half_pixel": lambda i, axis: (i + 0.5) / axis.scale - 0.5 if axis.size > 1 else i,
    "align_corners": lambda i, axis: i * (axis.extent - 1) / max(axis.size - 1, 1),
    "asymmetric": lambda i, axis: i / axis.scale,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
# (align_corners, half_pixel_centers) of ResizeBilinear.
_BILINEAR = {
    "half_pixel": (False, True),
    "pytorch_half_pixel": (False, True),
    "align_corners": (True, False),
    "asymmetric": (False, False),
}
_POLICIES: dict[str, Callable[[list[float]], float] | None] = {"stretch": None, "not_larger": min, "not_smaller": max}


@imports("Resize", since=11, widens=True)
def resize(node: Source) -> Tensor:
    x, axes = node.input(0), _changed_axes(node)
    mode = node.choice("mode", "nearest", {mode: mode for mode in ("nearest", "linear", "cubic")})
    transform = node.choice("coordinate_transformation_mode", "half_pixel", {name: name for name in _PLACES})
    rounding = node.choice("nearest_mode", "round_prefer_floor", _ROUNDINGS)
    antialias, exclude_outside = node.attribute("antialias", 0), node.attribute("exclude_outside", 0)
    cubic = functools.partial(_cubic, node.attribute("cubic_coeff_a", -0.75))
    node.optional(1)  # this and the next concern only tf_crop_and_resize, which is refused
    node.attribute("extrapolation_value", 0.0)
    places = {index: _PLACES[transform](np.arange(axis.size, dtype=float), axis) for index, axis in axes.items()}
    is_image = x.rank == 4 and axes.keys() <= {2, 3}
    size = tuple(axes[index].size if index in axes else extent for index, extent in enumerate(x.shape))[2:]
    if mode == "nearest":
        taken = {index: np.clip(rounding(places[index]), 0, x.shape[index] - 1).astype(np.int32) for index in axes}
        if is_image and all(_repeats(taken[index], x.shape[index]) for index in axes):
            return node.apply_channels_last(ops.ResizeNearestNeighbor(size, half_pixel_centers=True), x)
        for index, indices in taken.items():
            x = node.apply(ops.Gather(index), x, node.constant(indices))
        return x
    if not is_float(x.dtype):
        raise UnsupportedError(f"{mode} interpolation of {x.dtype} is not supported")
    is_plain = not antialias and all(axis.size > 1 and axis.scale == axis.size / axis.extent for axis in axes.values())
    if mode == "linear" and is_image and is_plain and transform in _BILINEAR and x.dtype == "float32":
        return node.apply_channels_last(ops.ResizeBilinear(size, *_BILINEAR[transform]), x)
    kernel, radius = (cubic, 2) if mode == "cubic" else (_linear, 1)
    for index, axis in axes.items():
        width = 1 / min(axis.scale, 1) if antialias else 1
        reach = math.ceil(radius * width)
        taps = np.floor(places[index]) + np.arange(1 - reach, reach + 1)[:, None]
        inside = np.clip(taps, 0, axis.extent - 1)
        weights = kernel(np.abs(taps - places[index]) / width) * (taps == inside if exclude_outside else 1)
        x = _blend(node, x, index, inside.astype(np.int32), weights / weights.sum(axis=0))
    return x


def _changed_axes(node: Source) -> dict[int, Axis]:
    x = node.input(0)
    indices = [normalize_axis(axis, x.rank) for axis in node.attribute("axes", range(x.rank))]
    extents = [x.shape[index] for index in indices]
    common = node.choice("keep_aspect_ratio_policy", "stretch", _POLICIES)
    scales, sizes = node.value(2).tolist() if node.optional(2) else [], node.integers(3, default=())
    require(sorted(map(len, (scales, sizes))) == [0, len(indices)], f"it needs {len(indices)} scales or else sizes")
    if scales:
        sizes = [int(np.float32(extent) * np.float32(scale)) for extent, scale in zip(extents, scales, strict=True)]
    else:
        scales = [size / extent for size, extent in zip(sizes, extents, strict=True)]
        if common:
            scales = [common(scales)] * len(scales)
            sizes = [int(extent * scales[0] + 0.5) for extent in extents]
    require(min(scales) > 0, "scales and sizes must be positive")
    axes = dict(zip(indices, map(Axis, extents, sizes, scales), strict=True))
    require(max(sizes) <= MAX_ELEMENTS, "the result is too large")
    return {index: axis for index, axis in axes.items() if axis.scale != 1}


def _repeats(indices: Array, extent: int) -> bool:
    """Whether every element is taken equally often, in order."""
    return len(indices) >= extent and np.array_equal(indices, np.arange(extent).repeat(len(indices) // extent))


def _linear(distance: Array) -> Array:
    return np.where(distance < 1, 1 - distance, 0)


def _cubic(a: float, distance: Array) -> Array:
    """Keys's cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _blend(node: Source, x: Tensor, axis: int, taps: Array, weights: Array) -> Tensor:
    """Both arrays are [tap, sample]."""
    gathered = node.apply(ops.Gather(axis), x, node.constant(taps))
    weighted = node.apply(ops.Mul(), gathered, weights.reshape(*weights.shape, *[1] * (x.rank - 1 - axis)))
    return node.apply(ops.Sum((axis,)), weighted)
