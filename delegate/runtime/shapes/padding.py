"""The rule for padded axes: which ops may have one, and how its padding is kept out of their results.

A varying axis (see `counts`) gets a fixed capacity, and its true extent is computed in the run. What lies past that
extent is arbitrary. So an op that combines elements along the axis first has the padding replaced by a neutral value,
and an op that can fail must not fail on the padding. An op that is not named here cannot have such an axis.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...graph import Graph, Node, Op, Shape, Tensor, TensorType, ops
from ...graph.ops.elementwise import Elementwise, is_float
from ...graph.ops.normalization import Normalization
from ...graph.ops.reduction import Reduction
from ...graph.ops.search import ArgExtremum
from ...graph.ops.sizes import Counting
from ...sizes import is_open
from .counts import Line, lines_of, need, varying_axes
from .size_folding import constant_of_sizes

Room = Callable[[Line], int]
"""Gives the capacity of a varying extent."""

_NEUTRAL: dict[type[Op], float] = {
    **dict.fromkeys((ops.Sum, ops.Mean, ops.ReduceAny), 0),
    **dict.fromkeys((ops.ReduceProd, ops.ReduceAll), 1),
    **dict.fromkeys((ops.ReduceMax, ops.ArgMax, ops.Softmax, ops.LogSoftmax), -np.inf),
    **dict.fromkeys((ops.ReduceMin, ops.ArgMin), np.inf),
}


def padded_shape(tensor: Tensor, room: Room) -> Shape:
    """The tensor's shape with each varying extent at its capacity."""
    return tuple(room(line) if line.slope else line.first for line in lines_of(tensor))


class Padder:
    """Adds nodes with varying axes to a graph of fixed shapes, in which each of the `counts` is an int32 scalar."""

    def __init__(self, graph: Graph, room: Room, counts: Sequence[Tensor]) -> None:
        self._graph, self._room, self._counts, self._name = graph, room, counts, ""
        self._tensors: dict[Tensor, Tensor] = {}
        self._padded_with_zeros: set[Tensor] = set()

    def inline(self, source: Graph, inputs: Sequence[Tensor], zero_padding: bool = False) -> list[Tensor]:
        """Add the nodes of `source`, and return its padded outputs.

        With `zero_padding`, the inputs' padding must be 0, and the outputs' padding is made 0 too.
        """
        self._tensors.update(zip(source.inputs.values(), inputs, strict=True))
        self._padded_with_zeros.update(inputs if zero_padding else ())
        for node in source.nodes:
            self._name = node.name
            for output, result in zip(node.outputs, self._add(node), strict=True):
                fits = not result.size or result.shape == padded_shape(output, self._room)
                need(fits, f"{node} mixes an axis that grows")
                self._tensors[output] = result
        return [self._filled(x, varying_axes(x) if zero_padding else [], 0) for x in source.outputs.values()]

    def value_of(self, line: Line) -> Tensor:
        """An int32 scalar that holds the line's value in the run."""
        return self._counts[line.which] if line[:2] == (0, 1) else self._evaluated([line], is_scalar=True)

    def _add(self, node: Node[Any]) -> Sequence[Tensor]:
        op, inputs = node.op, list(map(self._own, node.inputs))
        moves = isinstance(op, ops.Slice) and any(Line.of(start).slope for start in op.start)
        if not moves and not any(map(varying_axes, (*node.inputs, *node.outputs))):
            return self._graph.clone(node, *inputs).outputs
        x, varying = node.inputs[0], varying_axes(node.inputs[0])
        match op:
            case Elementwise():
                is_safe = not op._rejects_some_integers or is_float(x.dtype) or node.inputs[-1].data is not None
                need(is_safe, f"{node} could fail on the padding of an axis that grows")
            case ops.Select() | ops.Cast() | ops.Quantize() | ops.Dequantize() | ops.Transpose():
                pass
            case ops.Concatenate():
                if op.axis % x.rank in varying_axes(node.output):
                    return [self._concatenate(node, op.axis % x.rank)]
            case ops.Slice() if len(inputs) == 1:
                return [self._slice(node)]
            case ops.Reshape() if _keeps_padding_apart(x, node.output):
                op = ops.Reshape(padded_shape(node.output, self._room))
            case ops.FullyConnected() if op.keep_dims or x.shape[-1:] == node.inputs[1].shape[-1:]:
                need(set(varying) <= {0} or x.rank == 2 or op.keep_dims, f"{node} merges an axis that grows")
                inputs[:2] = (self._filled(operand, [-1], 0) for operand in node.inputs[:2])
            case ops.BatchMatMul():
                axes = -1 - op.transpose_a, -2 + op.transpose_b
                inputs = [self._filled(operand, [axis], 0) for operand, axis in zip(node.inputs, axes, strict=True)]
            case ops.Gather() if not op.negative_indices and not op.batch_dims:
                inputs = self._table_and_indices(node, [op.axis % x.rank])
            case ops.GatherNd() if not op.negative_indices and not op.batch_dims and not varying:
                inputs = self._table_and_indices(node, range(node.inputs[1].shape[-1]))
            case ops.NonMaxSuppression():
                inputs[1] = self._filled(node.inputs[1], [0], -np.inf)  # such a score passes no threshold
            case ops.TopK() if x.rank - 1 not in varying:
                pass
            case Reduction() | ArgExtremum() | Normalization():
                along = op.reduced(x) if isinstance(op, Reduction) else [op.axis % x.rank]
                if crossed := [axis for axis in along if axis in varying]:
                    need(type(op) in _NEUTRAL and getattr(op, "beta", 1) > 0, f"{node} works along an axis that grows")
                    inputs[0] = self._filled(x, crossed, _NEUTRAL[type(op)])
                    if isinstance(op, ops.Mean):
                        return [self._mean(op, inputs[0], [lines_of(x)[axis] for axis in along])]
            case _:
                raise UnsupportedError(f"{node} cannot take an axis that grows")
        return self._graph.clone(dataclasses.replace(node, op=op), *inputs).outputs

    def _table_and_indices(self, node: Node[Any], indexed: Sequence[int]) -> list[Tensor]:
        """A gather's inputs, such that an index into the table's padding fails, but the indices' padding does not."""
        table, indices = map(self._own, node.inputs)
        extent = lines_of(node.inputs[0])[indexed[0]] if indexed else Line(0)
        paddings = tuple((0, int(axis in indexed and not n)) for axis, n in enumerate(table.shape))
        if any(after for _, after in paddings):  # padded indices read element 0, so there must be one
            table, extent = self._apply(ops.Pad(paddings), table), Line(0)
        if extent.slope or table is not self._own(node.inputs[0]):
            need(indices.dtype in ("int32", "int64"), f"{node} has narrow indices into an axis that grows")
            is_inside = self._apply(ops.Less(), indices, self._apply(ops.Cast(indices.dtype), self.value_of(extent)))
            indices = self._apply(ops.Select(), is_inside, indices, self._graph.constant(-1, indices.dtype))
        return [table, self._filled(node.inputs[1], varying_axes(node.inputs[1]), 0, indices)]

    def _concatenate(self, node: Node[Any], axis: int) -> Tensor:
        """Concatenate along a varying axis, by writing the later parts into the padding of the part that grows."""
        lines = [lines_of(x)[axis] for x in node.inputs]
        growing = [position for position, line in enumerate(lines) if line.slope]
        is_alike = all(x.quantization == node.output.quantization for x in node.inputs)
        need(len(growing) == 1 and is_alike, f"{node} joins several parts that grow, or rescales them")
        parts, count = list(map(self._own, node.inputs)), growing[0] + 1
        result, shape = parts[0], padded_shape(node.output, self._room)
        if count > 1:
            result = self._apply(ops.Slice((0,) * len(shape), shape), self._apply(node.op, *parts[:count]))
        is_clean = result in self._padded_with_zeros and varying_axes(node.output) == [axis]
        for position in range(count, len(parts)):
            end = lines[growing[0]]._replace(first=sum(line.first for line in lines[:position]))
            offsets = self._evaluated([end if other == axis else Line(0) for other in range(len(shape))])
            result = self._apply(ops.UpdateSlice(), result, parts[position], offsets)
        self._padded_with_zeros.update([result] if is_clean else [])
        return result

    def _slice(self, node: Node[ops.Slice]) -> Tensor:
        x, starts = self._own(node.inputs[0]), list(map(Line.of, node.op.start))
        varying, shape = varying_axes(node.output), padded_shape(node.output, self._room)
        need(all(node.op.step[axis] == 1 and not starts[axis].slope for axis in varying), f"{node} grows and moves")
        moving = (axis for axis, start in enumerate(starts) if start.slope)
        need({*varying, *moving} <= set(varying_axes(node.inputs[0])), f"{node} would reach the end of a fixed axis")
        taken = tuple(n - starts[axis].first if axis in varying else n for axis, n in enumerate(shape))
        offsets = [self._evaluated(starts)] if any(line.slope for line in starts) else []
        first = (0,) * x.rank if offsets else node.op.start
        part = self._apply(ops.Slice(first, taken, node.op.step), x, *offsets)
        paddings = tuple((0, whole - n) for whole, n in zip(shape, taken, strict=True))
        return part if taken == shape else self._apply(ops.Pad(paddings), part)

    def _mean(self, op: ops.Mean, x: Tensor, extents: Sequence[Line]) -> Tensor:
        need(x.dtype == "float32", "it takes the mean of integers along an axis that grows")
        count = self._apply(ops.ReduceProd(), self._evaluated(extents))
        total = self._apply(ops.Sum(op.axes, op.keep_dims), x)
        return self._apply(ops.Div(), total, self._apply(ops.Cast("float32"), count))

    def _filled(self, tensor: Tensor, axes: Iterable[int], value: float, padded: Tensor | None = None) -> Tensor:
        """The padded form of a tensor, with this value in the padding of those of the axes that vary."""
        x, lines = padded or self._own(tensor), lines_of(tensor)
        if not value and x in self._padded_with_zeros and not x.zero_point:
            return x
        for axis in (axis % x.rank for axis in axes if lines[axis].slope):
            is_plain = x.quantization is None and (x.dtype.kind == "f" or math.isfinite(value))
            need(is_plain, f"it combines the integers of {tensor.name!r} along an axis that grows")
            is_inside = self._apply(ops.Less(), self._positions(x, axis), self.value_of(lines[axis]))
            x = self._apply(ops.Select(), is_inside, x, self._graph.constant(value, x.dtype))
        return x

    def _positions(self, x: Tensor, axis: int) -> Tensor:
        op = Counting(x.shape[axis], x.rank - 1 - axis)
        if is_open(op.count):
            return self._apply(op)
        return self._graph.constant(np.arange(op.count).reshape(op.infer().shape), np.int32)

    def _evaluated(self, lines: Sequence[Line], is_scalar: bool = False) -> Tensor:
        """A tensor that holds the lines' values in the run."""
        counts = {self._counts[line.which] for line in lines if line.slope}
        need(len(counts) <= 1, "it mixes axes that grow apart")
        type_ = TensorType(() if is_scalar else (len(lines),), np.int32)
        first, slope, _ = (constant_of_sizes(self._name, type_, numbers) for numbers in zip(*lines, strict=True))
        return self._apply(ops.Add(), self._apply(ops.Mul(), counts.pop(), slope), first) if counts else first

    def _apply(self, op: Op, *inputs: Tensor) -> Tensor:
        return self._graph.apply(op, *inputs, name=self._name)

    def _own(self, tensor: Tensor) -> Tensor:
        return self._tensors.get(tensor, tensor)


def _keeps_padding_apart(x: Tensor, reshaped: Tensor) -> bool:
    """Whether a reshape keeps padding separate from data.

    Each varying axis must keep the product of the extents before it. The last one may absorb the fixed axes after it.
    """

    def places(tensor: Tensor) -> list[int]:
        return [math.prod(tensor.shape[:axis]) for axis in varying_axes(tensor)]

    def inner_lines(tensor: Tensor) -> list[Line]:
        return [line for line in lines_of(tensor) if line.slope][:-1]

    return places(x) == places(reshaped) and inner_lines(x) == inner_lines(reshaped)
