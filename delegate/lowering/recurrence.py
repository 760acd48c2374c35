"""The loop over time of every recurrent op. It becomes a Loop if the backend has those, and is otherwise unrolled."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..fields import dataclass
from .builder import Builder, constant, unrolled
from .expr import Constant, Load
from .primitives import Primitive
from .regions import Carried, Loop, Part
from .view import View

StepFunction = Callable[[Sequence[View], Sequence[View]], tuple[Sequence[View], Sequence[View]]]
"""Maps one row of each input and the state to one row of each output and the next state."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recurrence(Primitive):
    """A loop over time, which is expanded before any backend sees it. `output` counts steps from `value` on."""

    steps: int
    body: Part
    inputs: tuple[tuple[View, View], ...]
    """Each input sequence, with the view from which the body reads the current row."""
    outputs: tuple[tuple[View, View], ...]
    """Each output sequence, with the view into which the body writes the current row."""
    state: tuple[Carried, ...]
    first: tuple[View, ...]
    last: tuple[View, ...]


def over_time(
    builder: Builder, inputs: Sequence[View], outputs: Sequence[View], state: Sequence[View], step: StepFunction
) -> list[View]:
    """Fill `outputs` from `inputs`, all with time as their first axis, and return the last state.

    `step` is called once, and emits the primitives of one step. Views with a negative stride run backwards in time.
    """
    rows = [View.empty(view.shape[1:], view.dtype) for view in inputs]
    carried = [Carried(_like(view), _like(view)) for view in state]
    with builder.nested() as body:
        results, following = step(rows, [pair.present for pair in carried])
        for pair, view in zip(carried, following, strict=True):
            builder.store(pair.following, Load(view))
    last = list(map(_like, state))
    recurrence = Recurrence(
        output=View.empty((), np.int32),
        value=Constant(0, np.int32),
        steps=inputs[0].shape[0],
        body=tuple(body),
        inputs=tuple(zip(inputs, rows, strict=True)),
        outputs=tuple(zip(outputs, results, strict=True)),
        state=tuple(carried),
        first=tuple(state),
        last=tuple(last),
    )
    builder.emit(recurrence)
    return last


def emit_as_loop(builder: Builder, recurrence: Recurrence) -> None:
    """Expand a Recurrence into a Loop."""
    time, goes_on = Carried(recurrence.output, _like(recurrence.output)), View.empty((), bool)
    now = Load(time.present)
    builder.store(time.present, recurrence.value)
    for pair, first in zip(recurrence.state, recurrence.first, strict=True):
        builder.store(pair.present, Load(first))
    with builder.nested() as test:
        builder.store(goes_on, now < constant(recurrence.steps, np.int32))
    with builder.nested() as body:
        for sequence, row in recurrence.inputs:
            builder.store(row, Load(sequence.take(0, 0), now * constant(sequence.strides[0], np.int32)))
        builder.primitives += recurrence.body
        for sequence, row in recurrence.outputs:
            builder.scatter(sequence.take(0, 0), now * constant(sequence.strides[0], np.int32), Load(row))
        builder.store(time.following, now + 1)
    parts, carried = (tuple(test), tuple(body)), (*recurrence.state, time)
    builder.emit(Loop(output=goes_on, value=Load(goes_on), parts=parts, carried=carried))
    for pair, last in zip(recurrence.state, recurrence.last, strict=True):
        builder.store(last, Load(pair.present))


def emit_unrolled(builder: Builder, recurrence: Recurrence) -> None:
    """Expand a Recurrence into a copy of its body for each step."""
    state: Sequence[View] = recurrence.first
    for time in unrolled(recurrence.steps, "time steps"):
        state = _emit_step(builder, recurrence, time, state)
    for last, view in zip(recurrence.last, state, strict=True):
        builder.store(last, Load(view))


def _emit_step(builder: Builder, recurrence: Recurrence, time: int, state: Sequence[View]) -> list[View]:
    """Emit the body with fresh storage. Fusion later removes the copies at both ends."""
    inner = [*(row for _, row in recurrence.inputs), *(pair.present for pair in recurrence.state)]
    inner += (primitive.output for primitive in recurrence.body)
    fresh = {view.storage: View.empty((view.storage.nbytes,), np.uint8).storage for view in inner}

    def own(view: View) -> View:
        return view._replace(storage=fresh.get(view.storage, view.storage))

    for sequence, row in recurrence.inputs:
        builder.store(own(row), Load(sequence.take(0, time)))
    for pair, view in zip(recurrence.state, state, strict=True):
        builder.store(own(pair.present), Load(view))
    builder.primitives += (primitive.map_views(own) for primitive in recurrence.body)
    for sequence, row in recurrence.outputs:
        builder.store(sequence.take(0, time), Load(own(row)))
    return [own(pair.following) for pair in recurrence.state]


def _like(view: View) -> View:
    return View.empty(view.shape, view.dtype)
