"""Pictures and sound as a model's input. Each reader also says what it did."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image, ImageOps

from ..errors import InputError
from ..graph import Array, Shape
from .files import blaming
from .model import Port

Levels = float | Sequence[float] | None
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_HALF_RANGE = 127.5


def read_image(path: Path, port: Port, mean: Levels, scale: Levels) -> tuple[Array, str]:
    """The real input is (pixel - mean) / scale. With neither given, an integer input gets the pixels themselves."""
    layout = _layout(port.shape)
    if layout is None or port.dtype.kind not in "iuf":
        raise InputError(f"{path}: input {port} does not take an image; give it a .npy file")
    with blaming(path, "it is not a readable image, .wav, .npy or .npz", ValueError, Image.DecompressionBombError):
        image = _decode(path)
    extents = dict(zip(layout, port.shape, strict=True))
    for letter, extent in zip("WH", image.size, strict=True):
        if layout.index(letter) in port.open_axes and extents[letter] == 1:
            extents[letter] = extent
    size, mode = (extents["W"], extents["H"]), _MODES[extents.get("C", 1)]
    if mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    pixels = np.atleast_3d(np.asarray(image.convert(mode).resize(size, Image.Resampling.BILINEAR)))
    values, how = _scaled(pixels, port, mean, scale)
    if "C" in layout and not layout.endswith("C"):
        values = np.moveaxis(values, 2, 0)
    values = np.broadcast_to(values if "C" in layout else values[..., 0], [extents[letter] for letter in layout])
    resized = "" if size == image.size else f" resized to {size[0]}×{size[1]}"
    return values.copy(), f"{image.width}×{image.height} image{resized} as {mode.replace('L', 'grey')}, {how}"


def read_audio(path: Path, port: Port, sample_rate: int) -> tuple[Array, str]:
    axes = [axis for axis, extent in enumerate(port.shape) if extent > 1] or port.open_axes[-1:]
    if len(axes) != 1 or not (port.scale or port.dtype.kind == "f" or port.dtype == np.int16):
        raise InputError(f"{path}: input {port} does not take a waveform; give it its features in a .npy file")
    with blaming(path, "it is not a readable sound file", soundfile.SoundFileError), path.open("rb") as file:
        frames, rate = soundfile.read(file, dtype="float32", always_2d=True)
    if rate != sample_rate:
        raise InputError(
            f"{path}: its sample rate is {rate} Hz and not {sample_rate} Hz; "
            f"resample it, or pass --sample-rate {rate} if the model takes that"
        )
    if not len(frames):
        raise InputError(f"{path}: it holds no sound")
    shape = list(port.shape)
    count = shape[axes[0]] = len(frames) if math.prod(shape) == 1 else math.prod(shape)
    wave = np.pad(frames[:count].mean(axis=1), (0, max(count - len(frames), 0)))
    steps = [f"{len(frames)} samples at {rate} Hz"]
    if frames.shape[1] > 1:
        steps.append(f"{frames.shape[1]} channels averaged")
    if count != len(frames):
        steps.append(f"{'cut' if count < len(frames) else 'padded with silence'} to {count}")
    if port.dtype == np.int16 and not port.scale:
        wave = np.clip(np.rint(wave * 2**15), -(2**15), 2**15 - 1)
        steps.append("as 16-bit PCM")
    else:
        steps.append("between -1 and 1" + (", then quantised" if port.scale else ""))
    return port.quantize(wave).reshape(shape), ", ".join(steps)


def _layout(shape: Shape) -> str | None:
    """The first usual order of axes that fits."""
    for layout in ("NHWC", "NCHW", "HWC", "NHW", "CHW", "HW"):
        if len(layout) == len(shape):
            extents = dict(zip(layout, shape, strict=True))
            single = len(shape) == 4 or (extents.get("N", 1) == 1 and extents["H"] > 1)
            if extents.get("C", 1) in _MODES and single:
                return layout
    return None


def _decode(path: Path) -> Image.Image:
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        image = Image.fromarray(np.clip(np.rint(np.asarray(image) / 257), 0, 255).astype(np.uint8))
    return image.convert("RGBA")


def _scaled(pixels: Array, port: Port, mean: Levels, scale: Levels) -> tuple[Array, str]:
    integers = port.dtype.kind != "f"
    if mean is None and scale is None:
        if port.dtype == np.int8:
            return (pixels.astype(np.int16) - 128).astype(np.int8), "pixel - 128"
        if port.dtype == np.uint8 or (integers and not port.scale):
            return pixels.astype(port.dtype), "pixels as they are"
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
    return port.quantize((pixels.astype(np.float64) - means) / scales), formula + (", then quantised" * integers)
