"""Pictures as a model's input, and arrays as pictures."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...errors import InputError
from ...graph import Array, Shape
from ..models.model import Port

Levels = float | Sequence[float] | None
Range = tuple[float, float]
"""The values of black and of white."""
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_HALF_RANGE = 127.5
_FLOAT_RANGES = ((0, 1), (-1, 1), (0, 255))
_OVERSHOOT = 0.25  # a fraction of the range; filters and networks overshoot black and white


class Convention(NamedTuple):
    """The scaling and channel order that a family of models expects."""

    family: str
    mean: float
    scale: float
    is_bgr: bool = False


def as_input(
    image: Image.Image, port: Port, layout: str, mean: Levels, scale: Levels, convention: Convention | None = None
) -> tuple[Array, str]:
    """Resize and scale a picture for an input, and describe the steps.

    The real input is (pixel - mean) / scale. With neither given, an 8-bit input gets the pixels themselves.

    `convention` applies only if neither the user nor the model's metadata gives a mean or a scale.
    """
    if mean is not None or scale is not None or port.metadata.scale:
        convention = None
    extents = dict(zip(layout, port.shape, strict=True))
    for letter, extent in zip("WH", image.size, strict=True):
        if layout.index(letter) in port.open_axes and extents[letter] == 1:
            extents[letter] = extent
    size, mode = (extents["W"], extents["H"]), MODES[extents.get("C", 1)]
    if mode != "RGBA":
        image = on_white(image)
    pixels = np.atleast_3d(np.asarray(image.convert(mode).resize(size, Image.Resampling.BILINEAR)))
    if convention and convention.is_bgr and mode == "RGB":
        pixels, mode = pixels[..., ::-1], "BGR"
    values, how = _scaled(pixels, port, mean, scale, convention)
    if "C" in layout and not layout.endswith("C"):
        values = np.moveaxis(values, 2, 0)
    values = np.broadcast_to(values if "C" in layout else values[..., 0], [extents[letter] for letter in layout])
    resized = "" if size == image.size else f" resized to {size[0]}×{size[1]}"
    return values.copy(), f"{resized} as {mode.replace('L', 'grey')}, {how}"


def image_layout(shape: Shape, open_axes: Collection[int] = ()) -> str | None:
    """The first common image layout that fits the shape. An open axis is the channels only if nothing else fits."""
    fitting = []
    for layout in ("NHWC", "NCHW", "HWC", "NHW", "CHW", "HW"):
        if len(layout) == len(shape):
            extents = dict(zip(layout, shape, strict=True))
            is_long = [extents[letter] > 1 for letter in "HW"]
            is_open = [layout.index(letter) in open_axes for letter in "HW"]
            if len(shape) == 4:
                is_plane = all(map(operator.or_, is_long, is_open))
            else:  # an open number of fixed-width rows is more likely a sequence
                is_plane = extents.get("N", 1) == 1 and (all(is_long) or all(is_open))
            if extents.get("C", 1) in MODES and is_plane:
                fitting.append(layout)
    return min(fitting, key=lambda layout: layout.find("C") in open_axes, default=None)


def channels_last(array: Array, layout: str) -> Array:
    """The first picture in the array, with the axes HWC."""
    first = array[0] if layout.startswith("N") else array
    return np.moveaxis(first, 0, 2) if layout.endswith("CHW") else np.atleast_3d(first)


def usual_range(values: Array) -> Range:
    """The narrowest common range that roughly holds the values, or else their own minimum and maximum."""
    finite = values[np.isfinite(values)]
    least, most = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    for low, high in _FLOAT_RANGES:
        if low - _OVERSHOOT * (high - low) <= least and most <= high + _OVERSHOOT * (high - low):
            return low, high
    return least, most if most > least else least + 1


def to_picture(values: Array, value_range: Range) -> Image.Image:
    """An 8-bit picture of an array with the axes HW or HWC."""
    low, high = value_range
    levels = np.nan_to_num((np.atleast_3d(values).astype(np.float32) - low) * (255 / (high - low)))
    pixels = np.rint(np.clip(levels, 0, 255)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def on_white(image: Image.Image) -> Image.Image:
    """The picture in RGB, with any transparent parts shown on white."""
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _scaled(pixels: Array, port: Port, mean: Levels, scale: Levels, convention: Convention | None) -> tuple[Array, str]:
    integers, source = port.dtype.kind != "f", ""
    if mean is None and scale is None:
        if port.dtype == np.uint8 or (integers and not port.scale and port.dtype != np.int8):
            return pixels.astype(port.dtype), "pixels as they are"
        if port.metadata.scale and (port.scale or not integers):
            mean, scale, source = port.metadata.mean or None, port.metadata.scale, " by the model's metadata"
        elif port.dtype == np.int8:
            return (pixels.astype(np.int16) - 128).astype(np.int8), "pixel - 128"
        elif convention:
            mean, scale, source = convention.mean, convention.scale, f" as is usual for {convention.family}"
        else:
            mean = scale = _HALF_RANGE
    if integers and not port.scale:
        raise InputError(f"input {port} holds integers with no quantisation, so it takes no mean and no scale")
    means, scales = np.ravel(0 if mean is None else mean), np.ravel(1 if scale is None else scale)
    for name, values in (("mean", means), ("scale", scales)):
        if values.size not in (1, pixels.shape[2]) or not np.isfinite(values).all():
            raise InputError(f"the {name} {values.tolist()} must be one number, or one for each channel of {port}")
    if not scales.all():
        raise InputError("pixels are divided by the scale, so it cannot be 0")
    formula = "(pixel - {}) / {}".format(*(",".join(f"{value:g}" for value in each) for each in (means, scales)))
    return port.quantize((pixels.astype(np.float64) - means) / scales), formula + source + (
        ", then quantised" * integers
    )
