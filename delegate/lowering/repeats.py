"""Common subexpression elimination for primitives, as when three projections quantise the same input."""

from __future__ import annotations

import dataclasses

from ..sizes import for_the_general_case
from .expr import Call, Constant, Expr, Load, OpenSize, Require, walk
from .passes import Accesses, block_pass
from .primitives import Primitive, Program
from .view import Storage, View


@block_pass
@for_the_general_case
def share_repeats(program: Program) -> Program:
    """Drop each primitive that computes the same temporary as an earlier one, and read that one in its place."""
    writers = Accesses(program.primitives).writers
    first: dict[object, Storage] = {}
    same: dict[Storage, Storage] = {}
    kept = []
    for primitive in program.primitives:
        if any(view.storage in same for view in primitive.reads):
            primitive = primitive.map_views(lambda view: view._replace(storage=same.get(view.storage, view.storage)))
        storage = primitive.output.storage
        if len(writers[storage]) == 1 and storage not in program.outputs:
            earlier = first.setdefault(_work_of(primitive), storage)
            if earlier is not storage:
                same[storage] = earlier
                continue
        kept.append(primitive)
    return dataclasses.replace(program, primitives=tuple(kept))


def _work_of(primitive: Primitive) -> object:
    fields = (getattr(primitive, name) for name in primitive.__dataclass_fields__ if name not in ("output", "nodes"))
    output: View = primitive.output
    place = (output.storage.nbytes, *output[1:])
    return type(primitive), place, *(_structure(field) if isinstance(field, Expr) else field for field in fields)


def _structure(root: Expr) -> object:
    numbers: dict[Expr, int] = {}
    nodes: list[object] = []
    for expr in walk(root):
        numbers[expr] = len(nodes)
        nodes.append((type(expr), expr.dtype, _detail(expr), *map(numbers.__getitem__, expr.args)))
    return tuple(nodes)


def _detail(expr: Expr) -> object:
    match expr:
        case Constant():
            return bytes(expr.value.tobytes())
        case OpenSize():
            return expr.size
        case Load():
            return expr.view
        case Call():
            return expr.function
    return expr.message if isinstance(expr, Require) else None
