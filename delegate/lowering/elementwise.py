"""Helpers for lowering elementwise ops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..dtypes import integer_range
from ..graph import Node, Op, Tensor
from ..graph.ops.elementwise import whole_bounds
from .builder import Builder, constant, lowers, tabulated
from .evaluate import evaluate
from .expr import Expr, Function, Load, call, clamp, loads, select, walk
from .narrow_floats import narrow, widen
from .quantization import centered

Recipe = Callable[..., Expr]
"""Builds the expression of a node's output from the node and the expressions of its inputs."""

_CHEAPER_THAN_A_TABLE = 6  # expression nodes: a load, and a clamp
_MOST_OPERANDS = 16  # the time to fuse and compile one kernel grows with their square


def elementwise(op_type: type[Op], plain: Recipe, quantized: Recipe | None = None) -> None:
    """Register the recipe for plain numbers, which never sees a narrow float, and the one for quantised inputs."""

    @lowers(op_type)
    def lower(builder: Builder, node: Node[Any]) -> None:
        values = [widen(builder.load(x), x.dtype) for x in node.inputs]
        while len(values) > _MOST_OPERANDS:  # split a long sum into parts; only the last applies the activation
            dtype, first = node.output.dtype, values[:_MOST_OPERANDS]
            part = builder.compute(node.output.shape, narrow(plain(replace(node, op=op_type()), *first), dtype))
            values[:_MOST_OPERANDS] = [widen(Load(part), dtype)]
        if quantized and node.op.rescales(node.inputs[0]):
            builder.define(node.output, _tabulated_if_possible(quantized, node, values))
        else:
            builder.define(node.output, narrow(plain(node, *values), node.output.dtype))


def _tabulated_if_possible(recipe: Recipe, node: Node[Any], values: list[Expr]) -> Expr:
    direct = recipe(node, *values)
    varying = [position for position, x in enumerate(node.inputs) if x.data is None or x.size > 1]
    if len(varying) != 1 or values[varying[0]].dtype.itemsize > 1 or len(list(walk(direct))) <= _CHEAPER_THAN_A_TABLE:
        return direct

    def function(every: Expr) -> Expr:
        return recipe(node, *(every if x.data is None or x.size > 1 else constant(x.data.ravel()) for x in node.inputs))

    return tabulated(values[varying[0]], function)


def simply(function: Function | Callable[..., Expr]) -> Recipe:
    """Adapt a function of expressions, or the name of one, to a recipe that ignores its node."""
    return lambda node, *values: call(function, *values) if isinstance(function, str) else function(*values)


def rounded_once(function: Callable[[Expr], Expr], x: Expr) -> Expr:
    """Apply an inexact function. On constants it is evaluated now, in float64, so that tables agree everywhere."""
    if all(load.view.is_constant for load in loads(x)):
        return constant(evaluate(function(x.cast(np.float64)).cast(x.dtype)))
    return function(x)


def real_value(x: Expr, tensor: Tensor) -> Expr:
    """Dequantise to float32."""
    return centered(x, tensor).cast(np.float32) * tensor.scale


def store_float(steps: Expr, output: Tensor) -> Expr:
    """Convert a float32 multiple of the output's scale to its stored value, truncating and saturating."""
    low, high = (bound - output.zero_point for bound in integer_range(output.dtype))
    return (clamp(steps, low, high).cast(np.int32) + output.zero_point).cast(output.dtype)


def hold_between(x: Expr, low: float, high: float) -> Expr:
    """`clamp` for any type. For integers, the bounds are rounded inwards."""
    if x.dtype.kind == "f":
        return clamp(x, low, high)
    (low, high), (least, greatest) = whole_bounds(low, high, x.dtype), integer_range(x.dtype)
    return clamp(x, low if low > least else -np.inf, high if high < greatest else np.inf)


def with_sign(size: Expr, sign: Expr) -> Expr:
    """`size`, negated where `sign` is negative."""
    return select(sign < 0, -size, size)


def complex_parts(bits: Expr) -> tuple[Expr, Expr]:
    """The real and the imaginary part of a complex64, which primitives carry as a uint64."""
    return bits.cast(np.uint32).bitcast(np.float32), (bits >> 32).cast(np.uint32).bitcast(np.float32)


def complex_number(real: Expr, imaginary: Expr) -> Expr:
    """The inverse of `complex_parts`."""
    return real.bitcast(np.uint32).cast(np.uint64) | (imaginary.bitcast(np.uint32).cast(np.uint64) << 32)
