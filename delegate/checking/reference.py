"""Computes the reference value of every tensor, both exactly and with the errors that a correct backend may make."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..dtypes import integer_range
from ..errors import UnsupportedError
from ..graph import Array, Graph, Node, Tensor, ops
from ..graph.ops.control import Control
from ..runtime.opening import reference_backend
from ..runtime.placement.asymmetry import has_the_choice
from ..tolerance import EXACT, Tolerance
from .differences import allowance, widened
from .tolerances import is_inexact, own_tolerance, rounds

Values = dict[Tensor, Array]
_LAST_PLACES = 2**-22
_FIRST_CALLS = 2


def value_of(tensor: Tensor, values: Mapping[Tensor, Array]) -> Array:
    """A constant's data, or else the tensor's entry in `values`."""
    return values[tensor] if tensor.data is None else tensor.data


def evaluate(node: Node[Any], arguments: Sequence[Array]) -> list[Array]:
    """Run one node on CpuRef. `arguments` has an array for every input, constants included."""
    if not reference_backend().supports(node):
        raise UnsupportedError(f"{node} cannot be verified, since its op has no `reference`")
    inputs = {str(position): Tensor(tensor.name, tensor.type) for position, tensor in enumerate(node.inputs)}
    outputs = {str(position): tensor for position, tensor in enumerate(node.outputs)}
    results = [np.empty(tensor.shape, tensor.dtype) for tensor in node.outputs]
    graph = Graph.of(inputs, [dataclasses.replace(node, inputs=tuple(inputs.values()))], outputs)
    reference_backend().compile(graph).run(arguments, results)
    return results


def nudged(array: Array, generator: np.random.Generator) -> Array:
    """Perturb floats in their last bits. Whole numbers are left alone, as they may be indices or masks."""
    if array.dtype != np.float32:
        return array
    with np.errstate(all="ignore"):
        moved = array * (1 + _LAST_PLACES * _random_signs(array, generator))
    return np.where(array == np.rint(array), array, moved).astype(array.dtype)


def magnitude_of_terms(node: Node[Any], arguments: Sequence[Array]) -> Array:
    """For an op that sums: what each result would be if no term cancelled another."""
    assert node.op._arithmetic == "sum"
    op: Any = node.op
    op = dataclasses.replace(op, activation=ops.Activation.NONE) if hasattr(op, "activation") else op
    # wide integers are indices
    sizes = [x if x.dtype.kind in "iu" and x.itemsize > 1 else np.abs(x) for x in arguments]
    return evaluate(dataclasses.replace(node, op=op), sizes)[0]


class _Walk:
    """Evaluates nodes, stepping into loops and branches so that a subclass also sees the nodes inside them."""

    def _node(self, node: Node[Any], arguments: Sequence[Array]) -> Sequence[Array]:
        op = node.op
        if isinstance(op, ops.If):
            return self._call(op.then if arguments[0].item() else op.otherwise, arguments[1:])
        if not isinstance(op, ops.While):
            return self._plain(node, arguments)
        iterations = 0
        while self._call(op.condition, arguments)[0].item() and self._may_iterate(iterations := iterations + 1):
            arguments = self._call(op.body, arguments)
        return arguments

    def _call(self, graph: Graph, arguments: Sequence[Array]) -> Sequence[Array]:
        values = dict(zip(graph.inputs.values(), arguments, strict=True))
        self._fill(graph.nodes, values)
        self._called(graph, values)
        return [value_of(tensor, values) for tensor in graph.outputs.values()]

    def _fill(self, nodes: Iterable[Node[Any]], values: Values) -> None:
        for node in nodes:
            results = self._node(node, [value_of(tensor, values) for tensor in node.inputs])
            values.update(zip(node.outputs, results, strict=True))

    def _plain(self, node: Node[Any], arguments: Sequence[Array]) -> Sequence[Array]:
        return evaluate(node, arguments)

    def _may_iterate(self, iteration: int) -> bool:
        return True

    def _called(self, graph: Graph, values: Values) -> None:
        pass


class Trace(_Walk):
    """One run of the reference, with the value of every tensor."""

    def __init__(self, nodes: Sequence[Node[Any]], inputs: Values, known: Mapping[Tensor, Array] | None = None) -> None:
        """`known` has values from TFLite. They are used for each node that certainly had the same inputs there."""
        known = known or {}
        self.values = {tensor: known.get(tensor, array) for tensor, array in inputs.items()}
        self.calls: dict[Graph, list[Values]] = defaultdict(list)
        """For each graph inside a loop or a branch, the values of its first few calls and of its last."""
        self.most_iterations = 0
        alike = inputs.keys() & known.keys()

        def is_alike(x: Tensor) -> bool:
            return x in alike if x.data is None else x not in known or np.array_equal(known[x], x.data)

        for node in nodes:
            has_like_inputs = all(map(is_alike, node.inputs))
            is_known = has_like_inputs and all(tensor in known for tensor in node.outputs) and not _may_be_stale(node)
            if not is_known or isinstance(node.op, Control):
                self._fill([node], self.values)
            if is_known:
                self.values.update({tensor: known[tensor] for tensor in node.outputs})
            if is_known or (has_like_inputs and not rounds(node)):
                alike.update(node.outputs)

    def _may_iterate(self, iteration: int) -> bool:
        self.most_iterations = max(self.most_iterations, iteration)
        return True

    def _called(self, graph: Graph, values: Values) -> None:
        self.calls[graph][_FIRST_CALLS:] = [values]


class Trial(_Walk):
    """A run in which each node's result is perturbed by its whole tolerance. `number` decides the directions."""

    def __init__(self, number: int, stated: Callable[[Node[Any]], Tolerance], most_iterations: int) -> None:
        self._generator, self._stated = np.random.default_rng(number // 2), stated
        self._pattern, self._sign = number // 2, -1 if number % 2 else 1
        self._most_iterations = 2 * most_iterations + 16  # a loop that waits for convergence might never end

    def run(self, nodes: Sequence[Node[Any]], values: Values) -> Values:
        """Evaluate `nodes`, and return `values` updated with their perturbed results."""
        values = dict(values)
        self._fill(nodes, values)
        return values

    def _may_iterate(self, iteration: int) -> bool:
        return iteration <= self._most_iterations

    def _plain(self, node: Node[Any], arguments: Sequence[Array]) -> Sequence[Array]:
        if node.op._arithmetic == "recurrence":
            arguments = [nudged(array, self._generator) for array in arguments]
        tolerance = self._stated(node) + (own_tolerance(node) + Tolerance(_LAST_PLACES) if rounds(node) else EXACT)
        results = evaluate(node, arguments)
        if tolerance == EXACT:
            return results
        return [self._moved(array, tensor, tolerance) for array, tensor in zip(results, node.outputs, strict=True)]

    def _moved(self, array: Array, tensor: Tensor, tolerance: Tolerance) -> Array:
        if not (is_inexact(tensor) or (tensor.quantization and tolerance.steps)):
            return array
        wide = widened(array)
        with np.errstate(all="ignore"):
            moved = wide + self._sign * self._directions(wide, tensor) * allowance(array, tensor, tolerance)
            if not is_inexact(tensor):
                return np.asarray(np.clip(moved, *integer_range(array.dtype)), array.dtype)
            return np.where(wide == np.rint(wide), wide, moved).astype(array.dtype)

    def _directions(self, wide: Array, tensor: Tensor) -> Array | int:
        """The sign of each error: mostly random, but some trials err all upwards or all away from zero."""
        if self._pattern == 1:
            return 1
        if self._pattern == 2:
            return np.where(wide.real < (tensor.quantization.zero_points[0] if tensor.quantization else 0), -1, 1)
        return _random_signs(wide, self._generator)


def _may_be_stale(node: Node[Any]) -> bool:
    """TFLite's asymmetric kernels cache the weights' sums from the first run, even if the weights change."""
    return has_the_choice(node) and node.op.asymmetric and any(x.quantization and x.data is None for x in node.inputs)


def _random_signs(like: Array, generator: np.random.Generator) -> Array:
    return np.asarray(generator.integers(0, 2, like.shape, np.int8) * 2 - 1)
