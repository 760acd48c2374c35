"""Ops that assign each element to a numbered group."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..model import Kind, Model


@cases()
def bucketize(model: Model) -> None:
    """Some elements lie on a boundary, and some boundaries are equal."""
    special = [np.nan, np.inf, -np.inf, -0.0, 1.5, 1.25, -2, 2]
    for dtype, boundaries in {
        "float32": [-2, -2, 0.0, 1.5, 2],
        "float64": [1.5],
        "int32": [half / 2 for half in range(-8, 8)],
        "int64": [-1, 0.5, 3],
    }.items():
        values = special if dtype.startswith("float") else None
        x = model.input((8,) if values else (3, 67), Kind.of(dtype), values)
        model.op("BUCKETIZE", [x], Kind.of("int32"), schema.BucketizeOptionsT(boundaries))


@cases()
def unique(model: Model) -> None:
    for position, dtype in enumerate(("int8", "uint8", "int16", "int32", "int64", "float32")):
        kind, index = Kind.of(dtype), Kind.of("int64" if position % 2 else "int32")
        x = model.input((67,), kind, lambda rng: rng.integers(-20, 20, 67))
        if dtype == "float32":
            x.values = lambda rng: rng.choice([-0.0, 0.0, np.inf, -np.inf, *np.arange(-3, 3, 0.25)], 67)
        options = schema.UniqueOptionsT(getattr(schema.TensorType, index.dtype.name.upper()))
        model.node("UNIQUE", [x], [kind, index], options)
