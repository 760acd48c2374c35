"""Makes one graph of fixed shapes serve all the turns of a loop in which shapes grow.

Each open axis gets room for the last turn, and its true extent is computed from the number of the turn. What lies past
that extent is arbitrary, so an op that combines elements along the axis first has it replaced by a neutral value.

Which axes are open is found by comparing the graphs of a few turns, so a front end needs no symbolic shapes.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import UnsupportedError
from ...graph import Graph, Node, Op, Tensor, ops
from ...graph.ops.arithmetic import Additive, Extremum
from ...graph.ops.comparison import Comparison
from ...graph.ops.elementwise import Elementwise
from ...graph.ops.normalization import Normalization
from ...graph.ops.reduction import Reduction
from ...graph.ops.search import ArgExtremum

_NEUTRAL: dict[type[Op], float] = {
    **dict.fromkeys((ops.Sum, ops.Mean, ops.ReduceAny), 0),
    **dict.fromkeys((ops.ReduceProd, ops.ReduceAll), 1),
    **dict.fromkeys((ops.ReduceMax, ops.ArgMax, ops.Softmax, ops.LogSoftmax), -np.inf),
    **dict.fromkeys((ops.ReduceMin, ops.ArgMin), np.inf),
}
_NEVER_FAILING = Additive, Extremum, Comparison, ops.Mul, ops.Select, ops.Cast, ops.Dequantize, ops.Transpose


class Line(NamedTuple):
    """A number that is `first + slope * turn`."""

    first: int
    slope: int


class OpenGraph:
    """A graph whose extents are lines. `samples` has it at turn 0, at turn 1, and at a far turn."""

    def __init__(self, samples: Mapping[int, Graph]) -> None:
        self._turns, graphs = list(samples), list(samples.values())
        self.graph = graphs[-1]
        self.shapes: dict[Tensor, tuple[Line, ...]] = {}
        self.starts: dict[Node[Any], tuple[Line, ...]] = {}
        """Of the slices."""
        _need(len({len(graph.nodes) for graph in graphs}) == 1, "it does other things as it grows")
        for side in ([graph.inputs for graph in graphs], [graph.outputs for graph in graphs]):
            self._add_tensors(each.values() for each in side)
        for nodes in zip(*(graph.nodes for graph in graphs), strict=True):
            _need(len({(type(x.op), len(x.inputs)) for x in nodes}) == 1, "it does other things as it grows")
            self._add_tensors((*node.inputs, *node.outputs) for node in nodes)
            if isinstance(nodes[-1].op, ops.Slice):
                self.starts[nodes[-1]] = self._lines([node.op.start for node in nodes])

    def open_axes(self, tensor: Tensor) -> list[int]:
        return [axis for axis, line in enumerate(self.shapes[tensor]) if line.slope]

    def _add_tensors(self, by_sample: Iterable[Iterable[Tensor]]) -> None:
        for tensors in zip(*by_sample, strict=True):
            last = tensors[-1]
            is_same = all(x.data is last.data or np.array_equal(x.data, last.data) for x in tensors)
            _need(is_same, f"{last.name!r} is computed from its size")
            self.shapes[last] = self._lines([tensor.shape for tensor in tensors])
            _need(all(line.slope >= 0 for line in self.shapes[last]), f"{last.name!r} shrinks")

    def _lines(self, samples: Sequence[Sequence[int]]) -> tuple[Line, ...]:
        _need(len(set(map(len, samples))) == 1, "a rank changes")
        lines = tuple(Line(first, second - first) for first, second in zip(*samples[:2], strict=True))
        expected = [first + slope * self._turns[-1] for first, slope in lines]
        _need(expected == list(samples[-1]), "a size does not grow evenly")
        return lines


class Room(NamedTuple):
    """Axes of the same slope get the same room, so that ops which need equal extents still find them."""

    turns: int
    margin: int
    """The greatest first extent of any open axis."""

    def shape(self, lines: Iterable[Line]) -> tuple[int, ...]:
        return tuple(self.margin + slope * self.turns if slope else first for first, slope in lines)


class Padded:
    """Adds the nodes of an open graph to another, in which `turn` is an int32 scalar.

    The padding of the inputs must be 0, and that of the `outputs` is too.
    """

    def __init__(self, graph: Graph, source: OpenGraph, room: Room, inputs: Sequence[Tensor], turn: Tensor) -> None:
        self._graph, self._source, self._room, self._turn, self._name = graph, source, room, turn, ""
        self._tensors = dict(zip(source.graph.inputs.values(), inputs, strict=True))
        self._padded_with_zeros = set(inputs)
        for node in source.graph.nodes:
            self._name = node.name
            is_open = any(map(source.open_axes, (*node.inputs, *node.outputs)))
            results = (self._translate(node),) if is_open else graph.clone(node, *map(self._own, node.inputs)).outputs
            _need(
                [x.shape for x in results] == list(map(self._shape, node.outputs)), f"{node} mixes an axis that grows"
            )
            self._tensors.update(zip(node.outputs, results, strict=True))
        self.outputs = [self._filled(x, source.open_axes(x), 0) for x in source.graph.outputs.values()]

    def _translate(self, node: Node[Any]) -> Tensor:
        op, x, inputs = node.op, node.inputs[0], list(map(self._own, node.inputs))
        opened, lines = self._source.open_axes(x), self._source.shapes[x]
        match op:
            case _ if isinstance(op, _NEVER_FAILING) or (isinstance(op, Elementwise) and x.dtype.kind in "fb"):
                pass
            case ops.Concatenate() if op.axis % x.rank in self._source.open_axes(node.output):
                return self._concatenate(node, op.axis % x.rank)
            case ops.Concatenate():
                pass
            case ops.Slice() if len(inputs) == 1:
                return self._slice(node)
            case ops.Reshape() if self._keeps_open_axes(x, node.output):
                op = ops.Reshape(self._shape(node.output))
            case ops.FullyConnected() if op.keep_dims or x.shape[-1:] == node.inputs[1].shape[-1:]:
                _need(set(opened) <= {0} or x.rank == 2 or op.keep_dims, f"{node} merges an axis that grows")
                inputs[:2] = (self._filled(operand, [-1], 0) for operand in node.inputs[:2])
            case ops.BatchMatMul():
                axes = -1 - op.transpose_a, -2 + op.transpose_b
                inputs = [self._filled(operand, [axis], 0) for operand, axis in zip(node.inputs, axes, strict=True)]
            case ops.Gather() if not op.negative_indices and not op.batch_dims:
                inputs[1] = indices = self._filled(node.inputs[1], self._source.open_axes(node.inputs[1]), 0)
                if (line := lines[op.axis]).slope:  # an index into the padding must fail too
                    is_inside = self._apply(ops.Less(), indices, self._apply(ops.Cast(indices.dtype), self._now(line)))
                    inputs[1] = self._apply(ops.Select(), is_inside, indices, self._graph.constant(-1, indices.dtype))
            case Reduction() | ArgExtremum() | Normalization():
                along = op.reduced(x) if isinstance(op, Reduction) else [op.axis % x.rank]
                if crossed := [axis for axis in along if axis in opened]:
                    _need(type(op) in _NEUTRAL and getattr(op, "beta", 1) > 0, f"{node} works along an axis that grows")
                    inputs[0] = self._filled(x, crossed, _NEUTRAL[type(op)])
                    if isinstance(op, ops.Mean):
                        return self._mean(op, inputs[0], [lines[axis] for axis in along])
            case _:
                raise UnsupportedError(f"{node} cannot take an axis that grows")
        return self._graph.clone(dataclasses.replace(node, op=op), *inputs).output

    def _concatenate(self, node: Node[Any], axis: int) -> Tensor:
        """What follows the part that grows is written into its padding."""
        lines = [self._source.shapes[x][axis] for x in node.inputs]
        growing = [position for position, line in enumerate(lines) if line.slope]
        is_alike = all(x.quantization == node.output.quantization for x in node.inputs)
        _need(len(growing) == 1 and is_alike, f"{node} joins several parts that grow, or rescales them")
        parts, count = list(map(self._own, node.inputs)), growing[0] + 1
        result, shape = parts[0], self._shape(node.output)
        if count > 1:
            result = self._apply(ops.Slice((0,) * len(shape), shape), self._apply(node.op, *parts[:count]))
        is_clean = result in self._padded_with_zeros and self._source.open_axes(node.output) == [axis]
        for position in range(count, len(parts)):
            end = Line(sum(line.first for line in lines[:position]), lines[growing[0]].slope)
            offsets = self._now(*(end if other == axis else Line(0, 0) for other in range(len(shape))), vector=True)
            result = self._apply(ops.UpdateSlice(), result, parts[position], offsets)
        self._padded_with_zeros.update([result] if is_clean else [])
        return result

    def _slice(self, node: Node[ops.Slice]) -> Tensor:
        x, starts, sizes = self._own(node.inputs[0]), self._source.starts[node], self._source.shapes[node.output]
        opened, shape = self._source.open_axes(node.output), self._shape(node.output)
        _need(all(node.op.step[axis] == 1 and not starts[axis].slope for axis in opened), f"{node} grows and moves")
        taken = tuple(n - starts[axis].first if sizes[axis].slope else n for axis, n in enumerate(shape))
        offsets = [self._now(*starts, vector=True)] if any(line.slope for line in starts) else []
        first = (0,) * x.rank if offsets else node.op.start
        part = self._apply(ops.Slice(first, taken, node.op.step), x, *offsets)
        paddings = tuple((0, whole - n) for whole, n in zip(shape, taken, strict=True))
        return part if taken == shape else self._apply(ops.Pad(paddings), part)

    def _mean(self, op: ops.Mean, x: Tensor, extents: Sequence[Line]) -> Tensor:
        _need(x.dtype == "float32", "it takes the mean of integers along an axis that grows")
        count = self._apply(ops.ReduceProd(), self._now(*extents, vector=True))
        total = self._apply(ops.Sum(op.axes, op.keep_dims), x)
        return self._apply(ops.Div(), total, self._apply(ops.Cast("float32"), count))

    def _keeps_open_axes(self, x: Tensor, reshaped: Tensor) -> bool:
        def places(tensor: Tensor) -> list[tuple[int, Line]]:
            lines = self._source.shapes[tensor]
            return [(math.prod(tensor.shape[:axis]), lines[axis]) for axis in self._source.open_axes(tensor)]

        return places(x) == places(reshaped)

    def _filled(self, tensor: Tensor, axes: Iterable[int], value: float) -> Tensor:
        """Our form of a tensor, with this value in the padding of those of the axes that are open."""
        x, lines = self._own(tensor), self._source.shapes[tensor]
        if not value and x in self._padded_with_zeros and not x.zero_point:
            return x
        for axis in (axis % x.rank for axis in axes if lines[axis].slope):
            is_plain = x.quantization is None and (x.dtype.kind == "f" or math.isfinite(value))
            _need(is_plain, f"it combines the integers of {tensor.name!r} along an axis that grows")
            positions = np.arange(x.shape[axis], dtype=np.int32).reshape(-1, *[1] * (x.rank - 1 - axis))
            is_inside = self._apply(ops.Less(), self._graph.constant(positions), self._now(lines[axis]))
            x = self._apply(ops.Select(), is_inside, x, self._graph.constant(value, x.dtype))
        return x

    def _now(self, *lines: Line, vector: bool = False) -> Tensor:
        """Their values in the present turn."""
        first, slope = (self._graph.constant(x if vector else x[0], np.int32) for x in zip(*lines, strict=True))
        return self._apply(ops.Add(), self._apply(ops.Mul(), self._turn, slope), first)

    def _apply(self, op: Op, *inputs: Tensor) -> Tensor:
        return self._graph.apply(op, *inputs, name=self._name)

    def _own(self, tensor: Tensor) -> Tensor:
        return self._tensors.get(tensor, tensor)

    def _shape(self, tensor: Tensor) -> tuple[int, ...]:
        return self._room.shape(self._source.shapes[tensor])


def _need(condition: object, problem: str) -> None:
    if not condition:
        raise UnsupportedError(problem)
