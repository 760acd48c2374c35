"""Ops with state.

An LSTM's gates are concatenated, so one matrix product serves the inputs of all steps, and each step needs only one
more, for its state.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...graph import Array, Node, Tensor, ops
from ...graph.ops.recurrent import Gate, Nonlinearity
from .. import gates
from ..builder import Builder, constant, lowers
from ..expr import Constant, Expr, Load, call, clamp, select
from ..fixed_point import inverse_sqrt, rounding_shift_right
from ..quantization import activate, rescale, saturate
from ..recurrence import over_time
from ..view import View
from .weighted import Factor, dequantized, input_factor, multiply


@lowers(ops.Lstm)
def lstm(builder: Builder, node: Node[ops.Lstm]) -> None:
    cell_type = _IntegerCell if node.output.dtype == np.int8 else _FloatCell
    layer = cell_type(builder, node)
    x, units, cells = layer.parts.x, layer.parts.units, layer.parts.cells
    rows = builder.reshape(builder.view(x), (x.size // x.shape[-1], x.shape[-1]))
    inputs = builder.compute((rows.shape[0], len(node.op.gates) * cells), layer.from_input(rows))
    inputs, outputs = (
        view.insert_axis(0) if x.rank == 2 else view if node.op.time_major else view.move_axis(1, 0)
        for view in (inputs.split_axis(0, *x.shape[:-1]), builder.view(node.output))
    )
    batch = inputs.shape[1]
    state = builder.reshape(builder.view(layer.parts.output_state), (batch, units))
    cell = builder.reshape(builder.view(layer.parts.cell_state), (batch, cells))

    def step(rows: Sequence[View], before: Sequence[View]) -> tuple[list[View], list[View]]:
        (row,), (state, cell) = rows, before
        sums = builder.compute(row.shape, layer.with_state(Load(row), state))
        by_gate = {name: sums.slice(1, index * cells, cells) for index, name in enumerate(node.op.gates)}
        cell = builder.compute(cell.shape, layer.next_cell(by_gate, cell))
        state = builder.compute(state.shape, layer.next_state(by_gate["output"], cell))
        return [state], [state, cell]

    state, cell = over_time(builder, [inputs], [outputs], [state, cell], step)
    builder.bind(node.outputs[1], state)
    builder.bind(node.outputs[2], cell)


class StackedWeights:
    """Matrices [units, depth] that multiply the same rows, stacked into one."""

    def __init__(self, builder: Builder, matrices: Sequence[Tensor], asymmetric: bool) -> None:
        self._builder, self._matrices, self._asymmetric = builder, matrices, asymmetric
        self._weights = Factor(_stack(builder, matrices).transpose([1, 0]))
        self.scales = np.repeat([m.scale if m.quantization else 1.0 for m in matrices], matrices[0].shape[0])

    def __call__(self, rows: View, like: Tensor, offset: Expr | None = None) -> Expr:
        """Real values for float rows, and otherwise the integer sums. `like` gives the rows' quantisation."""
        factor = input_factor(self._builder, rows, like, self._matrices[0], self._asymmetric)
        total = multiply(self._builder, factor if offset is None else Factor(rows, offset=offset), self._weights)
        return total if factor.scale is None else dequantized(total, factor, self.scales)


class _Cell(ABC):
    """The arithmetic of an LSTM. Views are [batch, values]."""

    def __init__(self, builder: Builder, node: Node[ops.Lstm]) -> None:
        self.builder, self.op, self.output = builder, node.op, node.output
        self.parts = parts = node.op.unpack(node.inputs)
        each = parts.gates.values()
        self.input_weights = StackedWeights(builder, [gate.input_weights for gate in each], node.op.asymmetric)
        self.recurrent_weights = StackedWeights(builder, [gate.recurrent_weights for gate in each], node.op.asymmetric)
        self.projection = StackedWeights(builder, [parts.projection], node.op.asymmetric) if parts.projection else None

    def input_sums(self, rows: View) -> Expr:
        total = self.input_weights(rows, self.parts.x)
        if self.op.layer_norm:  # the biases are added after the normalisation
            return total
        return total + Load(_stack(self.builder, [gate.bias for gate in self.parts.gates.values()]))

    def projection_sums(self, cell: View, hidden: Expr, offset: Expr | None = None) -> Expr:
        assert self.projection is not None
        total = self.projection(self.builder.compute(cell.shape, hidden), self.parts.x, offset)
        return total if self.parts.projection_bias is None else total + self.builder.load(self.parts.projection_bias)

    def row_sums(self, body: Expr, like: View) -> Expr:
        return Load(self.builder.reduce("sum", body, like.shape, [1]))

    def per_row(self, value: Expr, like: View) -> Expr:
        return Load(self.builder.compute((like.shape[0], 1), value))

    @abstractmethod
    def from_input(self, rows: View) -> Expr:
        """The input's contribution to all the gates."""

    @abstractmethod
    def with_state(self, from_input: Expr, state: View) -> Expr:
        """`from_input` plus the output state's contribution."""

    @abstractmethod
    def next_cell(self, sums: dict[str, View], cell: View) -> Expr: ...

    @abstractmethod
    def next_state(self, output_sums: View, cell: View) -> Expr: ...


class _FloatCell(_Cell):
    def from_input(self, rows: View) -> Expr:
        return self.input_sums(rows)

    def with_state(self, from_input: Expr, state: View) -> Expr:
        return from_input + self.recurrent_weights(state, self.parts.output_state)

    def next_cell(self, sums: dict[str, View], cell: View) -> Expr:
        forget = call("logistic", self._gate("forget", sums["forget"], cell))
        admit = 1 - forget if self.op.coupled else call("logistic", self._gate("input", sums["input"], cell))
        candidate = apply_nonlinearity(self.op.activation, self._gate("cell", sums["cell"], cell))
        return _clip(forget * Load(cell) + admit * candidate, self.op.cell_clip)

    def next_state(self, output_sums: View, cell: View) -> Expr:
        hidden = call("logistic", self._gate("output", output_sums, cell)) * apply_nonlinearity(
            self.op.activation, Load(cell)
        )
        return _clip(self.projection_sums(cell, hidden), self.op.projection_clip) if self.projection else hidden

    def _gate(self, name: str, sums: View, cell: View) -> Expr:
        gate = self.parts.gates[name]
        total: Expr = Load(sums)
        if gate.peephole is not None:
            total += _real(self.builder.load(gate.peephole), gate.peephole) * Load(cell)
        if gate.norm is None:
            return total
        count = constant(self.parts.cells, np.float32)
        centered = total - self.per_row(self.row_sums(total, cell) / count, cell)
        factor = self.per_row(1 / call("sqrt", self.row_sums(centered * centered, cell) / count + 1e-8), cell)
        return centered * factor * self.builder.load(gate.norm) + self.builder.load(gate.bias)


class _IntegerCell(_Cell):
    """An int8 LSTM. Gates have 3 integer bits before their activation, and none after it."""

    def from_input(self, rows: View) -> Expr:
        return _int16(rescale(self.input_sums(rows), self._to_gates(self.input_weights, self.parts.x)))

    def with_state(self, from_input: Expr, state: View) -> Expr:
        weights, like = self.recurrent_weights, self.parts.output_state
        return _int16(from_input + rescale(weights(state, like), self._to_gates(weights, like)))

    def next_cell(self, sums: dict[str, View], cell: View) -> Expr:
        forget = gates.logistic(self._gate("forget", sums["forget"], cell))
        admit = gates.ONE - forget if self.op.coupled else gates.logistic(self._gate("input", sums["input"], cell))
        candidate = gates.tanh(self._gate("cell", sums["cell"], cell), 3)
        kept = rounding_shift_right(forget * Load(cell).cast(np.int32), 15)
        total = kept + rounding_shift_right(admit * candidate, 15 + self.parts.cell_integer_bits)
        limit = int(_ratio(self.op.cell_clip, self.parts.cell_state.scale).clip(0, 32767))
        return (_clip(total, limit) if limit else _int16(total)).cast(np.int16)

    def next_state(self, output_sums: View, cell: View) -> Expr:
        parts, hidden = self.parts, self.op.hidden
        assert hidden is not None
        (scale,), (zero_point,) = hidden.scales, hidden.zero_points
        squashed = gates.tanh(Load(cell).cast(np.int32), parts.cell_integer_bits)
        steps = rescale(gates.logistic(self._gate("output", output_sums, cell)) * squashed, _ratio(2**-30, scale))
        if parts.projection is None:
            return clamp(steps + zero_point, -128, 127).cast(np.int8)
        stored = clamp(steps - zero_point, -128, 127).cast(np.int8)  # TFLite negates the zero point here
        total = self.projection_sums(cell, stored, offset=Constant(-zero_point, np.int32))
        steps = rescale(total, _ratio(parts.projection.scale * scale, parts.output_state.scale))
        limit = int(_ratio(self.op.projection_clip, self.output.scale).clip(0, 127))
        return _clip(saturate(steps, parts.output_state), limit)

    @property
    def _gate_scales(self) -> tuple[float, ...]:
        return self.op.gate_scales or (2**-12,) * len(self.op.gates)

    def _to_gates(self, weights: StackedWeights, rows: Tensor) -> Array:
        return _ratio(weights.scales * rows.scale, np.repeat(self._gate_scales, self.parts.cells))

    def _gate(self, name: str, sums: View, cell: View) -> Expr:
        gate = self.parts.gates[name]
        total: Expr = Load(sums)
        if gate.peephole is not None:
            step = gate.peephole.scale * 2.0 ** (self.parts.cell_integer_bits - 15)
            product = self.builder.load(gate.peephole).cast(np.int32) * Load(cell).cast(np.int32)
            total = _int16(total + rescale(product, _ratio(step, self._gate_scales[self.op.gates.index(name)])))
        return self._normalize(gate, self.builder.compute(cell.shape, total)) if gate.norm else total

    def _normalize(self, gate: Gate, sums: View) -> Expr:
        """Layer normalisation in fixed point. The mean and the normalised values have 10 fractional bits."""
        assert gate.norm is not None
        x, count = Load(sums), self.parts.cells
        mean = self.per_row(self.row_sums(x.cast(np.int64), sums) * 1024 / count, sums)
        variance = ((self.row_sums((x * x).cast(np.int64), sums) * (2**20 // count) - mean * mean) >> 20).cast(np.int32)
        guard = constant(max(1, int(np.float32(10000 * gate.norm.scale))), np.int32)
        inverse = (self.per_row(part, sums) for part in inverse_sqrt(select(variance < 1, guard, variance)))
        normal = call("rescale", x * 1024 - mean.cast(np.int32), *inverse)
        weighted = normal * self.builder.load(gate.norm).cast(np.int32) + self.builder.load(gate.bias)
        return _int16(rescale(rounding_shift_right(weighted, 10), gate.norm.scale * 2**12))


@lowers(ops.Svdf)
def svdf(builder: Builder, node: Node[ops.Svdf]) -> None:
    x, state, features, times, *biases = node.inputs
    output, integer, (filters, memory) = node.output, x.dtype == np.int8, times.shape
    shape = (x.shape[0], filters, memory)
    latest = StackedWeights(builder, [features], node.op.asymmetric)(builder.view(x), x)
    if integer:
        latest = _int16(rescale(latest, _ratio(x.scale * features.scale, state.scale))).cast(np.int16)
    before, history = builder.reshape(builder.view(state), shape), View.empty(shape, state.dtype)
    builder.store(history.slice(2, 0, memory - 1), Load(before.slice(2, 1, memory - 1)))
    builder.store(history.take(2, memory - 1), latest)
    builder.bind(node.outputs[1], history)

    units, rank = output.shape[1], node.op.rank
    values, weights = Load(history.split_axis(1, units, rank)), Load(builder.view(times).split_axis(0, units, rank))
    products = values.cast(np.int32) * weights.cast(np.int32) if integer else values * _real(weights, times)
    total: Expr = Load(builder.reshape(builder.reduce("sum", products, values.view.shape, [2, 3]), output.shape))
    for bias in biases:
        total += builder.load(bias)
    if integer:
        builder.define(output, saturate(rescale(total, _ratio(state.scale * times.scale, output.scale)), output))
    else:
        builder.define(output, apply_nonlinearity(node.op.activation, total))


def _stack(builder: Builder, tensors: Sequence[Tensor]) -> View:
    """Tensors of one shape, joined along their first axis."""
    views = [builder.view(tensor) for tensor in tensors]
    if len(views) == 1:
        return views[0]
    if all(view.is_constant for view in views):
        return View.constant(np.concatenate([view.array() for view in views]))
    count, *rest = views[0].shape
    stacked = View.empty((len(views) * count, *rest), views[0].dtype)
    for index, view in enumerate(views):
        builder.store(stacked.slice(0, index * count, count), Load(view))
    return stacked


def _real(weights: Expr, tensor: Tensor) -> Expr:
    return weights if tensor.quantization is None else weights.cast(np.float32) * constant(tensor.scale, np.float32)


def apply_nonlinearity(function: Nonlinearity, x: Expr) -> Expr:
    """Apply a recurrent op's activation to floats."""
    return activate(x, function) if isinstance(function, ops.Activation) else call(function, x)


def _clip(x: Expr, limit: float) -> Expr:
    return clamp(x, -limit, limit) if limit else x


def _int16(x: Expr) -> Expr:
    return clamp(x, -32768, 32767)


def _ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """Divide in float32, as TFLite's recurrent kernels do when they derive their scales."""
    return np.asarray(np.asarray(numerator, np.float32) / np.asarray(denominator, np.float32))
