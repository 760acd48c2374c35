"""Branches and loops. Each becomes an If or a While op if it can, and is otherwise run by Python."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from ...errors import DelegateError, UnsupportedError
from ...graph import Tensor, ops
from ...graph.op import normalize_axis, require
from ...sizes import example
from ..program import Body
from ..scope import Postponed
from ..source import Source, imports

Iteration = Callable[[Tensor, list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
"""Maps an iteration's int64 number and the state to the next state and one row of each output sequence."""
_MOST_UNROLLED = 4096


@imports("If")
def branch(node: Source) -> Sequence[Tensor]:
    choice = node.input(0)
    bodies: list[Body] = [node.attribute("then_branch"), node.attribute("else_branch")]
    if choice.data is None and node.scope.has_regions:
        with contextlib.suppress(Postponed, DelegateError):  # a branch may be invalid for shapes that never take it
            return _both_branches(node, choice, bodies)
    return node.inline(bodies[not node.value(0).item()])


def _both_branches(node: Source, choice: Tensor, bodies: Sequence[Body]) -> Sequence[Tensor]:
    branches = []
    for body in bodies:
        with node.scope.region() as region:
            branches.append((region, node.inline(body)))
    operands = list(dict.fromkeys(x for region, results in branches for x in region.captured(results)))
    return node.add(ops.If(*(region.graph(operands, results) for region, results in branches)), choice, *operands)


@imports("Loop")
def loop(node: Source) -> Sequence[Tensor]:
    body: Body = node.attribute("body")
    limit, condition = node.optional(0), node.optional(1)
    state = [node.input(position) for position in range(2, len(node.call.inputs))]
    require(len(body.inputs) == len(state) + 2 <= len(body.outputs) + 1, "the body does not fit the carried values")
    state.insert(0, node.reshape(condition or node.constant(True), ()))

    def iteration(number: Tensor, before: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        goes_on, *results = node.inline(body, [number, *before])
        return [node.reshape(goes_on, ()) if condition else before[0], *results[: len(state) - 1]], results[
            len(state) - 1 :
        ]

    def counted_iteration(number: Tensor, before: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        (goes_on, *after), rows = iteration(number, [state[0], *before])
        if goes_on.data is None or not goes_on.data:
            raise Postponed
        return after, rows

    if node.scope.has_regions:
        if len(body.outputs) == len(state):
            with contextlib.suppress(Postponed, DelegateError):
                return _while(node, limit, state, iteration, conditional=True)[0][1:]
        elif limit and state[0].data is not None and state[0].data and (count := node.value(0).item()) > 0:
            with contextlib.suppress(Postponed, DelegateError):
                last, sequences = _while(node, limit, state[1:], counted_iteration, count)
                return *last, *sequences
    raise Postponed


@imports("Scan", since=9)
def scan(node: Source) -> Sequence[Tensor]:
    body: Body = node.attribute("body")
    inputs = node.inputs()
    carried = len(inputs) - node.attribute("num_scan_inputs")

    def axes_and_directions(side: str, count: int) -> list[tuple[int, int]]:
        lists = (node.attribute(f"scan_{side}_{what}", (0,) * count) for what in ("axes", "directions"))
        return list(zip(*lists, strict=True))

    sequences = []
    for x, (axis, backwards) in zip(inputs[carried:], axes_and_directions("input", len(inputs) - carried), strict=True):
        x = node.move_axis(x, axis, 0)
        sequences.append(node.reverse(x, 0) if backwards else x)
    require(all(x.shape[0] == sequences[0].shape[0] for x in sequences), "the sequences must be equally long")

    def iteration(number: Tensor, before: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        results = node.inline(body, [*before, *(row_of(node, x, number) for x in sequences)])
        return results[:carried], results[carried:]

    results, gathered = repeat(node, sequences[0].shape[0], inputs[:carried], iteration)
    for x, (axis, backwards) in zip(gathered, axes_and_directions("output", len(gathered)), strict=True):
        results.append(node.move_axis(node.reverse(x, 0) if backwards else x, 0, normalize_axis(axis, x.rank)))
    return results


def repeat(
    node: Source, count: int, state: Sequence[Tensor], iteration: Iteration
) -> tuple[list[Tensor], list[Tensor]]:
    """The state after `count` iterations, and the rows of all iterations stacked.

    If the first backend has no While, the iterations are unrolled. If there are too many, the loop goes to a later
    backend.
    """
    may_be_many = node.scope.has_regions and example(count) > 1
    if may_be_many or count > _MOST_UNROLLED:
        with contextlib.suppress(Postponed):
            return _while(node, node.constant(count, "int64"), state, iteration, count)
    if count == 0:
        with node.scope.region([node.constant(0, "int64").type]) as region:
            _, rows = iteration(region.parameters[0], list(state))
        return list(state), [node.zeros((0, *row.shape), row.dtype) for row in rows]
    if count > _MOST_UNROLLED:
        raise UnsupportedError(f"{count:,} iterations are too many to unroll; the limit is {_MOST_UNROLLED:,}")
    iterations = []
    for number in range(count):
        state, rows = iteration(node.constant(number, "int64"), list(state))
        iterations.append(rows)
    return list(state), [node.stack(rows) for rows in zip(*iterations, strict=True)]


def row_of(node: Source, sequence: Tensor, number: Tensor) -> Tensor:
    """The row of `sequence` for iteration `number`."""
    if not sequence.shape[0]:  # the loop never runs, so only the type matters
        return node.zeros(sequence.shape[1:], sequence.dtype)
    if number.data is not None:
        return node.take(sequence, 0, number.data.item())
    return node.apply(ops.Gather(0), sequence, number)


def _while(
    node: Source,
    limit: Tensor | None,
    state: Sequence[Tensor],
    iteration: Iteration,
    count: int = 0,
    conditional: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """Build a While. Each sequence gets `count` rows. If `conditional`, state[0] says whether to continue."""
    scope, first = node.scope, [node.constant(0, "int64"), *state]
    with scope.region([x.type for x in first]) as body:
        number, *before = body.parameters
        after, rows = iteration(number, before)
        if [x.type for x in after] != [x.type for x in before]:
            raise Postponed
        results = [node.apply(ops.Add(), number, 1), *after]
        for row in rows:
            body.parameters.append(sequence := scope.parameter(row.type.with_shape((count, *row.shape))))
            offsets = node.apply(ops.Mul(), number, np.arange(sequence.rank) == 0)
            results.append(node.apply(ops.UpdateSlice(), sequence, node.reshape(row, (1, *row.shape)), offsets))
    with scope.region() as test:
        goes_on = node.apply(ops.Less(), number, node.reshape(limit, ())) if limit else node.constant(True)
        goes_on = node.apply(ops.And(), goes_on, before[0]) if conditional else goes_on
    read = dict.fromkeys((*body.captured(results), *test.captured([goes_on])))
    captured = [x for x in read if x not in body.parameters]
    values = [*body.parameters, *captured]
    op = ops.While(test.graph(values, [goes_on]), body.graph(values, [*results, *captured]))
    last = list(node.add(op, *first, *(node.zeros((count, *row.shape), row.dtype) for row in rows), *captured))
    return last[1 : len(first)], last[len(first) : len(results)]
