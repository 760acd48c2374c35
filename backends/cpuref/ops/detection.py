"""Ops that choose among overlapping boxes."""

from __future__ import annotations

import numpy as np

from delegate.errors import ExecutionError
from delegate.graph import Array, Node, Tensor, ops

from ..quantization import centered
from ..table import reference
from .search import falling_order


@reference(ops.NonMaxSuppression, ops.HardSuppression)
def non_max_suppression(
    node: Node[ops.NonMaxSuppression],
    boxes: Array,
    scores: Array,
    iou_threshold: Array,
    score_threshold: Array,
    sigma: Array | float = 0.0,
) -> tuple[Array, ...]:
    if sigma < 0:
        raise ExecutionError("the sigma of a soft suppression cannot be negative")
    # a box may be given by either pair of opposite corners
    boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    indices, chosen_scores, count = (np.zeros(output.shape, output.dtype) for output in node.outputs)
    alive = scores > score_threshold
    for _ in range(min(node.op.max_outputs, int(alive.sum()))):
        if not alive.any():
            break
        best = np.where(alive, scores, -np.inf).argmax()
        indices[count], chosen_scores[count] = best, scores[best]
        count += 1
        overlaps = _overlaps(boxes[best], boxes)
        if sigma > 0:
            scores = scores * np.exp(np.float32(-0.5) / sigma * overlaps * overlaps)
        if isinstance(node.op, ops.HardSuppression):
            alive &= ~(overlaps > iou_threshold) & (np.arange(len(boxes)) != best)
        else:
            alive &= ~(overlaps >= iou_threshold) & (scores > score_threshold)
    return indices, chosen_scores, count


@reference(ops.DetectionPostProcess)
def detection_post_process(node: Node[ops.DetectionPostProcess], *inputs: Array) -> tuple[Array, ...]:
    op = node.op
    encodings, scores, anchors = map(_real, inputs, node.inputs)
    boxes, scores = _decode(op, encodings[0], anchors), scores[0, :, -op.classes :]
    if op.detections_per_class is None:
        chosen = _suppress(op, boxes, np.fmax.reduce(scores, 1), op.max_detections)
        rows = {
            place * op.classes_per_detection + rank: (anchor, label)
            for place, anchor in enumerate(chosen)
            for rank, label in enumerate(falling_order(scores[anchor])[: op.classes_per_detection])
        }
        count = len(chosen)
    else:
        limit = min(op.detections_per_class, op.max_detections)
        pairs = [(a, label) for label in range(op.classes) for a in _suppress(op, boxes, scores[:, label], limit)]
        rows = dict(enumerate(sorted(pairs, key=lambda pair: -scores[pair])[: op.max_detections]))
        count = len(rows)
    results = [np.zeros(output.shape, np.float32) for output in node.outputs[:3]]
    for row, (anchor, label) in rows.items():
        for result, value in zip(results, (boxes[anchor], label, scores[anchor, label]), strict=True):
            result[0, row] = value
    return *results, np.array([count], np.float32)


def _real(values: Array, tensor: Tensor) -> Array:
    return values if tensor.quantization is None else (centered(values, tensor) * tensor.scale).astype(np.float32)


def _decode(op: ops.DetectionPostProcess, encodings: Array, anchors: Array) -> Array:
    offsets = encodings[:, :4] / np.array(op.scales, np.float64)
    centers = (offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (0.5 * np.exp(offsets[:, 2:]) * anchors[:, 2:]).astype(np.float32)
    if (anchors[:, 2:] < 0).any():
        raise ExecutionError("an anchor has a negative size")
    return np.concatenate([centers - halves, centers + halves], axis=1)


def _suppress(op: ops.DetectionPostProcess, boxes: Array, scores: Array, limit: int) -> list[int]:
    chosen: list[int] = []
    candidates = falling_order(scores)[: np.count_nonzero(scores >= np.float32(op.score_threshold))]
    while candidates.size and len(chosen) < limit:
        best, candidates = candidates[0], candidates[1:]
        chosen.append(best)
        candidates = candidates[~(_overlaps(boxes[best], boxes[candidates]) > np.float32(op.iou_threshold))]
    return chosen


def _overlaps(box: Array, boxes: Array) -> Array:
    """The intersection over union of one box with each of many. It is 0 if either has no area."""
    area, areas = (np.prod(corners[..., 2:] - corners[..., :2], -1) for corners in (box, boxes))
    shared = np.maximum(np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2]), 0).prod(-1)
    return np.where((area <= 0) | (areas <= 0), 0, shared / (area + areas - shared))
