"""A detector's boxes: as TFLite's post-processing op gives them, or as MediaPipe's detectors and YOLO do."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...graph import Array
from ..files import File
from ..inputs.images import Convention
from ..inputs.labels import check_reach
from ..records import Row
from .drawing import PICTURE_SUFFIXES, Canvas, colour, save_picture
from .evidence import Evidence, Fit, Reading, Result, sigmoid

_TFLITE_ORDER = (1, 0, 3, 2)  # TFLite's boxes are top, left, bottom, right
_CORNER, _CENTRE = 2, 3  # values of `Metadata.box_type`
_YOLO_GRIDS = {8: 1, 16: 1, 32: 1}
_ANCHORS = 3  # per grid cell, in YOLOv5
# MediaPipe's detectors of faces and palms: the stride of each grid, and the anchors in each of its cells.
_MEDIAPIPE_GRIDS = ({8: 2, 16: 6}, {16: 2, 32: 6}, {4: 1})
_PALM_ROW = 18  # a box and seven points
_MOST_OVERLAP = 0.45
_BACKGROUNDS = ("???", "background", "__background__")


@dataclass(frozen=True)
class Box:
    """A detected object. Its edges are in pixels of the user's picture."""

    index: int
    label: str | None
    score: float
    left: float
    top: float
    right: float
    bottom: float


class _Lists(NamedTuple):
    """The outputs of a model that does its own non-maximum suppression."""

    boxes: Result
    classes: Result
    scores: Result
    length: Result | None
    """How many of the rows are in use."""


class _Found(NamedTuple):
    edges: Array
    """Rows of left, top, right and bottom, as fractions or in the input's pixels."""
    classes: Array
    scores: Array
    labels: dict[int, str]


class Boxes(Reading):
    """The outputs of an object detector."""

    kind = "boxes"
    needs = "boxes [1, N, 4] with classes and scores [1, N], or the outputs of YOLO or of MediaPipe's detectors"
    suffixes = PICTURE_SUFFIXES

    @classmethod
    def fit(cls, evidence: Evidence) -> Fit:
        if lists := _lists(evidence):
            return Fit.CERTAIN if lists.length or lists.boxes.port.metadata.box_type else Fit.LIKELY
        return Fit.CERTAIN if _yolo_form(evidence) or _mediapipe_anchors(evidence) is not None else Fit.NONE

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        edges, classes, scores, labels = self._found()
        if evidence.seen is not None and edges.size and np.median(edges[:, 2:]) > 2:
            edges = edges / np.tile(evidence.seen.shape[1::-1], 2)
        edges = np.clip(edges.astype(np.float64), 0, 1) * np.tile(evidence.size, 2)
        self.boxes = [
            Box(index := round(float(classes[n])), labels.get(index), float(scores[n]), *edges[n].tolist())
            for n in np.argsort(-scores, kind="stable")
            if scores[n] >= evidence.threshold and np.isfinite([*edges[n], classes[n]]).all()
        ]
        self.best_score = float(np.nanmax(scores, initial=0))
        """The highest score, even if it is below the threshold."""
        check_reach(labels, [box.index for box in self.boxes], evidence.detected_classes)

    def rows(self) -> Iterator[Row]:
        return map(dataclasses.asdict, self.boxes)

    def write(self, path: File) -> None:
        canvas = Canvas(self.evidence, path)
        for box in reversed(self.boxes):
            (left, right), (top, bottom) = sorted((box.left, box.right)), sorted((box.top, box.bottom))
            canvas.draw.rectangle((left, top, right, bottom), outline=colour(box.index), width=canvas.pen)
            canvas.caption(f"{box.label or box.index}: {box.score:.2f}", left, top, colour(box.index))
        save_picture(canvas.image, path)

    def _found(self) -> _Found:
        if lists := _lists(self.evidence):
            return self._listed(lists)
        return self._yolo() if (anchors := _mediapipe_anchors(self.evidence)) is None else self._mediapipe(anchors)

    def _listed(self, lists: _Lists) -> _Found:
        count = max(0, int(lists.length.values.item())) if lists.length else None  # the other rows are uninitialised
        metadata, labels = lists.boxes.port.metadata, lists.classes.labels
        order = metadata.box_order if sorted(metadata.box_order) == [0, 1, 2, 3] else _TFLITE_ORDER
        if not lists.length and not metadata.box_order:
            self.assumptions.append("A box is assumed to be top, left, bottom and right, as in TFLite's detectors.")
        edges = lists.boxes.values.reshape(-1, 4)[:count, np.argsort(order)]
        if metadata.box_type in (_CORNER, _CENTRE):
            edges = _edges(edges[:, :2] + (metadata.box_type == _CORNER) * edges[:, 2:] / 2, edges[:, 2:])
        names = labels.for_any_count() if labels else {}
        has_background = bool(names) and (0 not in names or names[0].lower() in _BACKGROUNDS)
        if lists.length and has_background and max(names) + 1 != self.evidence.detected_classes:
            self.assumptions.append(
                f"Class 0 is assumed to be {names.get(1)!r}, as TFLite's detectors skip the background."
            )
            names = {index - 1: name for index, name in names.items()}
        return _Found(edges, lists.classes.values.ravel()[:count], lists.scores.values.ravel()[:count], names)

    def _yolo(self) -> _Found:
        form, result = _yolo_form(self.evidence), self.evidence.results[0]
        rows = result.values[0].T if form == "YOLOv8" else result.values[0]
        self.convention = Convention("YOLOX", 0, 1, is_bgr=True) if form == "YOLOX" else Convention("YOLO", 0, 255)
        self.assumptions.append(f"The output is read as that of {form}.")
        if form == "YOLOv10":  # YOLOv10 needs no suppression
            return _Found(rows[:, :4], rows[:, 5], rows[:, 4], result.labels.for_any_count() if result.labels else {})
        centres, sizes = rows[:, :2], rows[:, 2:4]
        if form == "YOLOX" and sizes.min() < 0:  # not yet decoded: offsets from the cells, and logarithms
            cells = _cells(self.evidence, _YOLO_GRIDS)
            centres, sizes = (centres + cells[:, :2]) * cells[:, 2:], np.exp(sizes) * cells[:, 2:]
        by_class = rows[:, 4:] if form == "YOLOv8" else rows[:, 5:] * rows[:, 4:5]
        return self._chosen(_edges(centres, sizes), by_class, result)

    def _mediapipe(self, anchors: Array) -> _Found:
        """Decode the rows, which start with the centre's offset from its anchor and the size. Scores are logits."""
        self.assumptions.append("The outputs are read as those of MediaPipe's detectors of faces and palms.")
        logits, offsets = sorted(self.evidence.results, key=lambda result: result.values.size)
        rows = offsets.values[0]
        if rows.shape[1] == _PALM_ROW:  # the face detectors take -1 to 1, which is our default
            self.convention = Convention("MediaPipe's detector of palms", 0, 255)
        edges = _edges((anchors[:, :2] + 0.5) * anchors[:, 2:] + rows[:, :2], rows[:, 2:4])
        return self._chosen(edges, sigmoid(logits.values[0]), logits)

    def _chosen(self, edges: Array, by_class: Array, result: Result) -> _Found:
        classes, scores = by_class.argmax(axis=1), by_class.max(axis=1)
        kept = _without_overlaps(edges, classes, scores, self.evidence.threshold)
        labels = result.labels.for_count(by_class.shape[1]) if result.labels else {}
        return _Found(edges[kept], classes[kept], scores[kept], labels)


def _lists(evidence: Evidence) -> _Lists | None:
    results = evidence.results
    boxes = max(results, key=lambda result: result.values.ndim) if len(results) in (3, 4) else None
    if boxes is None or boxes.values.ndim < 2 or boxes.values.shape[:-2] not in ((), (1,)):
        return None
    columns = [x for x in results if x.values.shape == boxes.values.shape[:-1]]
    counts = [x for x in results if x.values.shape in ((), (1,)) and all(x is not column for column in columns)]
    if boxes.values.shape[-1] != 4 or len(columns) != 2 or len(counts) != len(results) - 3:
        return None
    count = int(counts[0].values.item()) if counts and np.isfinite(counts[0].values).all() else None
    # TensorFlow 2's converter puts the scores before the boxes, and TensorFlow 1's the classes before the scores.
    if results[0] is columns[0]:
        columns.reverse()
    classes, scores = sorted(columns, key=lambda column: _likeness_to_scores(column, count))
    return _Lists(boxes, classes, scores, counts[0] if count is not None else None)


def _likeness_to_scores(column: Result, count: int | None) -> tuple[bool, bool, bool]:
    values = column.values.ravel()[:count]
    is_named = "score" in f"{column.port.metadata.name} {column.port.name}".lower()
    return is_named, bool((values <= 1).all()), bool((values != np.rint(values)).any())


def _yolo_form(evidence: Evidence) -> str | None:
    """Which YOLO version gave the output, if any. They differ in their number of rows for an input size."""
    if evidence.seen is None or not evidence.results or evidence.results[0].values.shape[:-2] != (1,):
        return None
    rows, cells = evidence.results[0].values[0], len(_cells(evidence, _YOLO_GRIDS))
    if rows.shape[1] == 6 and 0 < len(rows) <= 1000 and (rows[:, 5] == np.rint(rows[:, 5])).all():
        return "YOLOv10"
    if len(evidence.results) > 1:
        return None
    if rows.shape[1] == cells and len(rows) > 4:
        return "YOLOv8"
    return {cells: "YOLOX", _ANCHORS * cells: "YOLOv5"}.get(len(rows)) if rows.shape[1] > 5 else None


def _mediapipe_anchors(evidence: Evidence) -> Array | None:
    """MediaPipe's anchors, if the outputs are a score and a box for each anchor."""
    shapes = sorted(result.values.shape for result in evidence.results)
    if evidence.seen is None or [len(shape) for shape in shapes] != [3, 3] or shapes[1][2] < 4:
        return None
    candidates = (_cells(evidence, grids) for grids in _MEDIAPIPE_GRIDS)
    return next((cells for cells in candidates if shapes[0] == (*shapes[1][:2], 1) == (1, len(cells), 1)), None)


def _cells(evidence: Evidence, repeats_by_stride: dict[int, int]) -> Array:
    """The column, row and stride of each anchor, for grids with these strides and anchors per cell."""
    assert evidence.seen is not None
    grids = []
    for stride, repeats in repeats_by_stride.items():
        rows, columns = np.indices([math.ceil(extent / stride) for extent in evidence.seen.shape[:2]])
        grids.append(np.stack([columns, rows, np.full_like(rows, stride)], axis=2).reshape(-1, 3).repeat(repeats, 0))
    return np.concatenate(grids)


def _edges(centres: Array, sizes: Array) -> Array:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def _without_overlaps(edges: Array, classes: Array, scores: Array, threshold: float) -> list[int]:
    """Non-maximum suppression within each class. The best box is kept even if it is below the threshold."""
    left = np.argsort(-scores, kind="stable")[: max(1, np.count_nonzero(scores >= threshold))]
    areas, kept = (edges[:, 2:] - edges[:, :2]).prod(axis=1), []
    while len(left):
        best, left = left[0], left[1:]
        kept.append(int(best))
        sides = np.minimum(edges[left, 2:], edges[best, 2:]) - np.maximum(edges[left, :2], edges[best, :2])
        shared = sides.clip(0).prod(axis=1)
        left = left[(shared <= _MOST_OVERLAP * (areas[left] + areas[best] - shared)) | (classes[left] != classes[best])]
    return kept
