"""Ops that choose among overlapping boxes. A box that has been dropped has the score NaN."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...graph import Node, Tensor, ops
from ..builder import Builder, constant, lowers, position, unrolled
from ..expr import Constant, Expr, Load, Require, call, select
from ..quantization import centered
from ..ranking import ranked, ranked_index, ranked_key
from ..suppression import Suppression, best_box, survivors
from ..view import View
from .search import greatest


class _Choices(NamedTuple):
    """For each step: whether a box was left to choose, and if so which, and with what score."""

    found: Expr
    box: Expr
    score: Expr


@lowers(ops.NonMaxSuppression, ops.HardSuppression)
def non_max_suppression(builder: Builder, node: Node[ops.NonMaxSuppression]) -> None:
    boxes, scores = map(builder.view, node.inputs[:2])
    score_threshold, *sigma = map(builder.load, node.inputs[3:])
    steps = min(node.op.max_outputs, scores.size)
    corners = boxes.split_axis(1, 2, 2).move_axis(0, 2)
    competing = builder.compute(scores.shape, select(Load(scores) > score_threshold, Load(scores), np.nan))
    rules: dict[str, Any] = {"limit": builder.view(node.inputs[2])}
    if isinstance(node.op, ops.HardSuppression):  # exceeding the threshold is the same as reaching the next float
        threshold = Load(rules["limit"])
        following = (threshold.bitcast(np.int32) + 1).bitcast(np.float32)
        limit = select(threshold > 0, following, select(threshold < 0, threshold, np.finfo(np.float32).tiny))
        rules = {"limit": builder.compute((), limit), "once": True}
    if sigma:
        decay = builder.compute((), select(sigma[0] > 0, -0.5 / sigma[0], 0))
        rules |= {"decay": decay, "floor": builder.view(node.inputs[3])}
    choices = _choose(builder, steps, corners=corners, scores=competing, **rules)
    candidates = builder.reduce("sum", (Load(scores) > score_threshold).cast(np.int32), scores.shape, [0])
    found = choices.found & (position((steps,), 0) < Load(candidates))
    for output, value in zip(node.outputs, (choices.box, choices.score), strict=False):
        builder.bind(output, _padded(builder, builder.compute((steps,), select(found, value, 0)), 0, output.size))
    count = _count(builder, found, steps)
    if sigma:
        count = Require(~(sigma[0] < 0), count, "the sigma of a soft suppression cannot be negative")
    builder.define(node.outputs[2], count)


@lowers(ops.DetectionPostProcess)
def detection_post_process(builder: Builder, node: Node[ops.DetectionPostProcess]) -> None:
    op, tensor = node.op, node.inputs[1]
    corners = _decode(builder, node)
    scores = builder.view(tensor).take(0, 0).slice(1, tensor.shape[2] - op.classes, op.classes)
    anchors = scores.shape[0]
    steps = min(op.max_detections, anchors if op.detections_per_class is None else scores.size)

    def competing(stored: View) -> Expr:
        score = _real(Load(stored), tensor)
        return select(score >= op.score_threshold, score, np.nan)

    # Here only an overlap above the threshold drops a box.
    limit = View.constant(np.nextafter(np.float32(op.iou_threshold), np.float32(np.inf)))
    labels: Expr  # like the other results, laid out as [rank of the class, step]
    if op.detections_per_class is None:
        best = builder.reduce("maximum", Load(scores), scores.shape, [1]).take(1, 0)
        leading = builder.compute((anchors,), competing(best))
        found, box, _ = _choose(builder, steps, corners=corners, scores=leading, limit=limit, once=True)
        rows = builder.compute((op.classes, steps), Load(scores.take(0, 0).insert_axis(1), box * scores.strides[0]))
        ranks = min(op.classes_per_detection, op.classes)
        stored, labels = (
            Load(builder.compute((steps, ranks), value).transpose([1, 0]))
            for value in greatest(builder, rows.transpose([1, 0]), ranks)
        )
        score, reserved = _real(stored, tensor), op.classes_per_detection
    else:
        by_class = competing(scores.transpose([1, 0]))
        (found, box, score), labels = _choose_by_class(builder, op, by_class, corners, limit, steps)
        ranks = reserved = 1
    coordinates = Load(builder.reshape(corners, (4, 1, anchors)).slice(2, 0, 1), box)
    for output, value in zip(node.outputs, (coordinates, labels.cast(np.float32), score), strict=False):
        width = 4 if value is coordinates else 1
        result = View.empty((steps, ranks, width), np.float32)
        builder.store(result.transpose([2, 1, 0]), select(found, value, 0))
        listed = builder.reshape(_padded(builder, result, 1, reserved), (steps * reserved, width))
        builder.bind(output, _padded(builder, listed, 0, output.shape[1]))
    builder.define(node.outputs[3], _count(builder, found, steps).cast(np.float32))


def _decode(builder: Builder, node: Node[ops.DetectionPostProcess]) -> View:
    """The corners of the boxes, as [first or second corner, y or x, anchor]."""
    encodings, _, anchors = node.inputs

    def halves(tensor: Tensor) -> list[Expr]:
        columns = builder.reshape(builder.view(tensor), tensor.shape[-2:]).transpose([1, 0])
        return [_real(Load(columns.slice(0, start, 2)), tensor) for start in (0, 2)]

    (shift, growth), (center, size) = halves(encodings), halves(anchors)
    shift_scale, growth_scale = (constant(pair, np.float32) for pair in np.reshape(node.op.scales, (2, 2, 1)))
    size = Require(~(size < 0), size, "an anchor has a negative size")
    reach = call("exp", growth / growth_scale) * size * constant([[[-0.5]], [[0.5]]], np.float32)
    return builder.compute((2, 2, anchors.shape[0]), shift / shift_scale * size + center + reach)


def _choose(builder: Builder, steps: int, **fields: Any) -> _Choices:
    return _unpack(Load(builder.accumulate(Suppression, (steps,), np.int64, **fields)))


def _choose_by_class(
    builder: Builder,
    op: ops.DetectionPostProcess,
    scores: Expr,
    corners: View,
    limit: View,
    steps: int,
) -> tuple[_Choices, Expr]:
    """Merge the suppressions of all classes, advancing the best class in each step. Also returns those classes.

    Memory is never overwritten, so each step appends that class's new scores to a table. Per class, `rows` says where
    its latest scores are, `leaders` holds their best, and `quotas` how many more boxes it may give.
    """
    classes, anchors = (op.classes,), corners.shape[2]
    table = View.empty((op.classes + steps, anchors), np.float32)
    builder.store(table.slice(0, 0, op.classes), scores)
    leaders = best_box(builder, table.slice(0, 0, op.classes))
    rows = View.constant(np.arange(op.classes), np.int32)
    quotas = View.constant(np.full(classes, min(op.detections_per_class or steps, steps)), np.int32)
    winners, labels = View.empty((steps,), np.int64), View.empty((steps,), np.int32)
    for step in unrolled(steps, "boxes to choose"):
        best = builder.reduce("maximum", ranked(ranked_key(Load(leaders)), classes, 0), classes, [0]).take(0, 0)
        builder.store(labels.take(0, step), ranked_index(Load(best)))
        label, row = Load(labels.take(0, step)), op.classes + step
        leader, latest, quota = (Load(view.take(0, 0), label) for view in (leaders, rows, quotas))
        builder.store(winners.take(0, step), leader)
        remaining = survivors(Load(table.take(0, 0), latest * anchors), ranked_index(leader), corners, limit, once=True)
        builder.store(table.take(0, row), select(quota > 1, remaining, np.nan))
        changes = (Load(best_box(builder, table.take(0, row))), constant(row, np.int32), quota - 1)
        leaders, rows, quotas = (
            builder.compute(classes, select(call("equal", position(classes, 0), label), new, Load(old)))
            for new, old in zip(changes, (leaders, rows, quotas), strict=True)
        )
    return _unpack(Load(winners)), Load(labels)


def _unpack(winners: Expr) -> _Choices:
    key = ranked_key(winners)
    size = abs(key).bitcast(np.float32)
    return _Choices(key > -(2**31), ranked_index(winners), select(key < 0, -size, size))


def _real(stored: Expr, tensor: Tensor) -> Expr:
    return stored if tensor.quantization is None else centered(stored, tensor).cast(np.float32) * tensor.scale


def _count(builder: Builder, found: Expr, steps: int) -> Expr:
    return Load(builder.reduce("sum", found.cast(np.int32), (steps,), [0]).take(0, 0))


def _padded(builder: Builder, view: View, axis: int, extent: int) -> View:
    paddings = [(0, extent - old if index == axis else 0) for index, old in enumerate(view.shape)]
    return builder.pad(view, paddings, Constant(0, view.dtype))
