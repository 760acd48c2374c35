"""A pose model's points: as MoveNet's coordinates, or as PoseNet's heatmaps."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...graph import Array
from ..files import File
from ..records import Row
from .drawing import PICTURE_SUFFIXES, Canvas, colour, save_picture
from .evidence import Evidence, Fit, Reading, Result, sigmoid
from .pictures import planes

# The joints of the COCO data set, and the lines that are drawn between them.
_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_JOINTS = ("nose", *(f"{side} {joint}" for joint in _PAIRED for side in ("left", "right")))
_LIMBS = ((0, 1), (0, 2), (5, 6), (11, 12), (5, 11), (6, 12), *((n, n + 2) for n in (1, 2, 5, 6, 7, 8, 11, 12, 13, 14)))
_PERSON = 3 * len(_JOINTS) + 5  # with several people, each has the joints, a box and a score


@dataclass(frozen=True)
class Point:
    """A keypoint. Its position is in pixels of the user's picture."""

    pose: int
    """The number of the person that it belongs to."""
    index: int
    label: str | None
    score: float
    x: float
    y: float


class Points(Reading):
    """The outputs of a pose model."""

    kind = "points"
    needs = "rows of y, x and score, or a heatmap for each point"
    suffixes = PICTURE_SUFFIXES

    @classmethod
    def fit(cls, evidence: Evidence) -> Fit:
        return max((fit for fit, _, _ in _candidates(evidence)), default=Fit.NONE)

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        _, result, poses = max(_candidates(evidence), key=lambda candidate: candidate[0])
        (width, height), count = evidence.size, poses.shape[1]
        self._is_human = count == len(_JOINTS)
        labels = result.labels.for_count(count) if result.labels else dict(enumerate(_JOINTS * self._is_human))
        self.points = [
            Point(number, index, labels.get(index), score, x * width, y * height)
            for number, pose in enumerate(poses.tolist())
            for index, (y, x, score) in enumerate(pose)
        ]

    def rows(self) -> Iterator[Row]:
        return map(dataclasses.asdict, self.points)

    def write(self, path: File) -> None:
        canvas, threshold = Canvas(self.evidence, path), self.evidence.threshold
        places = {(p.pose, p.index): (p.x, p.y) for p in self.points if p.score >= threshold and np.isfinite(p.x + p.y)}
        for pose in {pose for pose, _ in places if self._is_human}:
            for start, end in _LIMBS:
                if (pose, start) in places and (pose, end) in places:
                    canvas.draw.line([places[pose, start], places[pose, end]], colour(pose + 1), canvas.pen)
        radius = 2 * canvas.pen
        for x, y in places.values():
            canvas.draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour(0))
        save_picture(canvas.image, path)


def _candidates(evidence: Evidence) -> Iterator[tuple[Fit, Result, Array]]:
    """Yield each way to read an output as poses, whose rows are y and x as fractions, and a score."""
    for result in evidence.results:
        values = result.values
        if values.shape[:-2] == (1,) and values.shape[-1] == _PERSON:
            people = values[0, values[0, :, -1] >= evidence.threshold, :-5].reshape(-1, len(_JOINTS), 3)
            yield Fit.IF_ASKED if evidence.seen is None else Fit.CERTAIN, result, people
        elif values.ndim > 1 and values.size and values.shape[-1] == 3 and values.size == values.shape[-2] * 3:
            is_usual = evidence.seen is not None and values.min() > -1 and values.max() < 2
            fit = Fit.CERTAIN if values.shape[-2] == len(_JOINTS) else Fit.LIKELY
            yield fit if is_usual else Fit.IF_ASKED, result, values.reshape(1, -1, 3)
    maps = list(planes(evidence))
    for result, heat in maps:
        offsets = next((each for _, each in maps if each.shape == (*heat.shape[:2], 2 * heat.shape[2])), None)
        is_usual = evidence.seen is not None and heat.shape[2] == len(_JOINTS) and len(heat) < len(evidence.seen)
        yield Fit.LIKELY if is_usual else Fit.IF_ASKED, result, _peaks(heat, offsets, evidence.seen)


def _peaks(heat: Array, offsets: Array | None, seen: Array | None) -> Array:
    """Each heatmap's peak. PoseNet's maps hold logits, span the picture corner to corner, and have pixel offsets."""
    height, width, count = heat.shape
    points = np.arange(count)
    rows, columns = np.divmod(heat.reshape(-1, count).argmax(axis=0), width)
    scores = heat[rows, columns, points]
    if offsets is None or seen is None:
        return np.stack([(rows + 0.5) / height, (columns + 0.5) / width, scores], axis=1)[None]
    y = rows / (height - 1) + offsets[rows, columns, points] / seen.shape[0]
    x = columns / (width - 1) + offsets[rows, columns, count + points] / seen.shape[1]
    return np.stack([y, x, sigmoid(scores) if heat.min() < 0 else scores], axis=1)[None]
