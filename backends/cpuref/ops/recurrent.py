"""Ops with state."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from delegate.graph import Array, Node, Tensor, ops
from delegate.graph.ops.recurrent import Gate, Nonlinearity

from ..fixed_point import GATE_ONE, gate_logistic, gate_tanh, inverse_sqrt
from ..quantization import activate, multiply_by_quantized, rescale, rounding_shift_right, saturate, wrap_int32
from ..table import reference
from .weighted import factors

_ONE = np.float32(1)


@reference(ops.Lstm)
def lstm(node: Node[ops.Lstm], *arrays: Array) -> tuple[Array, ...]:
    x, state, cell = arrays[:3]
    step = (_IntegerStep if x.dtype == np.int8 else _FloatStep)(node, arrays)
    state, cell = state.reshape(-1, step.parts.units), cell.reshape(-1, step.parts.cells)
    output = np.empty(node.output.shape, node.output.dtype)
    inputs, outputs = (a[None] if a.ndim == 2 else a if node.op.time_major else a.swapaxes(0, 1) for a in (x, output))
    for time, row in enumerate(inputs):
        state, cell = step(row, state, cell)
        outputs[time] = state
    return output, state.reshape(arrays[1].shape), cell.reshape(arrays[2].shape)


class _Step:
    def __init__(self, node: Node[ops.Lstm], arrays: Sequence[Array]) -> None:
        self.op, self.output, self.parts = node.op, node.output, node.op.unpack(node.inputs)
        self.values = dict(zip(node.inputs, arrays, strict=True))

    def product(self, x: Array, like: Tensor, weights: Tensor) -> Array:
        return gate_product(x, self.values[weights], like, weights, self.op.asymmetric)

    def bias(self, tensor: Tensor | None) -> Array | int:
        return 0 if tensor is None else self.values[tensor]


class _FloatStep(_Step):
    def __call__(self, x: Array, state: Array, cell: Array) -> tuple[Array, Array]:
        op, parts = self.op, self.parts

        def gate(name: str, cell: Array, function: Nonlinearity = "logistic") -> Array:
            return apply_nonlinearity(function, self._gate(parts.gates[name], x, state, cell))

        forget = gate("forget", cell)
        admit = _ONE - forget if op.coupled else gate("input", cell)
        cell = _clip(forget * cell + admit * gate("cell", cell, op.activation), op.cell_clip)
        hidden = gate("output", cell) * apply_nonlinearity(op.activation, cell)
        if parts.projection is None:
            return hidden, cell
        projected = self.product(hidden, parts.x, parts.projection) + self.bias(parts.projection_bias)
        return _clip(projected, op.projection_clip), cell

    def _gate(self, gate: Gate, x: Array, state: Array, cell: Array) -> Array:
        total = self.product(x, self.parts.x, gate.input_weights) + self.bias(None if gate.norm else gate.bias)
        total += self.product(state, self.parts.x, gate.recurrent_weights)
        if gate.peephole is not None:
            total += _real(self.values[gate.peephole], gate.peephole) * cell
        if gate.norm is not None:
            deviation = np.sqrt(total.var(1, keepdims=True) + np.float32(1e-8))
            total = (total - total.mean(1, keepdims=True)) / deviation * self.values[gate.norm] + self.bias(gate.bias)
        return total


class _IntegerStep(_Step):
    """One time step of an int8 LSTM. Gates have 3 integer bits before their activation, and none after it."""

    def __call__(self, x: Array, state: Array, cell: Array) -> tuple[Array, Array]:
        op, parts, bits = self.op, self.parts, self.parts.cell_integer_bits
        cell = cell.astype(np.int64)
        forget = gate_logistic(self._gate("forget", x, state, cell))
        admit = GATE_ONE - forget if op.coupled else gate_logistic(self._gate("input", x, state, cell))
        candidate = gate_tanh(self._gate("cell", x, state, cell), 3)
        cell = _int16(rounding_shift_right(forget * cell, 15) + rounding_shift_right(admit * candidate, 15 + bits))
        cell = _clip(cell, int(min(_ratio(op.cell_clip, parts.cell_state.scale), 32767)))
        gated = gate_logistic(self._gate("output", x, state, cell)) * gate_tanh(cell, bits)
        return self._output(gated).astype(np.int8), cell.astype(np.int16)

    def _gate(self, name: str, x: Array, state: Array, cell: Array) -> Array:
        parts, gate = self.parts, self.parts.gates[name]
        scale = self.op.gate_scales[self.op.gates.index(name)] if gate.norm else 2**-12
        total = self.product(x, parts.x, gate.input_weights) + self.bias(None if gate.norm else gate.bias)
        total = _int16(rescale(total, _ratio(gate.input_weights.scale * parts.x.scale, scale)))
        recurrent = self.product(state, parts.output_state, gate.recurrent_weights)
        total = _int16(
            total + rescale(recurrent, _ratio(gate.recurrent_weights.scale * parts.output_state.scale, scale))
        )
        if gate.peephole is not None:
            step = gate.peephole.scale * 2.0 ** (parts.cell_integer_bits - 15)
            total = _int16(total + rescale(self.values[gate.peephole] * cell, _ratio(step, scale)))
        return total if gate.norm is None else self._normalize(total, gate.norm, gate.bias)

    def _normalize(self, x: Array, norm: Tensor, bias: Tensor) -> Array:
        """Layer normalisation in fixed point. The mean and the normalised values have 10 fractional bits."""
        count, total = x.shape[1], x.sum(1, keepdims=True)
        mean = np.sign(total) * (np.abs(total) * 1024 // count)
        variance = ((x * x).sum(1, keepdims=True) * (2**20 // count) - mean * mean) >> 20
        variance = np.where(variance < 1, max(1, int(np.float32(10000 * norm.scale))), variance)
        normal = multiply_by_quantized(x * 1024 - mean, *inverse_sqrt(variance))
        weighted = rounding_shift_right(wrap_int32(normal * self.values[norm] + self.values[bias]), 10)
        return _int16(rescale(weighted, norm.scale * 2**12))

    def _output(self, gated: Array) -> Array:
        parts, hidden = self.parts, self.op.hidden
        assert hidden is not None
        (scale,), (zero_point,) = hidden.scales, hidden.zero_points
        steps = rescale(gated, _ratio(2**-30, scale))
        if parts.projection is None:
            return np.asarray(np.clip(steps + zero_point, -128, 127))
        steps = np.clip(steps - zero_point, -128, 127) + zero_point  # TFLite negates the zero point here
        total = steps @ self.values[parts.projection].T + self.bias(parts.projection_bias)
        state = saturate(
            rescale(total, _ratio(parts.projection.scale * scale, parts.output_state.scale)), parts.output_state
        )
        return _clip(state, int(min(_ratio(self.op.projection_clip, self.output.scale), 127)))


@reference(ops.Svdf)
def svdf(
    node: Node[ops.Svdf], x: Array, state: Array, features: Array, times: Array, bias: Array | None = None
) -> tuple[Array, Array]:
    source, memory, feature_weights, time_weights = node.inputs[:4]
    latest = gate_product(x, features, source, feature_weights, node.op.asymmetric)
    if x.dtype == np.int8:
        latest = _int16(rescale(latest, _ratio(source.scale * feature_weights.scale, memory.scale)))
    history = np.concatenate([state.reshape(len(x), *times.shape)[..., 1:], latest[..., None]], axis=2)
    weighted = history * (times if x.dtype == np.int8 else _real(times, time_weights))
    total = weighted.reshape(*node.output.shape, -1).sum(2) + (0 if bias is None else bias)
    if x.dtype == np.int8:
        steps = rescale(wrap_int32(total), _ratio(memory.scale * time_weights.scale, node.output.scale))
        output = saturate(steps, node.output)
    else:
        output = apply_nonlinearity(node.op.activation, total)
    return output, history.astype(state.dtype).reshape(state.shape)


def gate_product(x: Array, weights: Array, x_tensor: Tensor, weights_tensor: Tensor, asymmetric: bool) -> Array:
    """x @ weights.T. The result is real values for a float `x`, and otherwise the integer sums."""
    rows, weights, step = factors(x, weights, x_tensor, weights_tensor, asymmetric)
    total = rows @ weights.T
    return np.asarray(total.astype(np.float32) * step if x.dtype == np.float32 else total.astype(np.int64))


def _real(weights: Array, tensor: Tensor) -> Array:
    return weights if weights.dtype == np.float32 else weights.astype(np.float32) * np.float32(tensor.scale)


def apply_nonlinearity(function: Nonlinearity, x: Array) -> Array:
    """Apply a recurrent op's activation to floats."""
    if isinstance(function, ops.Activation):
        return activate(x, function)
    return np.asarray(np.tanh(x) if function == "tanh" else _ONE / (_ONE + np.exp(-x)))


def _clip(x: Array, limit: float) -> Array:
    return np.clip(x, x.dtype.type(-limit), x.dtype.type(limit)) if limit else x


def _int16(x: Array) -> Array:
    return np.asarray(np.clip(x, -32768, 32767))


def _ratio(numerator: float, denominator: float) -> float:
    """Divide in float32, as TFLite's recurrent kernels do when they derive their scales."""
    return float(np.float32(numerator) / np.float32(denominator))
