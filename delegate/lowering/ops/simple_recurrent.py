"""The plain recurrent network, without gates."""

from __future__ import annotations

from collections.abc import Sequence

from ...graph import Node, ops
from ..builder import Builder, lowers
from ..expr import Load
from ..recurrence import over_time
from ..view import View
from .recurrent import StackedWeights, apply_nonlinearity


@lowers(ops.Rnn)
def rnn(builder: Builder, node: Node[ops.Rnn]) -> None:
    x, first, weights = node.inputs
    product = StackedWeights(builder, [weights], node.op.asymmetric)

    def step(rows: Sequence[View], before: Sequence[View]) -> tuple[list[View], list[View]]:
        (share,), (state,) = rows, before
        state = builder.compute(
            state.shape, apply_nonlinearity(node.op.activation, Load(share) + product(state, first))
        )
        return [state], [state]

    state = builder.reshape(builder.view(first), x.shape[1:])
    (state,) = over_time(builder, [builder.view(x)], [builder.view(node.output)], [state], step)
    builder.bind(node.outputs[1], state)
