"""Ops with state. They take it as inputs, and return its next value after their result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ...fields import dataclass
from ...tolerance import OF_PRODUCTS
from ..op import Op, require, require_dtype, require_quantized, require_rank
from ..types import Quantization, Shape, Tensor, TensorType
from .attributes import Activation

__all__ = ["Lstm", "Svdf"]

Nonlinearity = Activation | Literal["tanh", "logistic"]


class Gate(NamedTuple):
    """The parameters of one LSTM gate."""

    input_weights: Tensor
    recurrent_weights: Tensor
    bias: Tensor
    peephole: Tensor | None
    norm: Tensor | None


class LstmInputs(NamedTuple):
    """The inputs of an Lstm node, by role."""

    x: Tensor
    output_state: Tensor
    cell_state: Tensor
    gates: dict[str, Gate]
    projection: Tensor | None
    projection_bias: Tensor | None

    @property
    def cells(self) -> int:
        """The width of the cell state."""
        return self.gates["forget"].input_weights.shape[0]

    @property
    def units(self) -> int:
        """The width of the output."""
        return self.gates["forget"].recurrent_weights.shape[1]

    @property
    def cell_integer_bits(self) -> int:
        """The number of integer bits in an int16 cell state, whose scale is a power of two."""
        return 15 + round(math.log2(self.cell_state.scale))


@dataclass(frozen=True, eq=False, repr=False)
class Lstm(Op):
    """A long short-term memory over [batch, time, depth], or one step of it on [batch, depth].

    The inputs are x, the output state [batch, units] and the cell state [batch, cells]. Each of `gates` follows, with
    its input weights [cells, depth], recurrent weights [cells, units] and bias; its peephole weights, if `peephole`
    is set and it is not the cell gate; and its coefficients, if `layer_norm` is set. A projection [units, cells] and
    its bias come last, and are optional. The outputs are the sequence of output states and the two final states.

    A float x may have int8 weights, which make the op dynamic-range. An int8 x has an int16 cell state.
    """

    activation: Nonlinearity = "tanh"
    coupled: bool = False
    """The input gate is 1 minus the forget gate, and has no weights."""
    peephole: bool = False
    layer_norm: bool = False
    cell_clip: float = 0.0
    """This and `projection_clip` limit the magnitude of the cell state and of the projection. 0 means no limit."""
    projection_clip: float = 0.0
    time_major: bool = False
    asymmetric: bool = False
    """Whether dynamic-range rows are quantised with a zero point."""
    gate_scales: tuple[float, ...] = ()
    """For int8 with `layer_norm`: the scale of each gate's sum before it is normalised."""
    hidden: Quantization | None = None
    """For int8: the quantisation of the gated cell state, before any projection."""

    _tolerance = OF_PRODUCTS
    _arithmetic = "recurrence"

    @property
    def gates(self) -> tuple[str, ...]:
        """The names of the gates that have weights, in the order of the inputs."""
        return ("input", "forget", "cell", "output")[self.coupled :]

    def unpack(self, inputs: Sequence[Tensor]) -> LstmInputs:
        """The node's inputs by their roles."""
        count = 3 + len(self.gates) * (3 + self.peephole + self.layer_norm) - self.peephole
        require(count <= len(inputs) <= count + 2, f"these attributes need {count} inputs before any projection")
        rest = iter(inputs[3:])
        gates = {}
        for name in self.gates:
            weights_and_bias = next(rest), next(rest), next(rest)
            peephole = next(rest) if self.peephole and name != "cell" else None
            gates[name] = Gate(*weights_and_bias, peephole, next(rest) if self.layer_norm else None)
        return LstmInputs(inputs[0], inputs[1], inputs[2], gates, next(rest, None), next(rest, None))

    def infer(self, *inputs: Tensor) -> tuple[TensorType, ...]:
        parts = self.unpack(inputs)
        x, first = parts.x, parts.gates["forget"]
        require_nonlinearity(self.activation)
        require(min(self.cell_clip, self.projection_clip) >= 0, "a clip cannot be negative")
        require_rank(x, 2, 3)
        require_dtype(x, "float32", "int8")
        require_rank(first.input_weights, 2)
        require_rank(first.recurrent_weights, 2)
        integer, cells, units = x.dtype == "int8", parts.cells, parts.units
        require(cells and units and x.shape[-1], "the weights cannot be empty")
        weights = "float32" if first.input_weights.dtype == "float32" and not integer else "int8"
        bias, peephole, norm = ("int32", "int16", "int16") if integer else ("float32", weights, "float32")
        for gate in parts.gates.values():
            require_parameter(gate.input_weights, (cells, x.shape[-1]), weights)
            require_parameter(gate.recurrent_weights, (cells, units), weights)
            for tensor, dtype in (gate.bias, bias), (gate.peephole, peephole), (gate.norm, norm):
                require_parameter(tensor, (cells,), dtype)
        require_parameter(parts.projection, (units, cells), weights)
        require_parameter(parts.projection_bias, (units,), bias)
        require(parts.projection or units == cells, "without a projection there must be as many units as cells")
        batch = x.shape[-2 if self.time_major else 0]
        require_state(parts.output_state, batch * units, x.dtype.name)
        require_state(parts.cell_state, batch * cells, "int16" if integer else "float32")
        if integer:
            self._require_integer(parts)
        return parts.output_state.type.with_shape((*x.shape[:-1], units)), inputs[1].type, inputs[2].type

    def _require_integer(self, parts: LstmInputs) -> None:
        require_quantized(parts.x)
        require(self.activation == "tanh", "the activation of an int8 LSTM must be tanh")
        require(self.hidden and not self.hidden.per_channel, "an int8 LSTM needs one scale as `hidden`")
        scales = len(self.gates) * self.layer_norm
        require(len(self.gate_scales) == scales, f"these attributes need {scales} gate scales")
        require(all(0 < scale < math.inf for scale in self.gate_scales), "a gate scale must be positive and finite")
        bits = parts.cell_integer_bits
        exact = abs(math.log2(parts.cell_state.scale) + 15 - bits) < 1e-3
        require(exact and 0 <= bits <= 6, "the cell state's scale must be a power of two from 2^-15 to 2^-9")


@dataclass(frozen=True, eq=False, repr=False)
class Svdf(Op):
    """One step of a low-rank filter over time.

    Each row of `features` [filters, depth] computes one value from x [batch, depth]. The state [batch, filters *
    memory] holds each filter's latest values, oldest first, and they are weighted by `times` [filters, memory]. Each
    output unit sums `rank` filters. An int8 x has an int16 state and int16 `times`.
    """

    rank: int = 1
    activation: Nonlinearity = Activation.NONE
    asymmetric: bool = False
    """Whether dynamic-range rows are quantised with a zero point."""

    _tolerance = OF_PRODUCTS

    def infer(
        self, x: Tensor, state: Tensor, features: Tensor, times: Tensor, bias: Tensor | None = None
    ) -> tuple[TensorType, ...]:
        require_nonlinearity(self.activation)
        for tensor in x, features, times:
            require_rank(tensor, 2)
        require_dtype(x, "float32", "int8")
        (batch, depth), (filters, memory), integer = x.shape, times.shape, x.dtype == "int8"
        require(depth and times.size, "the weights cannot be empty")
        require(self.rank > 0 and filters % self.rank == 0, f"the rank must divide the {filters} filters")
        weights = "float32" if features.dtype == "float32" and not integer else "int8"
        require_parameter(features, (filters, depth), weights)
        require_parameter(times, times.shape, "int16" if integer else weights)
        require_parameter(bias, (filters // self.rank,), "int32" if integer else "float32")
        require_state(state, batch * filters * memory, "int16" if integer else "float32")
        if integer:
            require_quantized(x)
            require(self.activation == Activation.NONE, "an int8 SVDF has no activation")
        return x.type.with_shape((batch, filters // self.rank)), state.type


def require_nonlinearity(function: Nonlinearity) -> None:
    """Raise GraphError unless `function` is an activation that recurrent ops support."""
    known = isinstance(function, Activation) or function in ("tanh", "logistic")
    require(known, f"the activation must be an Activation, 'tanh' or 'logistic', not {function!r}")


def require_parameter(tensor: Tensor | None, shape: Shape, dtype: str) -> None:
    """Check the shape and type of optional weights. int8 and int16 weights must be quantised symmetrically."""
    if tensor is None:
        return
    require_dtype(tensor, dtype)
    require(tensor.shape == shape, f"{tensor.name!r} must have the shape {list(shape)}")
    if dtype in ("int8", "int16"):
        require_quantized(tensor)
        require(not tensor.zero_point, f"{tensor.name!r} must have a zero point of 0")


def require_state(tensor: Tensor, size: int, dtype: str) -> None:
    """Check the size and type of a state. An integer state must be quantised."""
    require_dtype(tensor, dtype)
    require(tensor.size == size, f"the state {tensor.name!r} must have {size} elements")
    if dtype != "float32":
        require_quantized(tensor)
