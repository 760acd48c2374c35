"""The recurrence that has no gates. It is unrolled over time."""

from __future__ import annotations

from ...graph import Node, ops
from ..builder import Builder, lowers, unrolled
from ..expr import Load
from .recurrent import _apply, _Dense


@lowers(ops.Rnn)
def rnn(builder: Builder, node: Node[ops.Rnn]) -> None:
    x, first, weights = node.inputs
    shares, states = builder.view(x), builder.view(node.output)
    product, state = _Dense(builder, [weights], node.op.asymmetric), builder.reshape(builder.view(first), x.shape[1:])
    for time in unrolled(x.shape[0], "time steps"):
        total = Load(shares.take(0, time)) + product(state, first)
        state = states.take(0, time)
        builder.store(state, _apply(node.op.activation, total))
    builder.bind(node.outputs[1], state)
