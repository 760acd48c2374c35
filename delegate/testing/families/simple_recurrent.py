"""The plain recurrent network. Every case runs twice, so the second run starts from the first one's state."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..model import Kind, Model, ModelTensor
from .recurrent import RECURRENT, TOLERANCE, random_bias, random_weights
from .weighted import Scheme

FLOAT = Kind.of("float32")
FLOAT_SCHEMES = {name: RECURRENT[name] for name in ("float32", "dynamic_range")}


def rnn_inputs(model: Model, scheme: Scheme, batch: int, depth: int, units: int) -> list[ModelTensor]:
    """The weights, the recurrent weights, the bias and the state."""
    weights = [random_weights(model, scheme, (units, columns)) for columns in (depth, units)]
    return [*weights, random_bias(model, scheme, units, 0), model.tensor((batch, units), FLOAT, variable=True)]


@cases(scheme=FLOAT_SCHEMES)
def rnn(model: Model, scheme: Scheme) -> None:
    functions = schema.ActivationFunctionType
    inputs = [scheme.input(model, (3, 7)), *rnn_inputs(model, scheme, 3, 7, 67)]
    model.op("RNN", inputs, FLOAT, schema.RNNOptionsT(functions.RELU, True))
    for time_major, function in (False, functions.TANH), (True, functions.NONE):
        inputs = [scheme.input(model, (2, 3, 19)), *rnn_inputs(model, scheme, 2 + time_major, 19, 16)]
        model.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, FLOAT, schema.SequenceRNNOptionsT(time_major, function))
    model.tolerance = TOLERANCE
