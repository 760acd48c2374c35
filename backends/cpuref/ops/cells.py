"""One step of the two rarer kinds of LSTM."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from delegate.graph import Array, Node, Tensor, ops

from ..fixed_point import GATE_ONE, gate_logistic, gate_tanh
from ..quantization import (
    centered,
    multiply_by_quantized,
    quantize_multiplier,
    rescale,
    round_away,
    rounding_shift_right,
    saturate,
    wrap_int32,
)
from ..quantization import doubling_high_multiply as times
from ..table import reference
from .weighted import rescale_sum

_ONE = np.float32(1)


@reference(ops.BasicLstmCell)
def basic_lstm_cell(
    node: Node[ops.BasicLstmCell], x: Array, output: Array, weights: Array, bias: Array, cell: Array
) -> tuple[Array, ...]:
    joined = np.concatenate([x, output], axis=1)
    if x.dtype == np.float32:
        sums = (joined.astype(np.float64) @ weights.T).astype(np.float32) + bias
        admit, _, forget, show = np.split(_ONE / (_ONE + np.exp(-sums)), 4, axis=1)
        cell = admit * np.tanh(np.split(sums, 4, axis=1)[1]) + forget * cell
        return show * np.tanh(cell), cell, joined, sums
    total = (joined.astype(np.int64) - 128) @ centered(weights, node.inputs[2]).T + bias
    multiplier, shift = map(int, quantize_multiplier(4096 * node.inputs[3].scale))
    high, right = multiply_by_quantized(wrap_int32(total), multiplier, max(shift, 0)), max(-shift, 0)
    sums = _int16((high + (1 << right >> 1)) >> right)  # unlike in other ops, this shift also rounds ties upwards
    admit, _, forget, show = np.split(gate_logistic(sums), 4, axis=1)
    candidate = gate_tanh(np.split(sums, 4, axis=1)[1], 3)
    cell = _int16(rounding_shift_right(times(admit, candidate, bits=16), 4) + times(forget, cell, bits=16))
    steps = rounding_shift_right(times(show, gate_tanh(_int16(2 * cell), 3), bits=16), 8)
    return (np.clip(steps, -128, 127) + 128).astype(np.uint8), cell.astype(np.int16), joined, sums.astype(np.int16)


@reference(ops.ByteLstmCell)
def byte_lstm_cell(node: Node[ops.ByteLstmCell], *arrays: Array) -> tuple[Array, Array]:
    op, values = node.op, dict(zip(node.inputs, arrays, strict=True))
    x, state, cell, *parameters, projection, projection_bias = node.inputs

    def gate(number: int) -> Array:
        *weights, bias, norm = parameters[4 * number : 4 * number + 4]
        whole, *parts = op.gates[number]
        total = np.zeros(cell.shape, np.int64)
        for source, matrix, part in zip((x, state) if number < 2 else (x,), weights, parts, strict=False):
            sums = wrap_int32(centered(values[source], source) @ values[matrix].T)
            (scale,), (zero_point,) = part.scales, part.zero_points
            steps = np.clip(rescale(sums, _ratio(matrix.scale * source.scale, scale)) + zero_point, -128, 127)
            total += rescale(steps - zero_point, _ratio(scale, whole.scales[0]))
        return _normalized(_int16(total), values[norm], norm, values[bias])

    forget, candidate = _curve(_logistic, gate(0), 12), _curve(_tanh, gate(1), 12)
    kept, added = forget * values[cell], (GATE_ONE - forget) * candidate
    next_cell = _int16(rounding_shift_right(kept, 15) + rounding_shift_right(added, 15))
    if limit := int(op.cell_clip * 2**15) * (op.cell_clip < 1):
        next_cell = np.clip(next_cell, -limit, limit)
    hidden = rounding_shift_right(_curve(_logistic, gate(2), 12) * _curve(_tanh, next_cell, 15), 15)
    scale = np.array(_ratio(projection.scale * 2**-15, state.scale))
    next_state = saturate(rescale_sum(hidden @ values[projection].T + values[projection_bias], scale, wide=True), state)
    if limit := int(min(_ratio(op.projection_clip, node.output.scale), 127)):
        next_state = np.clip(next_state, -limit, limit)
    return next_state, next_cell.astype(np.int16)


def _normalized(steps: Array, weights: Array, norm: Tensor, bias: Array) -> Array:
    """Layer normalisation in float32, with the sums taken in order. The result has 12 fractional bits."""
    x, count, scale = steps.astype(np.float32), np.float32(steps.shape[1]), np.float32(norm.scale)
    mean, mean_square = (np.cumsum(terms, axis=1)[:, -1:] / count for terms in (x, x * x))
    variance = mean_square - mean * mean
    normal = (x - mean) * (_ONE / np.sqrt(np.where(variance == 0, np.float32(1e-8), variance)))
    real = normal * weights * scale + bias.astype(np.float32) * (scale / np.float32(1024))
    return np.asarray(np.fmin(np.fmax(round_away(real * np.float32(4096)), -32768), 32767), np.int64)


def _curve(function: Callable[[Array], Array], x: Array, fraction_bits: int) -> Array:
    """Apply a float32 function to fixed-point values, and truncate the result to 15 fractional bits."""
    return _int16((function(x / 2**fraction_bits) * np.float32(2**15)).astype(np.int64))


def _logistic(x: Array) -> Array:
    return np.asarray(_ONE / (_ONE + np.exp(-x).astype(np.float32)))


def _tanh(x: Array) -> Array:
    return np.asarray(np.tanh(x), np.float32)


def _int16(x: Array) -> Array:
    return np.asarray(np.clip(x, -32768, 32767))


def _ratio(numerator: float, denominator: float) -> float:
    return float(np.float32(numerator) / np.float32(denominator))
