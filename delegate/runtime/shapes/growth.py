"""Runs a loop whose values grow in each turn as a chain of loops with fixed shapes.

Each has twice the room of the one before, and goes on where that one ran out. So at most half of the work is spent on
padding. If the last one runs out too, the run fails with OUT_OF_ROOM, and the caller compiles a longer chain.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...graph import Graph, Op, Tensor, ops
from ..store.variants import OUT_OF_ROOM
from .padding import OpenGraph, Padded, Room

_FEWEST_TURNS, _FIRST_TURNS, _FIRST_BYTES = 16, 512, 4 << 20
_ENLARGEMENT = 4

AddNode = Callable[..., Sequence[Tensor]]
"""From an op and its inputs to its outputs."""


def growing_loop(
    add: AddNode, condition: OpenGraph, body: OpenGraph, values: Sequence[Tensor], enlargements: int
) -> tuple[list[Tensor], Tensor]:
    """The last values with their padding, and the number of turns."""
    shapes = [body.shapes[x] for x in body.graph.inputs.values()]
    everything = [(tensor, lines) for each in (condition, body) for tensor, lines in each.shapes.items()]
    margin = max(line.first for _, lines in everything for line in lines if line.slope)

    def largest(turns: int) -> int:
        grown = ((x, lines) for x, lines in everything if any(line.slope for line in lines))
        return max(math.prod(Room(turns, margin).shape(lines)) * x.dtype.itemsize for x, lines in grown)

    most = _FIRST_TURNS
    while most > 2 and largest(most) > _FIRST_BYTES:
        most //= 2
    most *= _ENLARGEMENT**enlargements
    turn, turns, values = Graph().constant(0, np.int32), min(_FEWEST_TURNS, most), list(values)
    while turns <= most:
        room = Room(turns, margin)
        values = [_with_room(add, x, room.shape(lines)) for x, lines in zip(values, shapes, strict=True)]
        turn, *values = add(_stage(condition, body, room, [turn, *values], is_last=turns == most), turn, *values)
        turns *= 2
    return values, turn


def _with_room(add: AddNode, x: Tensor, shape: Sequence[int]) -> Tensor:
    paddings = tuple((0, new - old) for old, new in zip(x.shape, shape, strict=True))
    return add(ops.Pad(paddings), x)[0] if x.shape != shape else x


def _stage(condition: OpenGraph, body: OpenGraph, room: Room, values: Sequence[Tensor], is_last: bool) -> Op:
    def padded(source: OpenGraph) -> tuple[Graph, Tensor, list[Tensor]]:
        graph = Graph()
        turn, *inputs = (graph.input(str(at), x.shape, x.dtype, x.quantization) for at, x in enumerate(values))
        return graph, turn, Padded(graph, source, room, inputs, turn).outputs

    test, turn, (goes_on,) = padded(condition)
    if not is_last:
        goes_on = test.apply(ops.And(), goes_on, test.apply(ops.Less(), turn, test.constant(room.turns, np.int32)))
    test.output("goes on", goes_on)

    step, turn, results = padded(body)
    # The next turn is looked up, so that one turn too many is an error.
    following = step.apply(ops.Gather(), step.constant(np.arange(room.turns) + 1, np.int32), turn, name=OUT_OF_ROOM)
    for position, result in enumerate([following, *results]):
        step.output(str(position), result)
    return ops.While(test, step)
