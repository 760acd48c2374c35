"""What the cases of the STABLEHLO ops share."""

from __future__ import annotations

from ..model import Kind, Model


def body(op: str, kind: Kind) -> Model:
    """A subgraph that combines two scalars by `op`. If `op` is empty, it returns the second."""
    model = Model()
    a, b = model.input((), kind), model.input((), kind)
    model.outputs = [model.op(op, [a, b], kind) if op else b]
    return model
