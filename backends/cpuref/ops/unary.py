"""Mathematical functions of one element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from delegate.graph import Array, Node, ops

from ..elementwise import demand, elementwise, real_values, rounded_once, scale32, simply, store
from ..fixed_point import inverse_sqrt
from ..lookup import through_table
from ..quantization import centered, multiply_by_quantized, quantize_multiplier, rescale, saturate

_NEGATIVE_ROOT = "a negative quantised number has no square root"


def quantized_abs(node: Node[ops.Abs], x: Array) -> Array:
    (source,), output = node.inputs, node.output
    return saturate(rescale(np.abs(centered(x, source)), source.scale / output.scale), output)


def quantized_sqrt(node: Node[ops.Sqrt], x: Array) -> Array:
    real = real_values(x, node.inputs[0])
    demand(real >= 0, _NEGATIVE_ROOT)
    return store(np.trunc(np.sqrt(real) / scale32(node.output)), node.output)


def rsqrt(x: Array) -> Any:
    return np.reciprocal(np.sqrt(x))


def quantized_rsqrt(node: Node[ops.Rsqrt], x: Array) -> Any:
    (source,), output = node.inputs, node.output
    steps = centered(x, source)
    demand(steps >= 0, _NEGATIVE_ROOT)
    if x.dtype == np.int16:
        greatest = np.float32(32767) * scale32(output)
        return through_table(lambda _, real: np.where(real > 0, rsqrt(real), greatest))(node, x)
    # First compute the inverse root of the stored value as an integer with 20 fractional bits.
    multiplier, shift = inverse_sqrt(steps)
    inverse_root = multiply_by_quantized(np.ones_like(steps), multiplier, shift + 20)
    multiplier, shift = quantize_multiplier(1 / float(np.sqrt(scale32(source)) * scale32(output)))
    result = saturate(multiply_by_quantized(inverse_root, multiplier, shift - 20), output)
    return np.where(steps == 0, np.iinfo(output.dtype).max, result)


def exp(node: Node[ops.Exp], x: Array) -> Array:
    return rounded_once(np.exp, x)


def bounded_log(node: Node[ops.Log], x: Array) -> Array:
    """ln(x), or the output's smallest value where x is not positive."""
    least = real_values(np.array(np.iinfo(node.output.dtype).min), node.output)
    return np.where(x > 0, rounded_once(np.log, x), least)


elementwise(ops.Abs, simply(np.abs), quantized_abs)
elementwise(ops.Neg, simply(np.negative))
elementwise(ops.Sign, simply(np.sign))
elementwise(ops.Square, simply(np.square))
elementwise(ops.Floor, simply(np.floor))
elementwise(ops.Ceil, simply(np.ceil))
elementwise(ops.Round, simply(np.rint))
elementwise(ops.Sqrt, simply(np.sqrt), quantized_sqrt)
elementwise(ops.Rsqrt, simply(rsqrt), quantized_rsqrt)
elementwise(ops.Exp, exp, through_table(exp))
elementwise(ops.Log, simply(np.log), through_table(bounded_log))
elementwise(ops.Sin, simply(np.sin))
elementwise(ops.Cos, simply(np.cos))
elementwise(ops.Erf, simply(np.vectorize(math.erf, otypes=[np.float64])))
