"""Reads a picture with Pillow, and refuses the files that Pillow would read wrongly."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from ...graph import Array
from ..files import blaming
from .images import Range, to_picture, usual_range

_SENSOR_BITS = (8, 10, 12, 14, 16)
_ALL_16_BITS = (0, 2**16 - 1)
_WHITE_IS_ZERO = "white-is-zero grey"
_PHOTOMETRICS = {0: _WHITE_IS_ZERO, 1: "grey", 2: "RGB", 3: "palette", 5: "CMYK", 6: "YCbCr", 8: "Lab"}
_SAMPLE_FORMATS = {1: "unsigned", 2: "signed", 3: "float"}


class _Tiff(NamedTuple):
    """How a TIFF file stores its pixels."""

    photometric: str
    channels: int
    bits: int
    sample_format: str
    is_planar: bool
    is_compressed: bool
    is_big_endian: bool

    @classmethod
    def of(cls, file: BinaryIO) -> _Tiff | None:
        """Read a TIFF's tags, even if Pillow will not open it. Returns None for another format."""
        header = file.read(16)
        if not header.startswith(tuple(TiffImagePlugin.PREFIXES)):
            return None
        is_bigtiff = header[2] == 43
        tags: Any = TiffImagePlugin.ImageFileDirectory_v2(header if is_bigtiff else header[:8])
        file.seek(tags.next)
        tags.load(file)
        if TiffImagePlugin.IMAGEWIDTH not in tags:
            raise ValueError("it is a TIFF that is damaged or cut short")
        return cls(
            _PHOTOMETRICS.get(tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION), "unknown colours"),
            tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1),
            tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0],
            _SAMPLE_FORMATS.get(tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0], "complex"),
            tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2,
            tags.get(TiffImagePlugin.COMPRESSION, 1) != 1,
            tags.prefix == b"MM",
        )

    @property
    def is_misread(self) -> bool:
        """Whether Pillow would give wrong pixels without an error."""
        if self.is_planar and self.channels == 2:
            return True
        if self.is_compressed:  # Pillow would swap these bytes twice
            return self.is_big_endian and self.bits > 8 and self.sample_format != "unsigned"
        if self.is_planar:  # Pillow then reads each plane as plain samples, whatever the other tags say
            is_plain = self.bits == 8 or (self.bits == 32 and not self.is_big_endian)
            return not is_plain or self.photometric not in ("grey", "RGB", "palette", "CMYK")
        return self.photometric == "YCbCr"

    def refusal(self) -> ValueError:
        traits = {"big-endian": self.is_big_endian, "compressed": self.is_compressed, "planar": self.is_planar}
        kind = ", ".join([self.photometric, *(name for name, holds in traits.items() if holds)])
        return ValueError(
            f"Pillow cannot read a TIFF with {self.channels} × {self.bits}-bit {self.sample_format} samples "
            f"per pixel ({kind}); save it as a PNG, or give its values in a .npy file"
        )


def open_picture(path: Path, value_range: Range | None) -> tuple[Image.Image, str]:
    """The picture, upright and in RGBA. For grey of more than 8 bits, also a note of the range that was used."""
    problem = "it is not a readable image, sound, .npy or .npz"
    with blaming(path, problem, Exception), path.open("rb") as file:  # each decoder has its own kinds of error
        tiff = _Tiff.of(file)
        if tiff and tiff.is_misread:
            raise tiff.refusal()
        try:
            image = Image.open(file)  # given a path, Pillow would map a rotated TIFF with the wrong width
        except UnidentifiedImageError:
            raise tiff.refusal() if tiff else ValueError("its format is unknown") from None
        if getattr(image, "is_animated", False) and image.format != "MPO":  # MPO is a camera's JPEG with a preview
            warnings.warn(f"{path}: it has several pages or frames, and only the first is read", stacklevel=2)
        has_16_bit_samples = re.search(";16[BLN]", str(image.tile))
        image.load()  # this already turns a TIFF upright
        upright = image if tiff else ImageOps.exif_transpose(image)
        if upright.mode[0] in "IF" or (tiff and tiff.sample_format == "signed"):  # `convert` would clip these
            return _narrowed_grey(path, upright, tiff, value_range)
        if has_16_bit_samples:
            _check_that_the_top_bytes_suffice(upright, value_range)
        return upright.convert("RGBA"), ""


def _check_that_the_top_bytes_suffice(image: Image.Image, value_range: Range | None) -> None:
    """Pillow keeps only the top 8 bits of 16-bit colours, which would lose most of a 12-bit picture."""
    is_dark = np.asarray(image.convert("RGB")).max() < 2**6
    if tuple(value_range) != _ALL_16_BITS if value_range else is_dark:
        raise ValueError(
            "Pillow reads only the top 8 bits of 16-bit colours, and these do not span 0 to 65535; save it at that "
            "range or in 8 bits, or give --input-range 0,65535 if it really is so dark"
        )


def _narrowed_grey(
    path: Path, image: Image.Image, tiff: _Tiff | None, value_range: Range | None
) -> tuple[Image.Image, str]:
    values = np.asarray(image)
    if tiff and tiff.sample_format != "float":  # Pillow reads int8 as uint8, and uint32 as int32
        values = values.astype(f"{'i' if tiff.sample_format == 'signed' else 'u'}{values.itemsize}")
    stated = value_range or ((0, 2**12 - 1) if tiff and tiff.bits == 12 else None)
    low, high = stated or (usual_range(values) if values.dtype.kind == "f" else _sensor_range(values))
    black, white = (high, low) if tiff and tiff.photometric == _WHITE_IS_ZERO else (low, high)
    note = f"black at {black:g} and white at {white:g}"
    if not stated and (low, high) not in ((0, 1), _ALL_16_BITS):
        warnings.warn(f"{path}: its range was assumed, with {note}; --input-range changes it", stacklevel=2)
    picture = to_picture(values, (black, white)).convert("RGBA")
    if "transparency" in image.info:  # the one value that a PNG makes transparent
        picture.putalpha(Image.fromarray(values != image.info["transparency"]))
    return picture, f" with {note}"


def _sensor_range(values: Array) -> Range:
    """Guess the range of integer samples. Cameras and scanners store 10 to 14 bits in 16, and few files say so."""
    fitting = (bits for bits in _SENSOR_BITS if values.min() >= 0 and values.max() < 2**bits)
    return (0, 2**bits - 1) if (bits := next(fitting, None)) else usual_range(values)
