"""An output that is itself a picture."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...graph import Array
from ..files import File
from ..inputs.images import MODES, channels_last, to_picture, usual_range
from .drawing import PICTURE_SUFFIXES, save_picture
from .evidence import Evidence, Fit, Reading, Result


class Picture(Reading):
    """The output of an image-to-image model."""

    kind = "image"
    needs = "a height, a width, and 1, 3 or 4 channels"
    suffixes = PICTURE_SUFFIXES

    @classmethod
    def fit(cls, evidence: Evidence) -> Fit:
        if (found := _largest(evidence)) is None:
            return Fit.NONE
        result, values = found
        if result.port.metadata.image_range:
            return Fit.CERTAIN
        if is_usual_plane(evidence, result, values):
            return Fit.LIKELY
        return Fit.POSSIBLE if evidence.seen is None else Fit.IF_ASKED

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        found = _largest(evidence)
        assert found
        result, values = found
        value_range = evidence.output_range or result.port.metadata.image_range
        if value_range is None and values.dtype in (np.int8, np.uint8):
            value_range = np.iinfo(values.dtype).min, np.iinfo(values.dtype).max
        if value_range is None:
            low, high = value_range = usual_range(values)
            self.assumptions.append(f"Black is assumed to be {low:g} and white {high:g}; --output-range changes that.")
        self._image = to_picture(values, value_range)

    def write(self, path: File) -> None:
        save_picture(self._image, path)


def planes(evidence: Evidence) -> Iterator[tuple[Result, Array]]:
    """Each output that may have a height and a width, with the axes HWC.

    The layout chosen is one with the input's aspect ratio, and otherwise the one with the fewest channels.
    """
    for result in evidence.results:
        layouts = {2: ["HW"], 3: ["NHW", "HWC", "CHW"], 4: ["NHWC", "NCHW"]}.get(result.values.ndim, [])
        if result.values.size:
            views = [channels_last(result.values, x) for x in layouts if x != "NHW" or len(result.values) == 1]
            if views := [view for view in views if min(view.shape[:2]) > 1]:
                yield result, min(views, key=lambda view: (not _is_to_scale(view, evidence.seen), view.shape[2]))


def is_usual_plane(evidence: Evidence, result: Result, plane: Array) -> bool:
    """Whether an output is likely an image. With under four axes and another aspect ratio, it may be a table."""
    return result.values.ndim == 4 or _is_to_scale(plane, evidence.seen)


def _is_to_scale(plane: Array, seen: Array | None) -> bool:
    """Whether `plane` has the input's aspect ratio, allowing one pixel for the rounding of strides."""
    return seen is not None and abs(plane.shape[0] * seen.shape[1] / seen.shape[0] - plane.shape[1]) <= 1


def _largest(evidence: Evidence) -> tuple[Result, Array] | None:
    pictures = (pair for pair in planes(evidence) if pair[1].shape[2] in MODES)
    return max(pictures, key=lambda pair: pair[1].size, default=None)
