"""WHILE, IF, and the resource variables.

A variable's current value is an ordinary tensor, which is passed into and out of each loop and branch as an extra
operand. A handle is a constant that holds the variable's number.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ....errors import DelegateError, GraphError, UnsupportedError
from ....graph import Graph, Tensor, TensorType, ops
from ....graph.op import require
from ....runtime.shapes.counts import for_any_count_and_open_sizes, for_any_counts, need, with_plain_sizes
from ....runtime.shapes.growth import growing_loop
from ....runtime.shapes.size_folding import holds_sizes
from ....sizes import example, is_open
from ...host.resources import uses_variables, variable_name
from ...host.subgraph import Callee
from ..inlining import Inliner, UnsteadyShapesError, inline
from ..registry import imports
from ..source import Source


class _Called(NamedTuple):
    inputs: dict[str, Tensor]
    """The callee's own inputs, by position among the operands and variables. Constants are used directly."""
    results: list[Tensor]
    """The callee's outputs, followed by the variables' new values."""
    inliner: Inliner

    def graph(self, outputs: Sequence[Tensor]) -> Graph:
        return Graph.of(self.inputs, self.inliner.graph.nodes, {str(at): x for at, x in enumerate(outputs)})


_Parts = Callable[[Sequence[Tensor]], tuple[_Called, _Called]]
"""Given a loop's values, imports its condition and its body for those values' types."""


@imports("WHILE", newest_version=1)
def while_(node: Source) -> Sequence[Tensor]:
    condition, body = node.scope.subgraph.callees_of(node.host)
    values, count = [*node.inputs(), *_variables(node)], len(node.host.inputs)
    varying = {at for at, pair in enumerate(zip(body.inputs, body.ordered_outputs, strict=False)) if len(set(pair)) > 1}
    carried = [at for at, x in enumerate(values) if at in varying or at >= count or x.data is None]

    def parts(values: Sequence[Tensor]) -> tuple[_Called, _Called]:
        test = _call(node, condition, "condition", values, carried, 1, varying=varying)
        return test, _call(node, body, "body", values, carried, count, varying=varying)

    try:
        test, iteration = parts(values)
    except GraphError:
        if node.scope.provisional or _first_answer(node, condition, values) is not False:
            raise
        return _without_variables(node, values)  # the body never runs, as for an empty sequence
    if (
        _changes(values, iteration.results)
        and _settles(parts, values, iteration)
        and _first_answer(node, condition, values)
    ):
        # Peel off the first iteration, which alone changes shapes, as when a one-row state meets a larger batch.
        values = [*inline(node, body, "body", values[:count], varying=varying), *_variables(node)]
        test, iteration = parts(values)
    if any(before is not after for before, after in zip(_given(test, values)[count:], test.results[1:], strict=True)):
        raise UnsupportedError("its condition assigns to a variable")
    if changes := _changes(values, iteration.results):
        try:
            return _without_variables(node, _growing(node, parts, values, carried, iteration.results))
        except DelegateError as error:
            raise UnsteadyShapesError(f"a value goes from {' to '.join(map(str, changes[0]))}, and {error}") from None
    loop = ops.While(test.graph(test.results[:1]), iteration.graph([iteration.results[at] for at in carried]))
    unchanged = [before is after for before, after in zip(_given(iteration, values), iteration.results, strict=True)]
    for at, result in zip(carried, node.steps(loop, *(values[at] for at in carried)), strict=True):
        values[at] = values[at] if unchanged[at] and at >= count else result
    return _without_variables(node, values)


def _changes(values: Sequence[Tensor], results: Sequence[Tensor]) -> list[tuple[TensorType, TensorType]]:
    return [(old.type, new.type) for old, new in zip(values, results, strict=True) if old.type != new.type]


def _settles(parts: _Parts, values: Sequence[Tensor], first: _Called) -> bool:
    """Whether the second iteration keeps the types that the first one produces."""
    later = [x if x.type == y.type else Tensor(x.name, y.type) for x, y in zip(values, first.results, strict=True)]
    return not _changes(later, parts(later)[1].results)


def _first_answer(node: Source, condition: Callee, values: Sequence[Tensor]) -> bool | None:
    """Whether the body runs at least once. None if that is known only at run time."""
    unknown = [at for at, value in enumerate(values) if value.data is None]
    answer = _call(node, condition, "condition", values, unknown, 1).results[0].data
    return None if answer is None else bool(answer.all())


def _growing(
    node: Source, parts: _Parts, values: Sequence[Tensor], carried: Sequence[int], after_one_iteration: Sequence[Tensor]
) -> list[Tensor]:
    """The results of a loop in which some values gain the same number of rows in each iteration."""
    gains = {}
    for at, (old, new) in enumerate(zip(values, after_one_iteration, strict=True)):
        if old.type != new.type:
            gains[at] = int(new.shape[0] - old.shape[0]) if old.rank == new.rank > 0 else 0
            if gains[at] <= 0 or new.type != old.type.with_shape((new.shape[0], *old.shape[1:])) or old.zero_point:
                raise UnsupportedError("only rows can be added, and to a value without a zero point")

    def build(first: Sequence[Tensor], iteration: int) -> list[Graph]:
        test, step = parts(_grown(first, gains, iteration))
        need(not _changes(_grown(first, gains, iteration + 1), step.results), "it does not grow evenly")
        return [test.graph(test.results[:1]), step.graph([step.results[at] for at in carried])]

    graphs: Sequence[Graph] = ()
    if any(is_open(*x.shape) or holds_sizes(x) for x in values):
        # If the initial row count is open, try it as 1, since later iterations then cover every larger count.
        fewer = {at: 1 - example(values[at].shape[0]) for at in gains if is_open(values[at].shape[0])}
        examples = _grown([with_plain_sizes(x, example) for x in values], fewer, 1)
        with contextlib.suppress(DelegateError):
            graphs = for_any_count_and_open_sizes(partial(build, examples), partial(build, values))
    condition, body = graphs or for_any_counts(partial(build, list(map(with_plain_sizes, values))))
    results, iterations = growing_loop(
        node.steps, condition, body, [values[at] for at in carried], node.scope.enlargements
    )
    for at, gain in gains.items():
        added = node.step(ops.Mul(), iterations, node.constant(gain, np.int32))
        rows = node.step(ops.Add(), added, node.sizes(values[at].shape[:1], np.int32))
        node.trim(at, node.step(ops.Reshape(()), rows))
    return [dict(zip(carried, results, strict=True)).get(at, value) for at, value in enumerate(values)]


def _grown(values: Sequence[Tensor], gains: Mapping[int, int], iterations: int) -> list[Tensor]:
    shapes = {at: (values[at].shape[0] + gain * iterations, *values[at].shape[1:]) for at, gain in gains.items()}
    return [Tensor(x.name, x.type.with_shape(shapes[at])) if at in shapes else x for at, x in enumerate(values)]


@imports("IF", newest_version=1)
def if_(node: Source) -> Sequence[Tensor]:
    """Compile only the chosen branch if the condition is known. Otherwise compile both, whose types must agree."""
    choice, *operands = node.inputs()
    require(choice.dtype == bool and choice.size == 1, "the choice must be one bool")
    callees = node.scope.subgraph.callees_of(node.host)
    if choice.data is not None:
        if node.scope.provisional:
            return _either_branch(node, callees if choice.data.all() else callees[::-1], operands)
        return inline(node, callees[not node.value(0, guess=bool).all()], "branch", operands, first=1)
    values, count = [*operands, *_variables(node)], len(node.host.outputs)
    passed = [at for at, x in enumerate(values) if x.data is None]
    try:
        then, otherwise = (_call(node, callee, "branch", values, passed, count, first=1) for callee in callees)
        for first, second in zip(then.results, otherwise.results, strict=True):
            require(first.type == second.type, f"one branch gives {first.type}, and the other {second.type}")
    except GraphError:
        if not node.scope.provisional:
            raise
        return _either_branch(node, callees, operands)
    # Values that both branches pass through unchanged, such as most variables and all handles, bypass the IF.
    outside = [dict(zip(_given(each, values), values, strict=True)) for each in (then, otherwise)]
    results = [
        same if (same := outside[0].get(first)) is outside[1].get(second) and same and at >= count else None
        for at, (first, second) in enumerate(zip(then.results, otherwise.results, strict=True))
    ]
    if computed := [at for at, result in enumerate(results) if result is None]:
        branch = ops.If(*(each.graph([each.results[at] for at in computed]) for each in (then, otherwise)))
        for at, result in zip(computed, node.steps(branch, choice, *(values[at] for at in passed)), strict=True):
            results[at] = result
    return _without_variables(node, [result for result in results if result])


def _either_branch(node: Source, callees: Sequence[Callee], operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """While claiming nodes: check both branches, and require the condition's value before each run.

    The results are those of the first branch that is valid for these shapes.
    """
    is_known = node.input(0).data is not None
    node.value(0, guess=bool)
    node.has_guessed = True
    valid, errors = [], []
    for callee in callees:
        try:
            valid.append(inline(node, callee, "branch", operands, first=1))
        except GraphError as error:
            errors.append(error)
    if not valid:
        raise errors[0]

    def as_seen_later(result: Tensor, *others: Tensor) -> Tensor:
        """Hide a constant result unless it is constant in both branches, so that no later shape depends on it."""
        if result.data is None or (is_known and not errors and all(x.data is not None for x in others)):
            return result
        node.nodes.append(node.scope.graph.add_node(ops.Reshape(result.shape), result, name=node.name))
        return node.nodes[-1].output

    return list(map(as_seen_later, *valid))


@imports("CALL_ONCE", newest_version=1)
def call_once(node: Source) -> Sequence[Tensor]:
    """CALL_ONCE needs no code: it only sets initial values, which the variables get when they are created."""
    _require_own_variables(node)
    return []


@imports("VAR_HANDLE", newest_version=1)
def var_handle(node: Source) -> Sequence[Tensor]:
    _require_own_variables(node)
    return [node.constant(node.scope.subgraph.resources.handles[variable_name(node.host)], np.int32)]


@imports("READ_VARIABLE", newest_version=1)
def read_variable(node: Source) -> Sequence[Tensor]:
    value = node.scope.variable(_handle(node))
    # TFLite copies as many bytes as the model declares. Check while claiming, as a run changes the tensor's shape.
    if node.scope.provisional and node.output_type().shape not in ((), value.shape):
        raise UnsupportedError(f"the variable holds {value.type}, but the model declares {node.output_type()}")
    return node.apply(ops.Reshape(value.shape), value)


@imports("ASSIGN_VARIABLE", newest_version=1)
def assign_variable(node: Source) -> Sequence[Tensor]:
    scope, value = node.scope, node.input(1)
    before = scope.variable(handle := _handle(node))
    if (value.shape, value.dtype) != (before.shape, before.dtype):
        raise UnsupportedError(f"the variable goes from {before.type} to {value.type}")
    # The host copies the bytes, whatever their scale.
    scope.variables[handle] = node.steps(ops.Reshape(value.shape), value, quantization=before.quantization)[0]
    return []


def _require_own_variables(node: Source) -> None:
    if reason := node.scope.subgraph.resources.left_to_the_host:
        raise UnsupportedError(reason)


def _handle(node: Source) -> int:
    _require_own_variables(node)
    handle = node.input(0)
    if handle.data is None or not node.scope.subgraph.is_handle(node.host.inputs[0]):
        raise UnsupportedError("which variable it means is known only in a run")
    node.has_guessed = True  # the result depends on earlier nodes in a way that the inputs do not show
    return int(handle.data.item())


def _variable_handles(node: Source) -> list[int]:
    """The variables passed through a loop or a branch: all of them, or none if it uses none."""
    subgraph = node.scope.subgraph
    return (
        list(subgraph.resources.handles.values())
        if subgraph.resources.handles and uses_variables(subgraph, node.host)
        else []
    )


def _variables(node: Source) -> list[Tensor]:
    handles = _variable_handles(node)
    node.has_guessed |= bool(handles)
    return list(map(node.scope.variable, handles))


def _without_variables(node: Source, results: Sequence[Tensor]) -> Sequence[Tensor]:
    count, handles = len(node.host.outputs), _variable_handles(node)
    require(len(results) == count + len(handles), "it must have an output for each input")
    node.scope.variables.update(zip(handles, results[count:], strict=True))
    return results[:count]


def _call(
    node: Source,
    callee: Callee,
    role: str,
    values: Sequence[Tensor],
    passed: Sequence[int],
    count: int,
    first: int = 0,
    varying: Container[int] = (),
) -> _Called:
    """Import a callee into a graph of its own, which has inputs for the values at the `passed` positions."""
    inliner = Inliner(node, callee, role, graph := Graph())
    given, handles = list(values), _variable_handles(node)
    for at in passed:
        given[at] = graph.input(str(at), values[at].shape, values[at].dtype, values[at].quantization)
    operands = len(values) - len(handles)
    inliner.variables.update(zip(handles, given[operands:], strict=True))
    results = inliner.call(given[:operands], count, first, varying)
    return _Called(graph.inputs, [*results, *map(inliner.variable, handles)], inliner)


def _given(called: _Called, values: Sequence[Tensor]) -> list[Tensor]:
    """The tensors that stand for the values inside the callee."""
    return [called.inputs.get(str(at), value) for at, value in enumerate(values)]
