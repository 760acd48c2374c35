"""Ops that find elements."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from ...graph import Node, ops
from ...sizes import is_open
from ..builder import Builder, constant, lowers, position
from ..expr import Constant, Expr, Load, call, select
from ..optional import Compaction
from ..primitives import TopK
from ..ranking import ranked, ranked_index, sort_key
from ..view import View, dense_strides


def greatest(builder: Builder, rows: View, count: int) -> tuple[Expr, Expr]:
    """The `count` greatest along the last axis, and their int32 indices."""
    keys = rows if rows.dtype.kind in "iu" else builder.compute(rows.shape, sort_key(Load(rows)))
    indices = Load(builder.accumulate(TopK, (*rows.shape[:-1], count), np.int32, input=keys))
    return Load(rows.slice(-1, 0, 1), indices * rows.strides[-1]), indices


@lowers(ops.ArgMax, ops.ArgMin)
def arg_extremum(builder: Builder, node: Node[ops.ArgMax | ops.ArgMin]) -> None:
    (x,), axis = node.inputs, node.op.axis
    if not is_open(x.shape[axis]) and x.shape[axis] == 1:
        builder.define(node.output, Constant(0, node.output.dtype))
        return
    value = builder.load(x)
    if isinstance(node.op, ops.ArgMin):
        value = -value if x.dtype.kind == "f" else ~value
    key = sort_key(value)
    if key.dtype.itemsize <= 4:
        best = builder.reduce("maximum", ranked(key, x.shape, axis), x.shape, [axis])
        index = ranked_index(Load(best.take(axis, 0)))
    else:
        is_best = call("equal", key, Load(builder.reduce("maximum", key, x.shape, [axis])))
        candidates = select(is_best, position(x.shape, axis), 2**31 - 1)
        index = Load(builder.reduce("minimum", candidates, x.shape, [axis]).take(axis, 0))
    builder.define(node.output, index.cast(node.output.dtype))


@lowers(ops.TopK)
def top_k(builder: Builder, node: Node[ops.TopK]) -> None:
    for output, value in zip(node.outputs, greatest(builder, builder.view(node.inputs[0]), node.op.k), strict=True):
        builder.define(output, value.cast(output.dtype))


@lowers(ops.NonZero)
def non_zero(builder: Builder, node: Node[ops.NonZero]) -> None:
    (x,), (coordinates, count) = node.inputs, node.outputs
    if not x.size:
        builder.define(count, Constant(0, np.int32))
        return
    flags = builder.reshape(builder.compute(x.shape, call("not_equal", builder.load(x), 0)), (x.size,))
    found = builder.accumulate(Compaction, (x.size + 1,), np.int32, input=flags)
    builder.define(count, Load(found.take(0, 0)))
    flat, strides = Load(found.slice(0, 1, x.size).insert_axis(1)).cast(np.int64), dense_strides(x.shape)
    if x.rank == 1:
        builder.define(coordinates, flat)
    elif is_open(*x.shape):
        builder.define(coordinates, call("remainder", flat / _by_column(strides), _by_column(x.shape)))
    else:
        spans = [stride * extent for stride, extent in zip(strides, x.shape, strict=True)]
        builder.define(coordinates, _quotients(flat, strides) - _quotients(flat, spans) * constant(x.shape, np.int64))


def _by_column(sizes: Sequence[int]) -> Expr:
    """An int64 vector of sizes, some of which may be open."""
    terms = (
        constant(size, np.int64) * constant(unit)
        for size, unit in zip(sizes, np.eye(len(sizes), dtype=np.int64), strict=True)
    )
    return functools.reduce(operator.add, terms)


def _quotients(x: Expr, divisors: Sequence[int]) -> Expr:
    """x // each divisor, for 0 ≤ x < 2^31 in int64. It multiplies, since CPUs cannot divide vectors of integers."""
    shifts = [31 + (divisor - 1).bit_length() for divisor in divisors]
    factors = [-(-(2**shift) // divisor) for shift, divisor in zip(shifts, divisors, strict=True)]
    return (x * constant(factors, np.int64)) >> constant(shifts, np.int64)
