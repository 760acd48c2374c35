"""Greedy suppression of overlapping boxes: an optional primitive, and its expansion."""

from __future__ import annotations

import numpy as np

from ..fields import dataclass
from .builder import Builder, position, unrolled
from .expr import Expr, Load, call, maximum, minimum, select
from .primitives import Primitive
from .ranking import ranked, ranked_index, sort_key
from .view import View


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Suppression(Primitive):
    """Chooses the box with the best score, and drops those that it overlaps, once for each element of the output.

    `corners` is float32 [2 opposite corners, y or x, box] and `scores` float32 [box], with NaN for a dropped box. Each
    int64 result is (key << 31) - index, where the key is the bits of the score's magnitude, with the score's sign. On
    equal scores the first box wins, and once no box is left the key is -2^31. `value` is the plain accumulator.
    """

    corners: View
    scores: View
    limit: View
    """A scalar. A box is dropped if its intersection over union with the chosen box reaches this."""
    once: bool = False
    """Whether the chosen box is dropped even if it does not overlap itself that much, as when it has no area."""
    decay: View | None = None
    """A scalar. Each choice multiplies the scores by exp(decay * overlap²), and drops those not above `floor`."""
    floor: View | None = None


def expand_suppression(builder: Builder, suppression: Suppression) -> None:
    """Each step finds the best score with one reduction, and makes the next scores with one pass over the boxes."""
    scores, corners = suppression.scores, View.empty(suppression.corners.shape, np.float32)
    for side, extreme in enumerate((minimum, maximum)):
        builder.store(corners.take(0, side), extreme(*(Load(suppression.corners.take(0, i)) for i in (0, 1))))
    for step in unrolled(suppression.output.size, "boxes to choose"):
        winner = suppression.output.take(0, step)
        builder.store(winner, Load(best_box(builder, scores)))
        score: Expr = Load(scores)
        box = ranked_index(Load(winner))
        if suppression.decay and suppression.floor:
            overlap = _overlaps(corners, box)
            score = score * call("exp", Load(suppression.decay) * overlap * overlap)
            score = select(score > Load(suppression.floor), score, np.nan)
        scores = builder.compute(scores.shape, survivors(score, box, corners, suppression.limit, suppression.once))


def survivors(scores: Expr, box: Expr, corners: View, limit: View, once: bool) -> Expr:
    """The scores after `box` is chosen, with NaN for dropped boxes. The first corner must be the lower."""
    dropped = _overlaps(corners, box) >= Load(limit)
    if once:
        dropped |= call("equal", position(corners.shape[2:], 0), box)
    return select(dropped, np.nan, scores)


def best_box(builder: Builder, scores: View) -> View:
    """The greatest score along the last axis, packed with its index by `ranked`."""
    return builder.reduce("maximum", ranked(sort_key(Load(scores)), scores.shape, -1), scores.shape, [-1]).take(-1, 0)


def _overlaps(corners: View, box: Expr) -> Expr:
    """The intersection over union of one box with each. It is 0 if either has no area."""
    planes = [corners.take(0, corner).take(0, axis) for corner in range(2) for axis in range(2)]
    one, each = [Load(plane.slice(0, 0, 1), box) for plane in planes], [Load(plane) for plane in planes]
    area, areas = ((bottom - top) * (right - left) for top, left, bottom, right in (one, each))
    height, width = (maximum(0, minimum(one[i + 2], each[i + 2]) - maximum(one[i], each[i])) for i in range(2))
    shared = height * width
    return select((area <= 0) | (areas <= 0), 0, shared / (area + areas - shared))
