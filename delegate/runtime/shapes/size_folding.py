"""Folds the arithmetic that a model does on its shapes, while those are open.

A constant whose elements are open sizes has them in an array of objects.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ...graph import Array, Graph, Node, Op, Tensor, TensorType, ops
from ...graph.ops.control import with_inner_graphs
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
# The ops that only move elements, each with the inputs whose elements it moves.
MOVEMENTS: dict[type[Op], slice] = {
    **dict.fromkeys((ops.Reshape, ops.BroadcastTo, ops.Transpose, ops.Slice, ops.Gather), slice(1)),
    ops.Concatenate: slice(None),
    ops.Select: slice(1, None),
}


def constant_of_sizes(name: str, type_: TensorType, values: Iterable[int]) -> Tensor:
    """A constant of sizes. It is an ordinary constant if none of the values is open."""
    values = list(values)
    data = np.fromiter(values, object) if is_open(*values) else np.array(values).astype(type_.dtype)
    return Tensor(name, type_, data.reshape(type_.shape))


def holds_sizes(tensor: Tensor) -> bool:
    """Whether the tensor is a constant with open sizes among its elements."""
    return tensor.data is not None and tensor.data.dtype == object


def is_like_a_shape(tensor: Tensor) -> bool:
    """Whether the tensor is small, and of a type in which models compute their sizes."""
    is_small = not is_open(*tensor.shape) and tensor.size <= _MOST_SIZES
    return is_small and tensor.dtype.name in ("bool", "int32", "int64", "float32")


def rows_of(node: Node[Any]) -> Iterator[tuple[int, ...]]:
    """For each element of an elementwise node's output, the matching elements of its constant inputs."""
    arrays = (np.broadcast_to(np.asarray(tensor.data), node.output.shape) for tensor in node.inputs)
    return zip(*(array.ravel().tolist() for array in arrays), strict=True)


def depends_on_sizes(node: Node[Any]) -> bool:
    """Whether an input's values, a shape or an attribute is open."""
    attributes = [x for value in vars(node.op).values() for x in _flattened(value)]
    extents = [extent for tensor in (*node.inputs, *node.outputs) for extent in tensor.shape]
    return any(map(holds_sizes, node.inputs)) or is_open(*extents, *attributes)


def fold_sizes(node: Node[Any], evaluate: Evaluate) -> tuple[Tensor, ...] | None:
    """Fold a node that depends on sizes and has only constant inputs. None if each run must compute it."""
    kind, output, arrays = type(node.op), node.output, [np.asarray(tensor.data) for tensor in node.inputs]
    if not all(map(is_like_a_shape, (*node.inputs, output))) or output.dtype.kind == "f":
        return None
    if not any(map(holds_sizes, node.inputs)):
        return None
    if kind in MOVEMENTS:
        values = _moved(node, MOVEMENTS[kind], evaluate)
    elif kind in _REDUCTIONS:
        columns = arrays[0].transpose(_reduced_first(node)).reshape(-1, output.size).T.tolist()
        values = np.fromiter((functools.reduce(_REDUCTIONS[kind], column) for column in columns), object)
    elif kind in _ELEMENTWISE and getattr(node.op, "activation", ops.Activation.NONE) is ops.Activation.NONE:
        if kind in (ops.Div, ops.FloorDiv, ops.FloorMod) and not all(arrays[1].flat):
            return None
        function, rows = _ELEMENTWISE[kind], rows_of(node)
        values = np.fromiter((functools.reduce(function, row) if row[1:] else function(*row) for row in rows), object)
        values = np.fromiter(map(bool, values), bool) if output.dtype == bool else values
    else:
        return None
    return None if values is None else (constant_of_sizes(output.name, output.type, values.ravel().tolist()),)


def following_from(tensors: Iterable[Tensor], nodes: Iterable[Node[Any]]) -> set[Tensor]:
    """These tensors, and the results of the nodes that would be folded if they held sizes."""
    known, kinds = set(tensors), {*_ELEMENTWISE, *_REDUCTIONS, *MOVEMENTS}
    for node in nodes:
        has_inputs = all(x in known or x.data is not None for x in node.inputs)
        if type(node.op) in kinds and has_inputs and is_like_a_shape(node.output):
            known.add(node.output)
    return known


def with_sizes_as_nodes(graph: Graph) -> Graph:
    """Replace the constants of sizes that are still read by SizeValues nodes, in loops and branches too."""
    nodes: list[Node[Any]] = []

    @functools.cache
    def computed(tensor: Tensor) -> Tensor:
        if not holds_sizes(tensor):
            return tensor
        op = SizeValues(tuple(np.asarray(tensor.data).ravel().tolist()), tensor.type)
        nodes.append(Node(op, (), (Tensor(tensor.name, tensor.type),), tensor.name))
        return nodes[-1].output

    for node in (with_inner_graphs(each, with_sizes_as_nodes) for each in graph.nodes):
        is_changed = any(map(holds_sizes, node.inputs))
        nodes.append(dataclasses.replace(node, inputs=tuple(map(computed, node.inputs))) if is_changed else node)
    outputs = {name: computed(tensor) for name, tensor in graph.outputs.items()}
    return Graph.of(graph.inputs, nodes, outputs)


def _moved(node: Node[Any], moved: slice, evaluate: Evaluate) -> Array | None:
    """Fold an op that moves elements, by evaluating it on their positions in a list of all the elements."""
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
