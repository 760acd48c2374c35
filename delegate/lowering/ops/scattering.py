"""Ops that write rows at positions given by a tensor of indices."""

from __future__ import annotations

import numpy as np

from ...graph import Node, ops
from ..builder import Builder, constant, lowers
from ..expr import Load, Require, select
from ..optional import RowUpdates


@lowers(ops.UpdateRows)
def update_rows(builder: Builder, node: Node[ops.UpdateRows]) -> None:
    x, indices, updates = map(builder.view, node.inputs)
    if not indices.size:
        builder.bind(node.output, x)
        return
    count, width = x.shape[0], x.size // x.shape[0]
    fits = Load(indices) < constant(count, np.int32)
    message = f"{node}: an index is out of range for {count} rows"
    builder.emit(
        RowUpdates(
            output=builder.reshape(builder.view(node.output), (count, width)),
            value=Load(builder.reshape(x, (count, width))),
            kind=node.op.kind,
            indices=builder.compute(indices.shape, Require(fits, select(fits, Load(indices), -1), message)),
            updates=builder.reshape(updates, (indices.size, width)),
        )
    )
