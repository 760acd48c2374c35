"""Folds the arithmetic that a model does on its shapes, while those are open.

A constant whose elements are open sizes has them in an array of objects.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...graph import Array, Graph, Node, Op, Tensor, TensorType, ops
from ...graph.ops.sizes import SizeValues
from ...sizes import greatest, is_open, least

Evaluate = Callable[[Node[Any]], tuple[Tensor, ...] | None]
_MOST_SIZES = 64  # in one constant

_ELEMENTWISE: dict[type[Op], Callable[..., Any]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.Div: lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    ops.FloorDiv: operator.floordiv,
    ops.FloorMod: operator.mod,
    ops.Maximum: greatest,
    ops.Minimum: least,
    ops.Neg: operator.neg,
    ops.Abs: abs,
    ops.Cast: lambda x: x,
    ops.Equal: operator.eq,
    ops.NotEqual: operator.ne,
    ops.Less: operator.lt,
    ops.LessEqual: operator.le,
    ops.Greater: operator.gt,
    ops.GreaterEqual: operator.ge,
}
_REDUCTIONS: dict[type[Op], Callable[[int, int], int]] = {
    ops.Sum: operator.add,
    ops.ReduceProd: operator.mul,
    ops.ReduceMax: greatest,
    ops.ReduceMin: least,
}
# Those that only move elements, with the inputs whose elements they move.
_MOVEMENTS: dict[type[Op], slice] = {
    **dict.fromkeys((ops.Reshape, ops.BroadcastTo, ops.Transpose, ops.Slice, ops.Gather), slice(1)),
    ops.Concatenate: slice(None),
    ops.Select: slice(1, None),
}


def constant_of_sizes(name: str, type_: TensorType, values: Iterable[int]) -> Tensor:
    """An ordinary constant, if none of the values is open."""
    values = list(values)
    data = np.fromiter(values, object) if is_open(*values) else np.array(values).astype(type_.dtype)
    return Tensor(name, type_, data.reshape(type_.shape))


def holds_sizes(tensor: Tensor) -> bool:
    return tensor.data is not None and tensor.data.dtype == object


def depends_on_sizes(node: Node[Any]) -> bool:
    """Whether an input's values, a shape or an attribute is open."""
    attributes = [x for value in vars(node.op).values() for x in _flattened(value)]
    extents = [extent for tensor in (*node.inputs, *node.outputs) for extent in tensor.shape]
    return any(map(holds_sizes, node.inputs)) or is_open(*extents, *attributes)


def fold_sizes(node: Node[Any], evaluate: Evaluate) -> tuple[Tensor, ...] | None:
    """For a node that depends on sizes and has only constant inputs. None if it has to be computed in each run."""
    kind, output, arrays = type(node.op), node.output, [np.asarray(tensor.data) for tensor in node.inputs]
    is_index = output.dtype == bool or (output.dtype.kind == "i" and output.dtype.itemsize >= 4)
    if is_open(*(extent for tensor in (*node.inputs, output) for extent in tensor.shape)) or not is_index:
        return None
    if max(tensor.size for tensor in (*node.inputs, output)) > _MOST_SIZES or not any(map(holds_sizes, node.inputs)):
        return None
    if kind in _MOVEMENTS:
        values = _moved(node, _MOVEMENTS[kind], evaluate)
    elif kind in _REDUCTIONS:
        columns = arrays[0].transpose(_reduced_first(node)).reshape(-1, output.size).T.tolist()
        values = np.fromiter((functools.reduce(_REDUCTIONS[kind], column) for column in columns), object)
    elif kind in _ELEMENTWISE and getattr(node.op, "activation", ops.Activation.NONE) is ops.Activation.NONE:
        if kind in (ops.Div, ops.FloorDiv, ops.FloorMod) and not all(arrays[1].flat):
            return None
        function = _ELEMENTWISE[kind]
        rows = zip(*(np.broadcast_to(array, output.shape).ravel().tolist() for array in arrays), strict=True)
        values = np.fromiter((functools.reduce(function, row) if row[1:] else function(*row) for row in rows), object)
        values = np.fromiter(map(bool, values), bool) if output.dtype == bool else values
    else:
        return None
    return None if values is None else (constant_of_sizes(output.name, output.type, values.ravel().tolist()),)


def with_sizes_as_nodes(graph: Graph) -> Graph:
    """The constants of sizes that a run still reads become the results of nodes."""
    nodes: list[Node[Any]] = []

    @functools.cache
    def computed(tensor: Tensor) -> Tensor:
        if not holds_sizes(tensor):
            return tensor
        op = SizeValues(tuple(np.asarray(tensor.data).ravel().tolist()), tensor.type)
        nodes.append(Node(op, (), (Tensor(tensor.name, tensor.type),), tensor.name))
        return nodes[-1].output

    for node in graph.nodes:
        is_changed = any(map(holds_sizes, node.inputs))
        nodes.append(dataclasses.replace(node, inputs=tuple(map(computed, node.inputs))) if is_changed else node)
    outputs = {name: computed(tensor) for name, tensor in graph.outputs.items()}
    return Graph.of(graph.inputs, nodes, outputs)


def _moved(node: Node[Any], moved: slice, evaluate: Evaluate) -> Array | None:
    """The op is applied to the elements' positions in a list of them all."""
    inputs, elements = list(node.inputs), list[int]()
    for position in range(len(inputs))[moved]:
        tensor = inputs[position]
        places = np.arange(tensor.size, dtype=tensor.dtype).reshape(tensor.shape) + tensor.dtype.type(len(elements))
        inputs[position] = Tensor(tensor.name, tensor.type, np.asarray(places))
        elements += np.asarray(tensor.data).ravel().tolist()
    on_places = dataclasses.replace(node, inputs=tuple(inputs))
    results = None if depends_on_sizes(on_places) else evaluate(on_places)
    return None if results is None else np.fromiter(elements, object)[np.ravel(np.asarray(results[0].data))]


def _reduced_first(node: Node[Any]) -> list[int]:
    axes = node.op.reduced(node.inputs[0])
    return [*axes, *(axis for axis in range(node.inputs[0].rank) if axis not in axes)]


def _flattened(value: object) -> list[object]:
    return [x for item in value for x in _flattened(item)] if isinstance(value, tuple) else [value]
