"""Ops that scale each element by a statistic of its row."""

from __future__ import annotations

from typing import Any

import numpy as np

from delegate.graph import Array, Node, ops

from ..elementwise import clamp
from ..fixed_point import (
    exp_of_negative,
    interpolated,
    inverse_sqrt,
    leading_zeros,
    log_of_q12,
    reciprocal_of_one_plus,
)
from ..quantization import (
    centered,
    doubling_high_multiply,
    multiply_by_quantized,
    quantize_multiplier,
    rescale,
    rounding_shift_right,
    saturate,
)
from ..table import reference


@reference(ops.Softmax)
def softmax(node: Node[ops.Softmax], x: Array) -> Array:
    if x.dtype.kind == "f":
        powers = np.exp(_below_maximum(node, x) * np.float32(node.op.beta))
        return np.asarray(powers / _total(node, powers.astype(np.float64)), x.dtype)
    if x.dtype == np.int16:
        return _softmax_int16(node, x)
    _, powers, total = _fixed_point_powers(node, x, node.op.beta)
    zeros = leading_zeros(total)
    reciprocal = reciprocal_of_one_plus((total << zeros) - 2**31)  # of total / 2^(12 - zeros)
    shift = 12 - zeros + 31 - 8 * node.output.dtype.itemsize
    return saturate(rounding_shift_right(doubling_high_multiply(powers, reciprocal), shift), node.output)


def _softmax_int16(node: Node[ops.Softmax], x: Array) -> Array:
    steps = rescale(_below_maximum(node, x), node.op.table_steps(node.inputs[0]))
    powers = interpolated(np.exp, -10, 0, steps + 32767)
    total = _total(node, powers)
    zeros = leading_zeros(total)
    reciprocal = interpolated(lambda t: 1 / (1 + t), 0, 1, rounding_shift_right(total << (zeros - 1), 14) - 3 * 2**15)
    return saturate(rounding_shift_right(powers * reciprocal, 31 - zeros), node.output)


@reference(ops.LogSoftmax)
def log_softmax(node: Node[ops.LogSoftmax], x: Array) -> Array:
    if x.dtype.kind == "f":
        exponents = _below_maximum(node, x)
        return np.asarray(exponents - np.log(_total(node, np.exp(exponents, dtype=np.float64))), x.dtype)
    exponents, _, total = _fixed_point_powers(node, x, 1)
    return saturate(rounding_shift_right(exponents - log_of_q12(total), 22), node.output)


@reference(ops.L2Normalization)
def l2_normalization(node: Node[ops.L2Normalization], x: Array) -> Array:
    if x.dtype.kind == "f":
        return np.asarray(x / np.maximum(np.sqrt(_total(node, x * x)), np.float32(node.op.epsilon)))
    values = centered(x, node.inputs[0])
    multiplier, shift = inverse_sqrt(np.minimum(_total(node, values * values), 2**31 - 1))
    if x.dtype == np.uint8:
        return saturate(multiply_by_quantized(values * 128, multiplier, shift), node.output)
    return saturate(multiply_by_quantized(values, multiplier, shift + 7), node.output)


@reference(ops.RmsNormalization)
def rms_normalization(node: Node[Any], x: Array) -> Array:
    op = node.op
    mean_square = _row_mean(_clamped(x * x, op.finite_squares))
    return _clamped(x / np.sqrt(_clamped(mean_square + np.float32(op.epsilon), op.finite)), op.finite)


@reference(ops.LayerNormalization)
def layer_normalization(node: Node[ops.LayerNormalization], x: Array) -> Array:
    return rms_normalization(node, _clamped(x - _row_mean(x), node.op.finite))


def _clamped(x: Array, finite: bool) -> Array:
    return clamp(x, *ops.Activation.NONE.bounds(x.dtype, finite))


def _row_mean(x: Array) -> Array:
    return np.asarray(x.sum(-1, np.float64, keepdims=True).astype(np.float32) / np.float32(x.shape[-1]))


@reference(ops.LocalResponseNormalization)
def local_response_normalization(node: Node[ops.LocalResponseNormalization], x: Array) -> Array:
    op, total = node.op, np.empty_like(x)
    for channel in range(x.shape[-1]):
        start = channel - op.before
        total[..., channel] = np.square(x[..., max(start, 0) : start + op.size]).sum(-1)
    return np.asarray(x * (np.float32(op.bias) + np.float32(op.alpha) * total) ** np.float32(-op.beta))


def _total(node: Node[Any], x: Array) -> Array:
    return np.asarray(x.sum(node.op.axis, keepdims=True))


def _below_maximum(node: Node[Any], x: Array) -> Array:
    x = x if x.dtype.kind == "f" else x.astype(np.int64)
    return np.asarray(x - x.max(node.op.axis, keepdims=True))


def _fixed_point_powers(node: Node[Any], x: Array, beta: float) -> tuple[Array, Array, Array]:
    """beta * (x - max) in Q5, its exponential in Q0, and the sum of those in Q12.

    An exponent that might overflow Q5 is replaced by -32, and its exponential by 0.
    """
    multiplier, shift = map(int, quantize_multiplier(min(beta * node.inputs[0].scale * 2**26, 2**31 - 1)))
    differences = _below_maximum(node, x)
    in_range = -differences <= (31 << 26) >> shift
    exponents = np.where(in_range, multiply_by_quantized(differences, multiplier, shift), -(2**31))
    powers = exp_of_negative(exponents, 5) * in_range
    return exponents, powers, _total(node, rounding_shift_right(powers, 12)).clip(max=2**31 - 1)
