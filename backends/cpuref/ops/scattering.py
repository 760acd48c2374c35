"""Ops that write rows at positions given by a tensor of indices."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from delegate.graph import Array, Node, ops

from ..elementwise import demand
from ..table import reference

_COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "replace": lambda old, new: new,
    "sum": np.add,
    "product": np.multiply,
    "minimum": lambda old, new: np.where(new < old, new, old),
    "maximum": lambda old, new: np.where(new > old, new, old),
}


@reference(ops.UpdateRows)
def update_rows(node: Node[ops.UpdateRows], x: Array, indices: Array, updates: Array) -> Array:
    demand(indices < len(x), f"an index is out of range for {len(x)} rows")
    result = x.copy()
    for index, update in zip(indices, updates, strict=True):
        if index >= 0:
            result[index] = _COMBINE[node.op.kind](result[index], update)
    return result
