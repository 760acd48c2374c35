"""Runs a loop whose values grow in each turn as a chain of loops with fixed shapes.

Each has twice the room of the one before, and goes on where that one ran out. So at most half of the work is spent on
padding. If the last one runs out too, the run fails with OUT_OF_ROOM, and the caller compiles a longer chain.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...graph import Graph, Op, Tensor, ops
from ...sizes import example
from ..store.variants import OUT_OF_ROOM
from .counts import Line, lines_of, tensors_in, varying_axes
from .padding import Padder, padded_shape

_FEWEST_TURNS, _FIRST_TURNS, _FIRST_BYTES = 16, 512, 4 << 20
_ENLARGEMENT = 4

AddNode = Callable[..., Sequence[Tensor]]
"""From an op and its inputs to its outputs."""


class _Room(NamedTuple):
    """Axes of the same slope get the same room, so that a value fits the next turn's input after rows are appended."""

    turns: int
    margin: int
    """The greatest first extent of any axis that grows."""

    def extent(self, line: Line) -> int:
        return self.margin + line.slope * self.turns


def growing_loop(
    add: AddNode, condition: Graph, body: Graph, values: Sequence[Tensor], enlargements: int
) -> tuple[list[Tensor], Tensor]:
    """The last values with their padding, and the number of turns. The graphs' count (see `counts`) is the turn."""
    growing = [x for graph in (condition, body) for x in tensors_in(graph) if varying_axes(x)]
    margin = max(line.first for x in growing for line in lines_of(x) if line.slope)

    def largest(turns: int) -> int:
        room = _Room(turns, margin)
        return max(x.dtype.itemsize * math.prod(map(example, padded_shape(x, room.extent))) for x in growing)

    most = _FIRST_TURNS
    while most > 2 and largest(most) > _FIRST_BYTES:
        most //= 2
    most *= _ENLARGEMENT**enlargements
    turn, turns, values = Graph().constant(0, np.int32), min(_FEWEST_TURNS, most), list(values)
    while turns <= most:
        room = _Room(turns, margin)
        shapes = (padded_shape(x, room.extent) for x in body.inputs.values())
        values = [_with_room(add, x, shape) for x, shape in zip(values, shapes, strict=True)]
        turn, *values = add(_stage(condition, body, room, [turn, *values], is_last=turns == most), turn, *values)
        turns *= 2
    return values, turn


def _with_room(add: AddNode, x: Tensor, shape: Sequence[int]) -> Tensor:
    paddings = tuple((0, new - old) for old, new in zip(x.shape, shape, strict=True))
    return add(ops.Pad(paddings), x)[0] if x.shape != shape else x


def _stage(condition: Graph, body: Graph, room: _Room, values: Sequence[Tensor], is_last: bool) -> Op:
    def padded(source: Graph) -> tuple[Graph, Tensor, list[Tensor]]:
        graph = Graph()
        turn, *inputs = (graph.input(str(at), x.shape, x.dtype, x.quantization) for at, x in enumerate(values))
        return graph, turn, Padder(graph, room.extent, [turn]).inline(source, inputs, zero_padding=True)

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
