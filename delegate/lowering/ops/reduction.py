"""Reductions and running sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...graph import Node, ops
from ..builder import Builder, constant, lowers
from ..expr import Accumulator, Constant, Expr, Load, call, clamp, minimum, select
from ..primitives import Reduction, Scan
from ..quantization import centered, fixed_point, rescale, saturate

_MAX_QUANTIZED_FACTORS = 1024  # each factor becomes a separate primitive


@lowers(ops.Sum)
def sum_(builder: Builder, node: Node[ops.Sum]) -> None:
    (x,), output = node.inputs, node.output
    if x.dtype.itemsize > 2 or not x.size:
        builder.define(output, _reduce(builder, node, "sum", builder.load(x)))
    else:
        builder.define(output, saturate(rescale(_centered_sum(builder, node), x.scale / output.scale), output))


@lowers(ops.Mean)
def mean(builder: Builder, node: Node[ops.Mean]) -> None:
    (x,), output = node.inputs, node.output
    count = node.op.count(x)
    if x.dtype.kind != "f" and not count:  # floats give 0 / 0
        builder.define(output, Constant(0, x.dtype))
    elif x.dtype.itemsize > 2:
        total = _reduce(builder, node, "sum", builder.load(x).cast(x.dtype if x.dtype.kind == "f" else np.int64))
        builder.define(output, (total / constant(count, total.dtype)).cast(x.dtype))
    else:
        # The division by the count is folded into the multiplier, which is first shifted left to keep its precision.
        multiplier, shift = map(int, fixed_point(x.scale / output.scale))
        divisor = constant(count, np.int32)
        raised = minimum(31 - call("leading_zeros", divisor), 31 + shift)
        quotient = (constant(multiplier, np.int64) << raised.cast(np.int64)) / divisor.cast(np.int64)
        factor = (Load(builder.table((), part)) for part in (quotient.cast(np.int32), shift - raised))
        builder.define(output, saturate(call("rescale", _centered_sum(builder, node), *factor), output))


@lowers(ops.ReduceProd)
def reduce_prod(builder: Builder, node: Node[ops.ReduceProd]) -> None:
    (x,), output = node.inputs, node.output
    if x.dtype.itemsize > 2:  # the order decides whether a float product overflows midway
        builder.define(output, _reduce(builder, node, "product", builder.load(x), ordered=x.dtype.kind == "f"))
        return
    axes, count = node.op.reduced(x), node.op.count(x)
    if count > _MAX_QUANTIZED_FACTORS:
        raise UnsupportedError(f"no kernel for a quantised product of more than {_MAX_QUANTIZED_FACTORS} factors")
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    factors = builder.reshape(builder.view(x).transpose(order), (count, *output.shape))
    multiplier, shift = map(int, fixed_point(node.op.step_scale(x, output)))
    short_multiplier = min((multiplier + 2**15) >> 16, 2**15 - 1)

    def rescaled(product: Expr) -> Expr:
        return ((product * short_multiplier + (1 << (14 - shift))) >> (15 - shift)).cast(np.int32)

    product = centered(Load(factors.take(0, 0)), x)
    for index in range(1, count):
        factor = centered(Load(factors.take(0, index)), x)
        product = Load(builder.compute(output.shape, rescaled(product.cast(np.int64) * factor.cast(np.int64))))
    builder.define(output, saturate(rescaled(product.cast(np.int64)), output))


@lowers(ops.ReduceMax, ops.ReduceMin)
def extremum(builder: Builder, node: Node[ops.ReduceMax | ops.ReduceMin]) -> None:
    (x,), greatest = node.inputs, isinstance(node.op, ops.ReduceMax)
    value = _reduce(builder, node, "maximum" if greatest else "minimum", builder.load(x))
    if x.dtype.kind == "f" and x.size and len(node.op.reduced(x)) == x.rank:
        first = Load(builder.view(x).restride((), ()))
        value = select(call("equal", first, first), value, first)
    elif x.dtype.kind == "f":
        largest = float(np.finfo(x.dtype).max)
        value = clamp(value, -largest, np.inf) if greatest else clamp(value, -np.inf, largest)
    builder.define(node.output, value)


@lowers(ops.ReduceAll, ops.ReduceAny)
def reduce_logical(builder: Builder, node: Node[ops.ReduceAll | ops.ReduceAny]) -> None:
    kind: Reduction = "minimum" if isinstance(node.op, ops.ReduceAll) else "maximum"
    builder.define(node.output, _reduce(builder, node, kind, builder.load(node.inputs[0]).cast(np.uint8)) > 0)


@lowers(ops.CumSum)
def cumsum(builder: Builder, node: Node[ops.CumSum]) -> None:
    terms, sums = (builder.view(tensor).move_axis(node.op.axis, -1) for tensor in (*node.inputs, node.output))
    count = terms.shape[-1]
    if node.op.reverse:
        terms, sums = (view.slice(-1, count - 1, count, step=-1) for view in (terms, sums))
    if node.op.exclusive:
        builder.store(sums.take(-1, 0), Constant(0, sums.dtype))
        terms, sums = terms.slice(-1, 0, count - 1), sums.slice(-1, 1, count - 1)
    builder.emit(Scan(output=sums, value=Accumulator(sums.dtype), input=terms))


def _reduce(builder: Builder, node: Node[Any], kind: Reduction, body: Expr, ordered: bool = False) -> Expr:
    (x,) = node.inputs
    return Load(builder.reshape(builder.reduce(kind, body, x.shape, node.op.reduced(x), ordered), node.output.shape))


def _centered_sum(builder: Builder, node: Node[Any]) -> Expr:
    (x,) = node.inputs
    total = _reduce(builder, node, "sum", builder.load(x).cast(np.int32))
    return total - constant((x.zero_point * node.op.count(x) + 2**31) % 2**32 - 2**31, np.int32)
