"""Resampling. Cases that our two resize ops do not cover become a weighted sum of gathers along each axis."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ...graph.op import normalize_axis, require
from ...graph.ops.elementwise import is_float
from ..source import Source, imports
from ..terms import Term


class Axis(NamedTuple):
    """One axis that is resized."""

    extent: int
    size: int
    """The new extent."""
    scale: float | None = None
    """The scale, if the model gives one. `size` is then extent * scale, rounded."""

    def factor(self, like: Term) -> Term:
        """The scale, in the type of `like`. Dividing by it rounds as ONNX Runtime does, which matters at a tie."""
        numerator, denominator = (self.size, self.extent) if self.scale is None else (self.scale, 1)
        return Term(like.node, like.node.constant(numerator, like.tensor.dtype)) / denominator

    @property
    def is_exact(self) -> bool:
        """Whether the scale is exactly size / extent."""
        ratio = Fraction(self.scale or 1)
        return self.scale is None or self.size * ratio.denominator == self.extent * ratio.numerator


def _symmetric(i: Term, axis: Axis) -> Term:
    factor = axis.factor(i)
    offset = (1 - axis.size / (factor * axis.extent)) * axis.extent / 2
    return (offset.cast("float64") + (i + 0.5).cast("float64") / factor.cast("float64") - 0.5).cast(i.tensor.dtype)


def _nearest(places: Term, threshold: float) -> Term:
    below = places.apply(ops.Floor())
    return (places - below > threshold).choose(below + 1, below)


# The input coordinate of each sample i, by coordinate_transformation_mode.
_PLACES: dict[str, Callable[[Term, Axis], Term]] = {
    "half_pixel": lambda i, axis: (i + 0.5) / axis.factor(i) - 0.5,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, axis: (i + 0.5) / axis.factor(i) - 0.5 if axis.size > 1 else i,
    "tf_half_pixel_for_nn": lambda i, axis: (i + 0.5) / axis.factor(i),
    "align_corners": lambda i, axis: i * (axis.extent - 1) / max(axis.size - 1, 1),
    "asymmetric": lambda i, axis: i / axis.factor(i),
}
_TIE = 1e-6  # ONNX Runtime treats a coordinate this close to a half as a tie
_OVER_ROUNDING = 1 + 2.0**-21  # keeps a whole number that came out slightly low from being truncated
_ROUNDINGS: dict[str, Callable[[Term], Term]] = {
    "round_prefer_floor": lambda places: _nearest(places, 0.5 + _TIE),
    "round_prefer_ceil": lambda places: _nearest(places, 0.5 - _TIE),
    "floor": lambda places: places.apply(ops.Floor()),
    "ceil": lambda places: places.apply(ops.Ceil()),
}
# With these modes, an integer scale simply repeats every element.
_REPEATING = {
    ("asymmetric", "floor"),
    ("asymmetric", ""),
    *((place, f"round_prefer_{side}") for place in ("half_pixel", "pytorch_half_pixel") for side in ("floor", "ceil")),
}
# (align_corners, half_pixel_centers) of ResizeBilinear.
_BILINEAR = {
    "half_pixel": (False, True),
    "pytorch_half_pixel": (False, True),
    "align_corners": (True, False),
    "asymmetric": (False, False),
}
_POLICIES: dict[str, Callable[[list[float]], float] | None] = {"stretch": None, "not_larger": min, "not_smaller": max}


@imports("Resize", "Upsample", since=7, widens=True)
def resize(node: Source) -> Tensor:
    x, is_old = node.input(0), node.opset < 11
    axes = _changed_axes(node)
    mode = node.choice("mode", "nearest", {mode: mode for mode in ("nearest", "linear", "cubic")})
    transforms = {name: name for name in _PLACES}
    transform = node.choice("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel", transforms)
    rounding = node.choice("nearest_mode", "" if is_old else "round_prefer_floor", {x: x for x in (*_ROUNDINGS, "")})
    antialias, exclude_outside = node.attribute("antialias", 0), node.attribute("exclude_outside", 0)
    cubic = functools.partial(cubic_weight, node.attribute("cubic_coeff_a", -0.75))
    node.optional(1)  # this and the next apply only to tf_crop_and_resize, which is not supported
    node.pass_over("extrapolation_value")
    is_image = x.rank == 4 and axes.keys() <= {2, 3} and all(axis.is_exact for axis in axes.values())
    size = tuple(axes[index].size if index in axes else extent for index, extent in enumerate(x.shape))[2:]

    def places(axis: Axis) -> Term:
        dtype = "float64" if x.dtype == "float64" else "float32"
        return _PLACES[transform](Term(node, node.positions(axis.size, dtype)), axis)

    if mode == "nearest":
        if is_image and (transform, rounding) in _REPEATING and all(a.size % a.extent == 0 for a in axes.values()):
            return node.apply_channels_last(ops.ResizeNearestNeighbor(size, half_pixel_centers=True), x)
        for index, axis in axes.items():
            before_opset_11 = "ceil" if not rounding and axis.size < axis.extent else "floor"
            rounded = _ROUNDINGS[rounding or before_opset_11](places(axis))
            x = node.apply(ops.Gather(index), x, rounded.clamp(0, axis.extent - 1).cast("int32").tensor)
        return x
    stored = x.dtype
    if stored in ("uint8", "int8"):
        x = node.cast(x, "float32")
    elif not is_float(stored):
        raise UnsupportedError(f"{mode} interpolation of {stored} is not supported")

    def as_stored(result: Tensor) -> Tensor:
        """Convert back to integers. ONNX Runtime truncates a plain linear sample, and rounds the others."""
        if is_float(stored):
            return result
        value, limits = Term(node, result), np.iinfo(stored)
        value = value * _OVER_ROUNDING if mode == "linear" and not antialias else _nearest(value, 0.5)
        return value.clamp(limits.min, limits.max).cast(stored).tensor

    is_bilinear = mode == "linear" and is_image and not antialias and transform in _BILINEAR and x.dtype == "float32"
    if is_bilinear and all(axis.size > 1 for axis in axes.values()):
        return as_stored(node.apply_channels_last(ops.ResizeBilinear(size, *_BILINEAR[transform]), x))
    kernel, radius = (cubic, 2) if mode == "cubic" else (linear_weight, 1)
    for index, axis in axes.items():
        if antialias and axis.size == axis.extent:  # ONNX Runtime copies such an axis, whatever its scale
            continue
        width = 1 / min(axis.scale or axis.size / axis.extent, 1) if antialias else 1
        reach, centres = math.ceil(radius * width), places(axis)
        centres = centres.clamp(0, axis.extent - 1) if reach == 1 else centres
        taps = centres.apply(ops.Floor()) + np.arange(1 - reach, reach + 1)[:, None]
        inside, weights = taps.clamp(0, axis.extent - 1), kernel(abs(taps - centres) / width)
        if exclude_outside:
            weights = taps.apply(ops.Equal(), inside).choose(weights, 0)
        if exclude_outside or antialias:
            weights /= weights.apply(ops.Sum((0,)))
        x = _blend(node, x, index, inside.cast("int32"), weights.cast(x.dtype))
    return as_stored(x)


def _changed_axes(node: Source) -> dict[int, Axis]:
    x, position = node.input(0), 1 if node.opset < 11 else 2
    indices = [normalize_axis(axis, x.rank) for axis in node.attribute("axes", range(x.rank))]
    extents = [x.shape[index] for index in indices]
    common = node.choice("keep_aspect_ratio_policy", "stretch", _POLICIES)
    given = node.optional(position)
    scales: Sequence[float | None] = (
        node.value(position).tolist() if given and given.size else node.attribute("scales", ())
    )
    sizes = node.integers(3, default=())
    require(sorted(map(len, (scales, sizes))) == [0, len(indices)], f"it needs {len(indices)} scales or else sizes")
    if scales:
        sizes = [_scaled(extent, scale or 0) for extent, scale in zip(extents, scales, strict=True)]
    elif common:
        scale = common([size / extent for size, extent in zip(sizes, extents, strict=True)])
        scales, sizes = [scale] * len(sizes), [int(extent * scale + 0.5) for extent in extents]
    axes = dict(zip(indices, map(Axis, extents, sizes, scales or [None] * len(sizes)), strict=True))
    require(all(axis.size >= 0 for axis in axes.values()), "sizes cannot be negative")
    if all(axis.size == axis.extent for axis in axes.values()):  # ONNX Runtime then copies, whatever the scales
        return {}
    return {
        i: axis for i, axis in axes.items() if (axis.size != axis.extent if axis.scale is None else axis.scale != 1)
    }


def _scaled(extent: int, scale: float) -> int:
    """floor(extent * scale) in float32. Uses integer arithmetic if that agrees, so that `extent` can stay open."""
    require(0 < scale < math.inf, "scales must be positive")
    ratio = Fraction(scale).limit_denominator(1024)
    if np.float32(ratio) == scale >= ratio:
        return extent * ratio.numerator // ratio.denominator
    return int(np.float32(extent) * np.float32(scale))


def linear_weight(distance: Term) -> Term:
    """The triangle kernel of linear interpolation."""
    return (1 - distance).apply(ops.Clamp(0))


def cubic_weight(a: float, distance: Term) -> Term:
    """Keys's cubic convolution kernel."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return (distance <= 1).choose(near, (distance < 2).choose(far, 0))


def _blend(node: Source, x: Tensor, axis: int, taps: Term, weights: Term) -> Tensor:
    """The weighted sum of gathered elements along `axis`. `taps` and `weights` are [tap, sample]."""
    gathered = Term(node, x).apply(ops.Gather(axis), taps)
    return (
        (gathered * weights.reshape(*weights.tensor.shape, *[1] * (x.rank - 1 - axis))).apply(ops.Sum((axis,))).tensor
    )
