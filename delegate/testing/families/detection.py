"""Ops that choose among overlapping boxes."""

from __future__ import annotations

import numpy as np
from flatbuffers import flexbuffers

from ...graph import Array
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model, ModelTensor

FLOAT, INDEX, UNIT = Kind.of("float32"), Kind.of("int32"), Kind.of("float32", 0, 1)
TOLERANCE = Tolerance(relative=1e-6, absolute=1e-6)  # a few roundings of numbers near 1
DETECTORS: dict[str, dict[str, float]] = {
    "fast": {},
    "fast_two_classes": {"max_classes_per_detection": 2},
    "regular": {"use_regular_nms": True, "detections_per_class": 2},
    "regular_few_found": {"use_regular_nms": True, "nms_score_threshold": 0.99},
}


def suppress(model: Model, boxes: ModelTensor, scores: ModelTensor, limit: int, *settings: float) -> None:
    """Add a NON_MAX_SUPPRESSION. The settings are the two thresholds and, for the soft variant, sigma."""
    model.tolerance = TOLERANCE
    inputs = [boxes, scores, model.constant(limit), *(model.input((), FLOAT, value) for value in settings)]
    if len(settings) == 2:
        model.node("NON_MAX_SUPPRESSION_V4", inputs, [INDEX, INDEX])
    else:
        model.node("NON_MAX_SUPPRESSION_V5", inputs, [INDEX, FLOAT, INDEX])


@cases(settings={"hard": (0.2, 0.1), "few_found": (0.1, 0.9), "soft": (0.7, 0.3, 0.1), "sigma_0": (0.2, 0.1, 0)})
def non_max_suppression(model: Model, settings: tuple[float, ...]) -> None:
    suppress(model, model.input((67, 4), UNIT), model.input((67,), UNIT), 8, *settings)


@cases()
def non_max_suppression_of_many(model: Model) -> None:
    boxes = model.input((300, 4), FLOAT, lambda rng: rng.uniform(0, 20, (300, 1)) + np.array([0, 0, 1, 1]))
    suppress(model, boxes, model.input((300,), UNIT, lambda rng: rng.permutation(300)), 260, 0.99, -1)


@cases()
def non_max_suppression_degenerate(model: Model) -> None:
    boxes = model.input((3, 4), UNIT, [[0, 0, 1, 1], [0, 0, 0, 1], [2, 2, 3, 3]])
    scores = model.input((3,), UNIT, [0.9, 0.5, np.nan])
    for limit in (0, 5):
        suppress(model, boxes, scores, limit, 0.5, 0)


def detect(model: Model, *inputs: ModelTensor, **changes: float) -> None:
    """Add a TFLite_Detection_PostProcess, with `changes` to its default options."""
    options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 5}
    thresholds = {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.3}
    scales = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    content = bytes(flexbuffers.Dumps(options | thresholds | scales | changes))
    model.tolerance = TOLERANCE
    model.node("TFLite_Detection_PostProcess", inputs, [FLOAT] * 4, content)


@cases(dtype=("float32", "uint8"), options=DETECTORS)
def detection_post_process(model: Model, dtype: str, options: dict[str, float]) -> None:
    def distinct_in_rows(rng: np.random.Generator) -> Array:
        """LiteRT does not define the order of an anchor's classes if their scores are equal."""
        levels = np.arange(256) / (255 if dtype == "float32" else 1)
        return np.stack([rng.choice(levels, 6, replace=False) for _ in range(67)])

    encodings = model.input((1, 67, 6), Kind.of(dtype))
    scores = model.input((1, 67, 6), Kind.of(dtype, 0, 1), distinct_in_rows)
    detect(model, encodings, scores, model.random_constant((67, 4), Kind.of(dtype, 0, 1)), **options)


@cases()
def detection_post_process_pads_with_zeros(model: Model) -> None:
    """LiteRT leaves the unused rows uninitialised, so the expected values are given here."""
    encodings, scores = model.input((1, 3, 4), FLOAT, np.zeros(12)), model.input((1, 3, 1), FLOAT, [0.5, 0.75, 0.25])
    anchors = model.constant([[1, 1, 2, 2], [1, 1, 2, 4], [9, 9, 2, 2]], FLOAT)
    detect(model, encodings, scores, anchors, num_classes=1, max_detections=4, max_classes_per_detection=2)
    model.expected = lambda *_: [[[[0, -1, 2, 3], *[[0] * 4] * 7]], [[0] * 8], [[0.75, *[0] * 7]], [1]]
