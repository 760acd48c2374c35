"""One step of the two rarer kinds of LSTM."""

from __future__ import annotations

import functools

import numpy as np

from ...graph import Array, Node, Tensor, ops
from .. import gates
from ..builder import Builder, lookup, lowers
from ..expr import Expr, Load, call, clamp, maximum, minimum, select
from ..fixed_point import rounding_shift_right
from ..quantization import fixed_point, rescale, saturate
from ..view import View
from .weighted import Factor, multiply, rescale_sum


@lowers(ops.BasicLstmCell)
def basic_lstm_cell(builder: Builder, node: Node[ops.BasicLstmCell]) -> None:
    (x, last, weights, bias, cell), (output, next_cell, joined, sums) = node.inputs, node.outputs
    depth, units, is_float = x.shape[1], last.shape[1], x.dtype == np.float32
    builder.store(builder.view(joined).slice(1, 0, depth), builder.load(x))
    builder.store(builder.view(joined).slice(1, depth, units), builder.load(last))
    rows = Factor(builder.view(joined), 0 if is_float else 128)
    total = _product(builder, rows, weights, weights.zero_point) + builder.load(bias)
    builder.define(sums, total if is_float else _int16(_rescale_upwards(total, 4096 * bias.scale)).cast(np.int16))
    parts = [Load(builder.view(sums).slice(1, gate * units, units)) for gate in range(4)]
    if is_float:
        admit, _, forget, show = (call("logistic", part) for part in parts)
        builder.define(next_cell, admit * call("tanh", parts[1]) + forget * builder.load(cell))
        builder.define(output, show * call("tanh", builder.load(next_cell)))
        return
    admit, _, forget, show = (gates.logistic(part.cast(np.int32)) for part in parts)
    added = rounding_shift_right(_times(admit, gates.tanh(parts[1].cast(np.int32), 3)), 4)
    builder.define(next_cell, _int16(added + _times(forget, builder.load(cell).cast(np.int32))).cast(np.int16))
    shown = _times(show, gates.tanh(_int16(builder.load(next_cell).cast(np.int32) * 2), 3))
    builder.define(output, (clamp(rounding_shift_right(shown, 8), -128, 127) + 128).cast(np.uint8))


@lowers(ops.ByteLstmCell)
def byte_lstm_cell(builder: Builder, node: Node[ops.ByteLstmCell]) -> None:
    op, (x, state, cell, *parameters, projection, projection_bias) = node.op, node.inputs

    def gate(number: int, curve: Array) -> Expr:
        *weights, bias, norm = parameters[4 * number : 4 * number + 4]
        whole, *parts = op.gates[number]
        terms = []
        for source, matrix, part in zip((x, state) if number < 2 else (x,), weights, parts, strict=False):
            (scale,), (zero_point,) = part.scales, part.zero_points
            sums = _product(builder, Factor(builder.view(source), source.zero_point), matrix)
            steps = clamp(rescale(sums, _ratio(matrix.scale * source.scale, scale)) + zero_point, -128, 127)
            terms.append(rescale(steps - zero_point, _ratio(scale, whole.scales[0])))
        total = builder.compute(cell.shape, _int16(sum(terms[1:], terms[0])).cast(np.float32))
        return Load(builder.compute(cell.shape, _on(curve, _normalized(builder, total, norm, bias))))

    forget, candidate = gate(0, _logistic_table()), gate(1, _tanh_table(12))
    kept, added = forget * builder.load(cell).cast(np.int32), (gates.ONE - forget) * candidate
    next_cell = _int16(rounding_shift_right(kept, 15) + rounding_shift_right(added, 15))
    builder.define(node.outputs[1], _clipped(next_cell, int(op.cell_clip * 2**15) * (op.cell_clip < 1)).cast(np.int16))
    gated = gate(2, _logistic_table()) * _on(_tanh_table(15), builder.load(node.outputs[1]).cast(np.int32))
    hidden = builder.compute(cell.shape, rounding_shift_right(gated, 15).cast(np.int16))
    total = _product(builder, Factor(hidden), projection).cast(np.int64) + builder.load(projection_bias).cast(np.int64)
    next_state = saturate(rescale_sum(total, np.array([_ratio(projection.scale * 2**-15, state.scale)])), state)
    builder.define(node.output, _clipped(next_state, int(min(_ratio(op.projection_clip, node.output.scale), 127))))


def _rescale_upwards(x: Expr, scale: float) -> Expr:
    """Like `rescale`, but the second rounding also rounds ties upwards."""
    right = max(-int(fixed_point(scale)[1]), 0)
    return ((rescale(x, scale * 2**right) >> (right - 1)) + 1) >> 1 if right else rescale(x, scale)


def _product(builder: Builder, rows: Factor, weights: Tensor, zero_point: int = 0) -> Expr:
    return multiply(builder, rows, Factor(builder.view(weights).transpose([1, 0]), zero_point))


def _normalized(builder: Builder, x: View, norm: Tensor, bias: Tensor) -> Expr:
    """Layer normalisation in float32, with the sums taken in order. The result has 12 fractional bits."""
    mean, mean_square = (
        Load(builder.reduce("sum", terms, x.shape, [1], ordered=True)) / float(x.shape[1])
        for terms in (Load(x), Load(x) * Load(x))
    )
    variance = mean_square - mean * mean
    factor = builder.compute((x.shape[0], 1), 1 / call("sqrt", select(call("equal", variance, 0), 1e-8, variance)))
    weighted = (Load(x) - mean) * Load(factor) * builder.load(norm).cast(np.float32) * norm.scale
    real = weighted + builder.load(bias).cast(np.float32) * (norm.scale / 1024)
    return minimum(maximum(call("round_away", real * 4096), -32768), 32767).cast(np.int32)


def _on(table: Array, x: Expr) -> Expr:
    return lookup(table, x + 32768).cast(np.int32)


@functools.cache
def _logistic_table() -> Array:
    powers = np.exp(np.arange(32768, -32768, -1) / 2**12).astype(np.float32)
    return _cut(np.float32(1) / (np.float32(1) + powers))


@functools.cache
def _tanh_table(fraction_bits: int) -> Array:
    return _cut(np.tanh(np.arange(-32768, 32768) / 2**fraction_bits).astype(np.float32))


def _cut(values: Array) -> Array:
    """Truncate to int16 with 15 fractional bits."""
    return np.asarray(np.minimum(values * 32768, 32767), np.int16)


def _times(a: Expr, b: Expr) -> Expr:
    return (a * b + 2**14) >> 15


def _int16(x: Expr) -> Expr:
    return clamp(x, -32768, 32767)


def _clipped(x: Expr, limit: int) -> Expr:
    return clamp(x, -limit, limit) if limit else x


def _ratio(numerator: float, denominator: float) -> float:
    return float(np.float32(numerator) / np.float32(denominator))
