"""Two recurrent layers in one node. Each case runs twice, so the second run starts from the first one's state."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..model import Model, ModelTensor
from .recurrent import TOLERANCE, random_bias, random_weights
from .simple_recurrent import FLOAT, FLOAT_SCHEMES, rnn_inputs
from .weighted import Scheme

SHAPE, TANH = (2, 3, 5), schema.ActivationFunctionType.TANH


@cases(scheme=FLOAT_SCHEMES)
def bidirectional_rnn(model: Model, scheme: Scheme) -> None:
    """In one node the second input has its own weights. In the other it feeds the backward layer, or is unused."""
    for has_weights in False, True:
        merge = asymmetric = has_weights
        # LiteRT's time-major kernel is wrong for int8 weights
        time_major = scheme.weights == "float32" and not has_weights
        layers = [x for units in (17, 4) for x in rnn_inputs(model, scheme, SHAPE[time_major], SHAPE[-1], units)]
        more = [random_weights(model, scheme, (units, SHAPE[-1])) if has_weights else None for units in (17, 4)]
        inputs = [scheme.input(model, SHAPE), *layers, scheme.input(model, SHAPE), *more]
        options = schema.BidirectionalSequenceRNNOptionsT(time_major, TANH, merge, asymmetric)
        model.node("BIDIRECTIONAL_SEQUENCE_RNN", inputs, [FLOAT] * (2 - merge), options)
    model.tolerance = TOLERANCE


@cases(scheme=FLOAT_SCHEMES, variant=("plain", "second_input"))
def bidirectional_lstm(model: Model, scheme: Scheme, variant: str) -> None:
    """The variant with a second input adds coupled gates, peepholes, a projection and, for float32, more weights."""
    is_rich, cells = variant == "second_input", 17
    batch, units = SHAPE[is_rich], 6 if is_rich else cells
    inputs: list[ModelTensor | None] = [scheme.input(model, SHAPE), *[None] * 47]
    inputs[39] = scheme.input(model, SHAPE) if is_rich else None
    for backward in 0, 1:
        shift = 17 * backward
        for gate in range(is_rich, 4):
            inputs[shift + 1 + gate] = random_weights(model, scheme, (cells, SHAPE[-1]))
            inputs[shift + 5 + gate] = random_weights(model, scheme, (cells, units))
            inputs[shift + 12 + gate] = random_bias(model, scheme, cells, 0)
            if is_rich and gate != 2:
                inputs[shift + 9 + min(gate, 2)] = random_weights(model, scheme, (cells,))
            if is_rich and scheme.weights == "float32":
                inputs[40 + 4 * backward + gate] = random_weights(model, scheme, (cells, SHAPE[-1]))
        if is_rich:
            inputs[shift + 16 : shift + 18] = (
                random_weights(model, scheme, (units, cells)),
                random_bias(model, scheme, units, 0),
            )
        for position, size in enumerate((units, cells), 35 + 2 * backward):
            inputs[position] = model.tensor((batch, size), FLOAT, variable=True)
    options = schema.BidirectionalSequenceLSTMOptionsT(TANH, 0.7 * is_rich, 0.5 * is_rich, is_rich, is_rich, is_rich)
    model.node("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [FLOAT] * (2 - is_rich), options)
    model.tolerance = TOLERANCE
