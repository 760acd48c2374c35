"""Runs a loop whose values grow in each iteration as a chain of loops with fixed shapes.

Each loop has twice the capacity of the one before, and continues where that one ran out. So at most half of the work is
spent on padding. If the last one runs out too, the run fails with OUT_OF_ROOM, and the caller compiles a longer chain.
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

_FEWEST_ITERATIONS, _FIRST_ITERATIONS, _FIRST_BYTES = 16, 512, 4 << 20
_ENLARGEMENT = 4

AddNode = Callable[..., Sequence[Tensor]]
"""Adds a node, given its op and inputs, and returns its outputs."""


class _Room(NamedTuple):
    """One loop's capacity. Axes that grow equally fast get the same, so a result fits the next iteration's input."""

    iterations: int
    margin: int
    """The largest initial extent of any axis that grows."""

    def extent(self, line: Line) -> int:
        return self.margin + line.slope * self.iterations


def growing_loop(
    add: AddNode, condition: Graph, body: Graph, values: Sequence[Tensor], enlargements: int
) -> tuple[list[Tensor], Tensor]:
    """Add the loops. Returns the final, padded values and the number of iterations, which is the graphs' count."""
    growing = [x for graph in (condition, body) for x in tensors_in(graph) if varying_axes(x)]
    margin = max(line.first for x in growing for line in lines_of(x) if line.slope)

    def largest(iterations: int) -> int:
        room = _Room(iterations, margin)
        return max(x.dtype.itemsize * math.prod(map(example, padded_shape(x, room.extent))) for x in growing)

    most = _FIRST_ITERATIONS
    while most > 2 and largest(most) > _FIRST_BYTES:
        most //= 2
    most *= _ENLARGEMENT**enlargements
    iteration, iterations, values = Graph().constant(0, np.int32), min(_FEWEST_ITERATIONS, most), list(values)
    while iterations <= most:
        room = _Room(iterations, margin)
        shapes = (padded_shape(x, room.extent) for x in body.inputs.values())
        values = [_with_room(add, x, shape) for x, shape in zip(values, shapes, strict=True)]
        iteration, *values = add(
            _stage(condition, body, room, [iteration, *values], is_last=iterations == most), iteration, *values
        )
        iterations *= 2
    return values, iteration


def _with_room(add: AddNode, x: Tensor, shape: Sequence[int]) -> Tensor:
    paddings = tuple((0, new - old) for old, new in zip(x.shape, shape, strict=True))
    return add(ops.Pad(paddings), x)[0] if x.shape != shape else x


def _stage(condition: Graph, body: Graph, room: _Room, values: Sequence[Tensor], is_last: bool) -> Op:
    def padded(source: Graph) -> tuple[Graph, Tensor, list[Tensor]]:
        graph = Graph()
        iteration, *inputs = (graph.input(str(at), x.shape, x.dtype, x.quantization) for at, x in enumerate(values))
        return graph, iteration, Padder(graph, room.extent, [iteration]).inline(source, inputs, zero_padding=True)

    test, iteration, (goes_on,) = padded(condition)
    if not is_last:
        goes_on = test.apply(
            ops.And(), goes_on, test.apply(ops.Less(), iteration, test.constant(room.iterations, np.int32))
        )
    test.output("goes on", goes_on)

    step, iteration, results = padded(body)
    # The next iteration's number is looked up in a table, so that one iteration too many fails the run.
    following = step.apply(
        ops.Gather(), step.constant(np.arange(room.iterations) + 1, np.int32), iteration, name=OUT_OF_ROOM
    )
    for position, result in enumerate([following, *results]):
        step.output(str(position), result)
    return ops.While(test, step)
