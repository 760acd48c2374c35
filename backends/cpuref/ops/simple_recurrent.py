"""The plain recurrent network, without gates."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, ops

from ..table import reference
from .recurrent import apply_nonlinearity, gate_product


@reference(ops.Rnn)
def rnn(node: Node[ops.Rnn], x: Array, state: Array, weights: Array) -> tuple[Array, Array]:
    op, states, rows = node.op, np.empty_like(x), state.reshape(x.shape[1:])
    for time, share in enumerate(x):
        total = share + gate_product(rows, weights, node.inputs[1], node.inputs[2], op.asymmetric)
        states[time] = rows = apply_nonlinearity(op.activation, total)
    return states, rows.reshape(state.shape)
