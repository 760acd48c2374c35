"""Helpers for the readings that draw or save pictures."""

from __future__ import annotations

import colorsys

from PIL import Image, ImageDraw, ImageFont

from ...errors import InputError
from ...text import printable
from ..files import File, blaming
from ..inputs.images import on_white, to_picture, usual_range
from ..records import suffix_of
from .evidence import Evidence

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
_GOLDEN_TURN = 0.618  # a step around the colour wheel that keeps consecutive hues far apart


def colour(index: int) -> tuple[int, int, int]:
    """A distinct RGB colour for a class or a pose."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.7, 1))
    return red, green, blue


def save_picture(image: Image.Image, path: File) -> None:
    """Save a picture, on white if the format has no transparency."""
    with blaming(path, "it cannot be written", ValueError):
        (image if suffix_of(path) in (".png", ".tif", ".tiff") else on_white(image)).save(path, quality=95)


class Canvas:
    """The user's picture, with a pen and a font to suit its size."""

    def __init__(self, evidence: Evidence, path: File) -> None:
        if evidence.seen is None:
            raise InputError(f"{path}: no input is a picture, so there is nothing to draw on")
        self.image = on_white(evidence.photo or to_picture(evidence.seen, usual_range(evidence.seen)))
        self.draw = ImageDraw.Draw(self.image)
        self.pen = max(1, round(max(self.image.size) / 250))

    def caption(self, text: str, left: float, bottom: float, background: tuple[int, int, int]) -> None:
        """Draw a caption above (left, bottom), shifted if needed to stay inside the picture."""
        try:
            text, font = printable(text), ImageFont.load_default(8 + 3 * self.pen)
        except TypeError:  # before 10.1, Pillow's font has one size, and only Latin letters
            text, font = text.encode("latin-1", "replace").decode("latin-1"), ImageFont.load_default()
        _, _, width, height = self.draw.textbbox((2 * self.pen, self.pen), text, font)
        x, y = max(0, min(left, self.image.width - width)), max(0, bottom - height)
        self.draw.rectangle((x, y, x + width, y + height), background)
        self.draw.text((x + self.pen, y), text, "black", font)
