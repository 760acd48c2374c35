"""Mathematical functions of one element."""

from __future__ import annotations

import functools

import numpy as np

from ...graph import Node, ops
from ..elementwise import elementwise, real_value, rounded_once, simply, store_float
from ..expr import Constant, Expr, Require, call, select
from ..fixed_point import inverse_sqrt
from ..lookup_tables import through_table
from ..quantization import centered, rescale, saturate


def absolute(node: Node[ops.Abs], x: Expr) -> Expr:
    if x.dtype.kind == "i":
        return abs(x).bitcast(node.output.dtype)
    return x if x.dtype.kind == "u" else abs(x)


def quantized_absolute(node: Node[ops.Abs], x: Expr) -> Expr:
    (source,), output = node.inputs, node.output
    return saturate(rescale(abs(centered(x, source)), source.scale / output.scale), output)


def sign(x: Expr) -> Expr:
    return select(x > 0, 1, x if x.dtype.kind == "u" else select(x < 0, -1, x))


def _has_root(node: Node[ops.Sqrt | ops.Rsqrt], x: Expr, root: Expr) -> Expr:
    return Require(x >= node.inputs[0].zero_point, root, "a negative quantised number has no square root")


def quantized_sqrt(node: Node[ops.Sqrt], x: Expr) -> Expr:
    root = call("sqrt", abs(real_value(x, node.inputs[0])))
    return _has_root(node, x, store_float(root / node.output.scale, node.output))


def rsqrt(x: Expr) -> Expr:
    return 1 / call("sqrt", x)


def quantized_rsqrt(node: Node[ops.Rsqrt], x: Expr) -> Expr:
    (source,), output = node.inputs, node.output
    if x.dtype == np.int16:
        table = through_table(lambda _, real: select(real > 0, rsqrt(real), 32767 * output.scale))
        return _has_root(node, x, table(node, x))
    # First compute the inverse root of the stored value as an integer with 20 fractional bits.
    steps = abs(centered(x, source))
    multiplier, shift = inverse_sqrt(steps)
    inverse_root = call("rescale", Constant(1, np.int32), multiplier, shift + 20)
    scale = 2.0**-20 / float(np.sqrt(np.float32(source.scale)) * np.float32(output.scale))
    result = saturate(rescale(inverse_root, scale), output)
    return _has_root(node, x, select(steps > 0, result, np.iinfo(output.dtype).max))


def exp(node: Node[ops.Exp], x: Expr) -> Expr:
    return rounded_once(functools.partial(call, "exp"), x)


def bounded_log(node: Node[ops.Log], x: Expr) -> Expr:
    """ln(x), or the output's smallest value where x is not positive."""
    least = (np.iinfo(node.output.dtype).min - node.output.zero_point) * node.output.scale
    return select(x > 0, rounded_once(functools.partial(call, "log"), x), least)


elementwise(ops.Abs, absolute, quantized_absolute)
elementwise(ops.Neg, simply("negate"))
elementwise(ops.Sign, simply(sign))
elementwise(ops.Square, simply(lambda x: x * x))
elementwise(ops.Floor, simply("floor"))
elementwise(ops.Ceil, simply("ceil"))
elementwise(ops.Round, simply("round_even"))
elementwise(ops.Sqrt, simply("sqrt"), quantized_sqrt)
elementwise(ops.Rsqrt, simply(rsqrt), quantized_rsqrt)
elementwise(ops.Exp, exp, through_table(exp))
elementwise(ops.Log, simply("log"), through_table(bounded_log))
elementwise(ops.Sin, simply("sin"))
elementwise(ops.Cos, simply("cos"))
elementwise(ops.Erf, simply("erf"))
