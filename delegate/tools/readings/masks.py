"""A segmenter's class for each pixel."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ...errors import InputError
from ...graph import Array
from ..files import File
from ..inputs.labels import check_reach
from ..records import Row
from .drawing import PICTURE_SUFFIXES, colour, save_picture
from .evidence import Evidence, Fit, Reading, Result
from .pictures import is_usual_plane, planes

_COARSEST = 8  # the largest output stride of a segmenter; coarser outputs are feature maps
_PALETTE_SIZE = 256
_FEW_CLASSES = 64  # bytes or floats that go higher are more likely levels of grey


@dataclass(frozen=True)
class Segment:
    """The pixels of one class."""

    index: int
    label: str | None
    share: float
    """The fraction of the picture that it covers."""
    colour: str


class Mask(Reading):
    """The output of a segmentation model."""

    kind = "mask"
    needs = "a height and a width"
    suffixes = PICTURE_SUFFIXES

    @classmethod
    def fit(cls, evidence: Evidence) -> Fit:
        return max((_fit(evidence, *plane) for plane in planes(evidence)), default=Fit.NONE)

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        result, values = max(planes(evidence), key=lambda plane: _fit(evidence, *plane))
        count, labels = values.shape[2], dict[int, str]()
        if count > 1:
            self._classes = values.argmax(axis=2)
            labels = result.labels.for_count(count) if result.labels else {}
        elif _holds_classes(values):
            self._classes = values[..., 0].astype(np.int64)
            labels = result.labels.for_any_count() if result.labels else {}
            check_reach(labels, [int(self._classes.max())])
        else:  # the probability of the foreground, or its logit
            self._classes = (values[..., 0] > (0.5 if _is_within_one(values) else 0)).astype(np.int64)
            names = list(result.labels.for_any_count().values()) if result.labels else ["foreground"]
            labels = dict(enumerate(["background", *names][-2:]))
        indices, counts = np.unique(self._classes, return_counts=True)
        self.segments = [
            Segment(index, labels.get(index), pixels / self._classes.size, f"#{bytes(_colour(index)).hex()}")
            for index, pixels in sorted(zip(indices.tolist(), counts.tolist(), strict=True), key=lambda pair: -pair[1])
        ]

    def rows(self) -> Iterator[Row]:
        return map(dataclasses.asdict, self.segments)

    def write(self, path: File) -> None:
        """Write a palette image, in which a pixel's stored value is its class."""
        if (highest := self._classes.max()) >= _PALETTE_SIZE:
            raise InputError(f"{path}: a picture holds classes up to 255, and this mask has {highest}; write a .npz")
        mask = Image.fromarray(self._classes.astype(np.uint8))
        mask.putpalette([part for index in range(_PALETTE_SIZE) for part in _colour(index)])
        size = mask.size if self.evidence.seen is None else self.evidence.size
        save_picture(mask.resize(size, Image.Resampling.NEAREST), path)


def _colour(index: int) -> tuple[int, int, int]:
    return colour(index % _PALETTE_SIZE) if index % _PALETTE_SIZE else (0, 0, 0)


def _fit(evidence: Evidence, result: Result, values: Array) -> Fit:
    if evidence.seen is None or result.port.metadata.image_range or not is_usual_plane(evidence, result, values):
        return Fit.IF_ASKED
    channels = values.shape[2]
    if any(ours * _COARSEST < theirs for ours, theirs in zip(values.shape[:2], evidence.seen.shape, strict=False)):
        return Fit.IF_ASKED
    if result.labels or (channels == 1 and values.dtype.kind in "iu" and values.dtype.itemsize > 1):
        return Fit.CERTAIN
    if channels == 1:
        is_likely = _holds_classes(values) and values.max() < _FEW_CLASSES
        is_likely |= _is_within_one(values) and evidence.seen.shape[2] > 1
    else:
        is_likely = channels not in (3, evidence.seen.shape[2])
        is_likely |= _is_within_one(values) and np.allclose(values.sum(axis=2), 1, atol=0.02)
    return Fit.LIKELY if is_likely else Fit.POSSIBLE


def _holds_classes(values: Array) -> bool:
    return values.dtype.kind in "biu" or bool(np.isin(values, range(_FEW_CLASSES)).all() and values.max() > 1)


def _is_within_one(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)
