"""Suppression. The boxes that compete are first packed together, so that the work follows their number."""

from __future__ import annotations

import math
from collections.abc import Sequence

from delegate.lowering import Suppression, View

from ..codegen.functions import VECTOR_FUNCTIONS
from ..codegen.vector import (
    FLOAT32,
    INT32,
    INT64,
    SCALAR,
    Code,
    Pointer,
    Value,
    maximum,
    minimum,
    select,
    type_suffix,
)
from .loop_nest import Work

_NO_KEY = -(2**31)


def write_suppression(code: Code, suppression: Suppression) -> Work:
    boxes, steps, lanes = suppression.scores.size, suppression.output.size, code.target.lanes
    room = boxes + lanes  # the last vector may reach past the last box
    memory, plane = code.scratch(FLOAT32, 6 * room), code.parameter(room)
    *corners, scores, indices = (memory.moved(plane * number) for number in range(6))
    indices = indices.cast(INT32)
    count = _pack(code, suppression, corners, scores, indices)
    limit = code.address(suppression.limit).load(1)
    soft = [code.address(view).load(1) for view in (suppression.decay, suppression.floor) if view]
    output = code.address(suppression.output)
    stride, last = code.parameter(suppression.output.strides[0]), code.parameter(steps)
    with code.loop(0, last) as blank:
        output.moved(stride * blank.index).store(code.constant(_NO_KEY << 31, INT64, SCALAR))

    with code.repeat([code.as_index(0)]) as choosing:
        (step,) = choosing.carried
        key, place = _best(code, scores, count)
        is_found = key > _NO_KEY
        with code.when(is_found):
            output.moved(stride * step).store((key.cast(INT64) << 31) - indices.moved(place).load().cast(INT64))
            chosen = [corner.moved(place).load(1) for corner in corners]
            with code.loop(0, count, lanes) as rest:
                overlap = _overlap(chosen, [corner.moved(rest.index).load(lanes) for corner in corners])
                score = scores.moved(rest.index).load(lanes)
                if soft:
                    score = score * VECTOR_FUNCTIONS["exp"](soft[0] * overlap * overlap)
                    score = select(score > soft[1], score, math.nan)
                scores.moved(rest.index).store(select(limit.apply("less_equal", overlap), math.nan, score))
            if suppression.once:
                scores.moved(place).store(code.constant(math.nan, FLOAT32, SCALAR))
        choosing.carried, choosing.again = [step + 1], is_found & (step + 1 < last)
    return Work(1, 4 * boxes)


def _pack(code: Code, suppression: Suppression, corners: Sequence[Pointer], scores: Pointer, indices: Pointer) -> Value:
    """Returns how many boxes compete. A vector of boxes that are out follows them."""
    sources = [suppression.corners.take(0, corner).take(0, axis) for corner in range(2) for axis in range(2)]

    def element(view: View, index: Value) -> Value:
        return code.address(view).moved(index * code.parameter(view.strides[0])).load()

    with code.loop(0, code.parameter(suppression.scores.size), carry=[code.as_index(0)]) as loop:
        box, (count,) = code.as_index(loop.index), loop.carried
        score = element(suppression.scores, box)
        competes = score.apply("equal", score)
        with code.when(competes):
            for source, corner in zip(sources, corners, strict=True):
                corner.moved(count).store(element(source, box))
            scores.moved(count).store(score)
            indices.moved(count).store(box.cast(INT32))
        loop.carried = [count + competes.cast(INT64)]
    (count,) = loop.carried
    for values in (*corners, scores):
        values.moved(count).store(code.constant(math.nan, FLOAT32, code.target.lanes))
    return count


def _best(code: Code, scores: Pointer, count: Value) -> tuple[Value, Value]:
    """The greatest key, and the first place that has it."""
    lanes = code.target.lanes
    first = code.vector(range(lanes), INT32)
    with code.loop(0, count, lanes, carry=[first.like(_NO_KEY), first, first]) as loop:
        keys, places, here = loop.carried
        score = scores.moved(loop.index).load(lanes)
        size = score.bitcast(INT32) & (2**31 - 1)
        key = select(score < 0.0, 0 - size, select(score.apply("equal", score), size, _NO_KEY))
        loop.carried = [maximum(key, keys), select(key > keys, here, places), here + lanes]
    keys, places, _ = loop.carried
    best = _across("smax", keys)
    return best, _across("smin", select(keys.apply("equal", best), places, 2**31 - 1)).cast(INT64)


def _across(function: str, x: Value) -> Value:
    return x.code.call(f"llvm.vector.reduce.{function}.{type_suffix(x.dtype, x.lanes)}", x.dtype, SCALAR, x)


def _overlap(one: Sequence[Value], each: Sequence[Value]) -> Value:
    """The intersection over union, which is 0 if either box has no area."""
    area, areas = ((bottom - top) * (right - left) for top, left, bottom, right in (one, each))
    height, width = (maximum(0.0, minimum(one[i + 2], each[i + 2]) - maximum(one[i], each[i])) for i in range(2))
    shared = height * width
    is_flat = area.apply("less_equal", 0.0) | areas.apply("less_equal", 0.0)
    return select(is_flat, 0.0, shared.apply("divide", area + areas - shared))
