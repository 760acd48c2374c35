"""Non-maximum suppression."""

import math
from collections.abc import Sequence

import numpy as np

from ...graph import Tensor, ops
from ...graph.op import require, require_rank
from ..source import Source, imports
from ..terms import Term
from .control import repeat, row_of


@imports("NonMaxSuppression")
def non_max_suppression(node: Source) -> Tensor:
    boxes, scores = node.input(0), node.input(1)
    require_rank(scores, 3)
    batch, classes, count = scores.shape
    require(boxes.shape == (batch, count, 4), "there must be one box of 4 coordinates for each score")
    most = min(max(node.integers(2, default=[0])[0], 0), count)
    limits = [node.optional(3) or node.constant(0, "float32"), node.optional(4) or node.constant(-math.inf, "float32")]
    if node.attribute("center_point_box", 0):
        centres, sizes = (Term(node, half) for half in node.split(boxes, 2, 2))
        boxes = node.join([(centres + sizes * side).tensor for side in (-0.5, 0.5)], 2)
    if not most or not scores.size:
        return node.constant(np.empty((0, 3)), "int64")
    by_class = node.reshape(scores, (batch * classes, count))

    def iteration(number: Tensor, _: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        image = node.constant(0, "int64") if batch == 1 else node.apply(ops.Div(), number, classes)
        own = row_of(node, boxes, image), row_of(node, by_class, number)
        indices, _scores, found = node.add(ops.HardSuppression(most), *own, *(node.reshape(x, ()) for x in limits))
        return [], [indices, node.apply(ops.Less(), node.positions(most), found)]

    _, (indices, is_found) = repeat(node, batch * classes, [], iteration)
    shape = batch, classes, most
    places, total = node.add(ops.NonZero(), node.reshape(is_found, shape))
    chosen = node.cast(node.apply(ops.GatherNd(), node.reshape(indices, shape), places), "int64")
    return node.first_rows(node.stack([node.take(places, 1, 0), node.take(places, 1, 1), chosen], 1), total)
