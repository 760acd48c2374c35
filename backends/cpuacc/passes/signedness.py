"""Keeps 8-bit activations in the type that the dot instruction wants: uint8 on x86, int8 on Arm.

The two differ by 128. Converting is free where a value is produced or used, since the 128 joins the zero point.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from delegate.graph import DType
from delegate.lowering import Expr, Load, Primitive, Program, Storage, View, transform
from delegate.lowering.passes import block_pass
from delegate.lowering.primitives import Contraction

from ..expressions.recognizers import flip
from ..kernels.table import PRIMITIVES

_OTHER: dict[DType, DType] = {np.dtype(np.int8): np.dtype(np.uint8), np.dtype(np.uint8): np.dtype(np.int8)}


@block_pass
def flip_storage(program: Program, wanted: Callable[[Contraction], DType]) -> Program:
    """Flip the signedness of each temporary for which a contraction wants that, if all its users can adapt."""
    chosen: dict[Storage, DType] = {
        primitive.input.storage: primitive.input.dtype
        for primitive in program.primitives
        if isinstance(primitive, Contraction) and _OTHER.get(primitive.input.dtype, object) == wanted(primitive)
    }
    fixed = {*program.inputs, *program.outputs}
    for primitive in program.primitives if chosen else ():
        fixed.update(
            v.storage for v in (primitive.output, *primitive.reads) if chosen.get(v.storage, v.dtype) != v.dtype
        )
        fixed.update(
            v.storage for v in ([primitive.weights] if isinstance(primitive, Contraction) else primitive.operands)
        )
        if not PRIMITIVES[type(primitive)].has_epilogue:
            fixed.add(primitive.output.storage)
    flipped = {storage for storage in chosen if storage not in fixed and storage.data is None}
    if not flipped:
        return program
    return dataclasses.replace(
        program, primitives=tuple(_follow(primitive, flipped) for primitive in program.primitives)
    )


def _other(view: View) -> View:
    return view._replace(dtype=_OTHER[view.dtype])


def _follow(primitive: Primitive, flipped: set[Storage]) -> Primitive:
    def read(expr: Expr) -> Expr:
        return (
            flip(Load(_other(expr.view), *expr.args))
            if isinstance(expr, Load) and expr.view.storage in flipped
            else expr
        )

    if any(view.storage in flipped for view in primitive.reads):
        primitive = primitive.map_expressions(lambda root: transform(root, read))
    if isinstance(primitive, Contraction) and primitive.input.storage in flipped:
        zero_point = primitive.input_zero_point + (128 if primitive.input.dtype == np.int8 else -128)
        primitive = primitive.replace(input=_other(primitive.input), input_zero_point=zero_point)
    if primitive.output.storage in flipped:
        primitive = primitive.replace(output=_other(primitive.output), value=flip(primitive.value))
    return primitive
