"""Lazy non-max suppression, whose cost depends on the number of boxes that are examined.

The candidate boxes wait in a heap. Only the top one is compared, and only with the boxes that were chosen since its
last comparison. If its score does not change, it is the best box.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from delegate.lowering import Suppression, View
from delegate.sizes import example

from ..codegen.functions import VECTOR_FUNCTIONS
from ..codegen.memory import load_strided
from ..codegen.vector import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    SCALAR,
    Code,
    Index,
    Pointer,
    Value,
    maximum,
    minimum,
    select,
)
from .compaction import for_each_found
from .loop_nest import Work

_NO_BOX = -(2**31) << 31
_SIZE_BITS = 2**31 - 1


def write_suppression(code: Code, suppression: Suppression) -> Work:
    """Write the kernel of a Suppression."""
    boxes, steps = suppression.scores.size, suppression.output.size
    room = steps + code.target.lanes  # the last vector may reach past the last box
    memory, n, last = code.scratch(INT32, 3 * boxes + 4 * room), code.parameter(boxes), code.parameter(steps)
    heap, compared = _Heap(memory.cast(INT64)), memory.moved(2 * n)
    chosen = [memory.moved(3 * n + code.parameter(room) * corner).cast(FLOAT32) for corner in range(4)]
    with code.loop(0, last) as blank:
        _element(code, suppression.output, blank.index).store(code.as_index(_NO_BOX))
    waiting = _fill(code, suppression.scores, heap, compared)

    with code.when(waiting > 0), code.repeat([code.as_index(0), waiting]) as state:
        (count, size), top = state.carried, heap.at(0)
        box = (0 - top) & _SIZE_BITS
        corners, score = _corners(code, suppression.corners, box), _score(top)
        is_dropped, score = _compare(suppression, corners, score, chosen, compared.moved(box).load().cast(INT64), count)
        entry = _entry(score, box)
        is_chosen = ~is_dropped & entry.apply("equal", top)
        compared.moved(box).store(count.cast(INT32))
        with code.when(is_chosen):
            _element(code, suppression.output, count).store(top)
            for plane, corner in zip(chosen, corners, strict=True):
                plane.moved(count).store(corner)
        leaves = is_dropped | is_chosen if suppression.once else is_dropped
        count, size = count + is_chosen.cast(INT64), size - leaves.cast(INT64)
        heap.sink(select(leaves, heap.at(minimum(size, n - 1)), entry), 0, size)
        state.carried, state.again = [count, size], (count < last) & (size > 0)
    return Work(1, 4 * example(boxes))


@dataclass(frozen=True)
class _Heap:
    """A max-heap of int64 entries, each of which encodes a score and a box, like the results."""

    entries: Pointer

    def at(self, place: Index) -> Value:
        return self.entries.moved(place).load()

    def sink(self, entry: Value, place: Index, size: Value) -> None:
        """Sift an entry down from this position, moving greater entries up."""
        code, last = entry.code, maximum(size - 1, 0)
        with code.repeat([code.as_index(place)]) as descent:
            (hole,) = descent.carried
            first = 2 * hole + 1
            left, right = (self.at(minimum(child, last)) for child in (first, first + 1))
            descent.again = (first < size) & (maximum(left, right) > entry)
            self.entries.moved(hole).store(select(descent.again, maximum(left, right), entry))
            descent.carried = [first + (right > left).cast(INT64)]


def _fill(code: Code, scores: View, heap: _Heap, compared: Pointer) -> Value:
    """Build the heap from the boxes whose score is not NaN, and return their number."""
    filled = code.local(INT64)

    def competes(box: Index, lanes: int) -> Value:
        values = load_strided(_element(code, scores, box), scores.strides[0], lanes, lanes)
        return values.apply("equal", values)

    def enter(box: Value) -> None:
        heap.entries.moved(filled.load()).store(_entry(_element(code, scores, box).load(), box))
        compared.moved(box).store(code.constant(0, INT32, SCALAR))
        filled.store(filled.load() + 1)

    filled.store(code.as_index(0))
    for_each_found(code.parameter(scores.size), competes, enter)
    size = filled.load()
    with code.when(size > 1), code.loop(0, size >> 1) as ordering:
        place = (size >> 1) - 1 - ordering.index
        heap.sink(heap.at(place), place, size)
    return size


def _compare(
    suppression: Suppression, box: Sequence[Value], score: Value, chosen: Sequence[Pointer], start: Value, stop: Value
) -> tuple[Value, Value]:
    """Compare a box with the chosen boxes from `start` to `stop`. Returns whether it is dropped, and its new score."""
    code, lanes = score.code, score.code.target.lanes
    limit = code.address(suppression.limit).load(1)
    with code.repeat([start, code.constant(0, BOOL, SCALAR), code.constant(0, FLOAT32, lanes)]) as state:
        first, _, squares = state.carried
        counts = code.vector(range(lanes), INT32) < (stop - first).cast(INT32)
        overlap = _overlap([select(counts, plane.moved(first).load(lanes), 0.0) for plane in chosen], box)
        is_dropped = (counts & limit.apply("less_equal", overlap)).anywhere()
        state.carried = [first + lanes, is_dropped, squares + overlap * overlap]
        state.again = ~is_dropped & (first + lanes < stop)
    _, is_dropped, squares = state.carried
    if not (suppression.decay and suppression.floor):
        return is_dropped, score
    while squares.lanes > 1:
        low, high = squares.parts(squares.lanes // 2)
        squares = low + high
    exponent = code.address(suppression.decay).load(1) * squares
    score = score * VECTOR_FUNCTIONS["exp"](exponent).bitcast(FLOAT32, SCALAR)
    return is_dropped | ~(score > code.address(suppression.floor).load()), score


def _element(code: Code, vector: View, index: Index) -> Pointer:
    return code.address(vector).moved(code.parameter(vector.strides[0]) * index)


def _corners(code: Code, corners: View, box: Value) -> list[Value]:
    """Top, left, bottom and right."""
    pairs = [[_element(code, corners.take(0, i).take(0, axis), box).load() for i in (0, 1)] for axis in (0, 1)]
    return [extreme(*pair) for extreme in (minimum, maximum) for pair in pairs]


def _entry(score: Value, box: Value) -> Value:
    size = (score.bitcast(INT32) & _SIZE_BITS).cast(INT64)
    return (select(score < 0.0, 0 - size, size) << 31) - box


def _score(entry: Value) -> Value:
    key = (entry + _SIZE_BITS >> 31).cast(INT32)
    return select(key < 0, (0 - key) | -(2**31), key).bitcast(FLOAT32)


def _overlap(each: Sequence[Value], one: Sequence[Value]) -> Value:
    """The intersection over union, which is 0 if either box has no area."""
    area, areas = ((bottom - top) * (right - left) for top, left, bottom, right in (one, each))
    height, width = (maximum(0.0, minimum(each[i + 2], one[i + 2]) - maximum(each[i], one[i])) for i in range(2))
    shared = height * width
    is_flat = areas.apply("less_equal", 0.0) | area.apply("less_equal", 0.0)
    return select(is_flat, 0.0, shared.apply("divide", areas + area - shared))
