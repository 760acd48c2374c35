"""Recurrent layers. A standard LSTM becomes our Lstm op, and any other layer a loop over its formulas."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...graph import Tensor, ops
from ...graph.op import require, require_rank
from ..scope import Quantized
from ..source import Source, Span, imports
from ..terms import Term
from .control import repeat, row_of
from .matmul import by_matrix
from .named_functions import Function, named_function
from .quantized import dynamic_product

_USUAL_FUNCTIONS = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}
_QUANTIZED_LSTM = "com.microsoft.DynamicQuantizeLSTM"
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class _Layer(NamedTuple):
    """One direction of a layer. The gates are concatenated in the weights and the biases."""

    node: Source
    weights: Tensor
    recurrent_weights: Tensor
    bias: Tensor
    recurrent_bias: Tensor
    peepholes: Tensor | None
    functions: Sequence[Function]
    clip: float
    quantized: Sequence[Quantized] = ()
    """The input and recurrent weights as [depth, gates], if the products use 8-bit integers."""

    def from_inputs(self, x: Tensor) -> Tensor:
        if self.quantized:
            return dynamic_product(self.node, x, self.quantized[0], self.bias)
        return self.node.apply(ops.Add(), by_matrix(self.node, x, self.weights), self.bias)

    def from_state(self, state: Term, first_gate: int, gates: int) -> Term:
        """The state's contribution to `gates` gates, starting at `first_gate`."""
        if self.quantized:  # only an LSTM is quantised, and it takes all its gates at once
            return Term(self.node, dynamic_product(self.node, state.tensor, self.quantized[1], self.recurrent_bias))
        node, units = self.node, self.recurrent_weights.shape[1]
        rows = {0: Span(first_gate * units, gates * units)}
        product = by_matrix(node, state.tensor, node.slice(self.recurrent_weights, rows))
        return Term(node, product) + node.slice(self.recurrent_bias, rows)

    def gates(self, sums: Term, count: int) -> list[Term]:
        return [Term(self.node, part) for part in self.node.split(sums.tensor, -1, count)]

    def activate(self, function: int, sums: Term) -> Term:
        return self.functions[function](sums.apply(ops.Clamp(-self.clip, self.clip)) if self.clip else sums)


def _rnn_step(layer: _Layer, from_input: Term, state: Term) -> list[Term]:
    return [layer.activate(0, from_input + layer.from_state(state, 0, 1))]


def _gru_step(layer: _Layer, from_input: Term, state: Term) -> list[Term]:
    update, reset, candidate = layer.gates(from_input, 3)
    resets_last = layer.node.attribute("linear_before_reset", 0)
    shares = (
        layer.gates(layer.from_state(state, 0, 3), 3) if resets_last else layer.gates(layer.from_state(state, 0, 2), 2)
    )
    update, reset = layer.activate(0, update + shares[0]), layer.activate(0, reset + shares[1])
    candidate += reset * shares[2] if resets_last else layer.from_state(reset * state, 2, 1)
    return [(1 - update) * layer.activate(1, candidate) + update * state]


def _lstm_step(layer: _Layer, from_input: Term, state: Term, cell: Term) -> list[Term]:
    admit, output, forget, candidate = layer.gates(from_input + layer.from_state(state, 0, 4), 4)
    peepholes = layer.node.split(layer.peepholes, 0, 3) if layer.peepholes else None

    def gate(sums: Term, position: int, cell: Term) -> Term:
        return layer.activate(0, sums + cell * peepholes[position] if peepholes else sums)

    admit = gate(admit, 0, cell)
    forget = 1 - admit if layer.node.attribute("input_forget", 0) else gate(forget, 2, cell)
    cell = forget * cell + admit * layer.activate(1, candidate)
    return [gate(output, 1, cell) * layer.functions[2](cell), cell]


_STEPS: dict[str, Callable[..., list[Term]]] = {"RNN": _rnn_step, "GRU": _gru_step, "LSTM": _lstm_step}


@imports(*_STEPS, _QUANTIZED_LSTM, since=7, widens=3)
def recurrent(node: Source) -> Sequence[Tensor]:
    is_quantized = node.op == _QUANTIZED_LSTM
    kind = "LSTM" if is_quantized else node.op
    x, weights, recurrent_weights = (node.input(position) for position in range(3))
    for tensor in x, weights, recurrent_weights:
        require_rank(tensor, 3)
    if is_quantized:
        weights, recurrent_weights = (node.move_axis(each, 1, 2) for each in (weights, recurrent_weights))
    directions, batch_first = node.choice("direction", "forward", _DIRECTIONS), node.attribute("layout", 0)
    x = node.move_axis(x, 0, 1) if batch_first else x
    count, width, units = recurrent_weights.shape
    require((len(directions), node.attribute("hidden_size", units)) == (count, units), "the weights do not fit")
    biases, lengths = node.optional(3) or node.zeros((count, 2 * width), x.dtype), node.optional(4)
    firsts = [node.optional(position) for position in ((5, 6) if kind == "LSTM" else (5,))]
    peepholes, clip = node.optional(7), node.attribute("clip", 0.0)
    usual = _USUAL_FUNCTIONS[kind]
    names = tuple(name.decode().lower() for name in node.attribute("activations", ())) or usual * count
    require(len(names) >= len(usual) * count, f"there must be {len(usual) * count} activations")
    functions = list(_functions(node, names))
    is_usual_lstm = node.op == "LSTM" and names == usual * count and x.dtype == "float32" and x.size
    is_usual_lstm = is_usual_lstm and not (lengths or peepholes or clip or node.attribute("input_forget", 0))
    results = []
    for index, backwards in enumerate(directions):
        bias, recurrent_bias = node.split(node.take(biases, 0, index), 0, 2)
        layer = _Layer(
            node,
            node.take(weights, 0, index),
            node.take(recurrent_weights, 0, index),
            bias,
            recurrent_bias,
            peepholes and node.take(peepholes, 0, index),
            functions[index * len(usual) :],
            clip,
            [_quantized_weights(node, which, index) for which in range(2 * is_quantized)],
        )
        state = [node.take(s, batch_first, index) if s else node.zeros((x.shape[1], units), x.dtype) for s in firsts]
        ordered = node.reverse(x, 0) if backwards else x
        if is_usual_lstm:
            outputs, *state = _fused_lstm(layer, ordered, state)
        else:
            outputs, *state = _looped(
                layer, _STEPS[kind], ordered, state, lengths and _within(node, lengths, x.shape[0], backwards)
            )
        results.append((node.reverse(outputs, 0) if backwards else outputs, *state))
    sequences, *lasts = zip(*results, strict=True)
    joined = node.stack(sequences, 1)
    return node.move_axis(joined, 2, 0) if batch_first else joined, *(node.stack(each, batch_first) for each in lasts)


def _quantized_weights(node: Source, which: int, direction: int) -> Quantized:
    positions = 1 + which, 8 + 2 * which, 9 + 2 * which
    return Quantized(*(node.take(node.input(position), 0, direction) for position in positions))


def _functions(node: Source, names: Sequence[str]) -> Iterator[Function]:
    """The activations by name. Only those with parameters consume entries of the alpha and beta lists."""
    lists = [iter(node.attribute(f"activation_{parameter}", ())) for parameter in ("alpha", "beta")]
    for name in names:
        yield named_function(name, lists)


def _within(node: Source, lengths: Tensor, steps: int, backwards: bool) -> Tensor:
    """A mask [iteration, batch, 1]: whether that iteration is within the sequence's length."""
    times = node.reverse(node.positions(steps), 0) if backwards else node.positions(steps)
    return (Term(node, times).reshape(steps, 1, 1) < node.reshape(lengths, (lengths.size, 1))).tensor


def _fused_lstm(layer: _Layer, x: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
    node = layer.node
    parts = layer.weights, layer.recurrent_weights, node.apply(ops.Add(), layer.bias, layer.recurrent_bias)
    admit, output, forget, candidate = zip(*(node.split(each, 0, 4) for each in parts), strict=True)
    return node.add(ops.Lstm(time_major=True), x, *state, *admit, *forget, *candidate, *output)


def _looped(
    layer: _Layer, step: Callable[..., list[Term]], x: Tensor, first: Sequence[Tensor], within: Tensor | None
) -> Sequence[Tensor]:
    node = layer.node
    from_inputs = layer.from_inputs(x)

    def iteration(number: Tensor, before: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        after = step(layer, *(Term(node, each) for each in (row_of(node, from_inputs, number), *before)))
        if within is None:
            return [each.tensor for each in after], [after[0].tensor]
        counts = Term(node, row_of(node, within, number))
        kept = [counts.choose(new, old).tensor for new, old in zip(after, before, strict=True)]
        return kept, [counts.choose(after[0], 0).tensor]

    last, (outputs,) = repeat(node, x.shape[0], first, iteration)
    if within and x.shape[0]:  # an empty sequence ends in zeros, as in ONNX Runtime
        last = [node.apply(ops.Select(), node.apply(ops.ReduceAny((0,)), within), each, 0) for each in last]
    return outputs, *last
