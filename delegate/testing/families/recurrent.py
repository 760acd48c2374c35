"""Ops with state. Every case runs twice, so the second run starts from the first one's state."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...graph import Quantization, Shape
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model, ModelTensor
from .weighted import SCHEMES, Scheme

TOLERANCE = Tolerance(of_largest=1e-5)
RECURRENT = {
    "float32": SCHEMES["float32"],
    "dynamic_range": SCHEMES["dynamic_range_per_tensor"],
    "int8": SCHEMES["int8_per_tensor"],
}


@dataclass(frozen=True)
class Layer:
    """The shape and attributes of one LSTM."""

    x: Shape
    cells: int
    units: int = 0
    """The size of the projection, if there is one."""
    coupled: bool = False
    peephole: bool = False
    layer_norm: bool = False
    time_major: bool = False
    asymmetric: bool = False
    clip: float = 0.0
    activation: str = "TANH"
    cell_integer_bits: int = 4
    constant: bool = True


LAYERS = {
    "plain": Layer((2, 3, 19), 20),
    "one_step": Layer((3, 7), 67, clip=0.6, asymmetric=True, activation="RELU6", cell_integer_bits=0),
    "coupled_peephole": Layer((3, 2, 5), 16, coupled=True, peephole=True, time_major=True, cell_integer_bits=6),
    "projection": Layer((2, 2, 8), 18, units=5, clip=0.5, asymmetric=True, constant=False),
    "layer_norm": Layer((2, 6), 17, units=17, peephole=True, layer_norm=True, cell_integer_bits=2),
}


def random_weights(model: Model, scheme: Scheme, shape: Shape, constant: bool = True) -> ModelTensor:
    """Random weights, as a constant or as an input."""
    make = model.random_constant if constant else model.input
    return make(shape, scheme.weight_kind(model, shape, 0))


def random_bias(model: Model, scheme: Scheme, size: int, reach: int) -> ModelTensor:
    """A random bias. An integer bias lies within ±`reach`, and a float one within ±1."""
    limit = 1 if scheme.bias == "float32" else reach
    return model.random_constant((size,), Kind(np.dtype(scheme.bias), None, -limit, limit))


@cases(scheme=RECURRENT, layer=LAYERS)
def lstm(model: Model, scheme: Scheme, layer: Layer) -> None:
    integer, cells, units = scheme.x == "int8", layer.cells, layer.units or layer.cells
    batch = layer.x[-2 if layer.time_major else 0]
    output = Kind.of(scheme.x, -1.1, 0.9)
    cell = Kind.quantized("int16", Quantization(2.0 ** (layer.cell_integer_bits - 15))) if integer else output
    constant = layer.constant or scheme.weights != "float32"  # LiteRT sums quantised weights only once
    vector_scheme = replace(scheme, weights="int16") if integer else scheme
    norm = Kind.of("int16" if integer else "float32", -1.5, 1.5)

    inputs: list[ModelTensor | None] = [scheme.input(model, layer.x), *[None] * 23]
    for gate in range(layer.coupled, 4):
        inputs[1 + gate] = random_weights(model, scheme, (cells, layer.x[-1]), constant)
        inputs[5 + gate] = random_weights(model, scheme, (cells, units), constant)
        inputs[12 + gate] = random_bias(model, scheme, cells, 10**7 if layer.layer_norm else 5000)
        if layer.peephole and gate != 2:
            inputs[9 + min(gate, 2)] = random_weights(model, vector_scheme, (cells,))
        if layer.layer_norm:
            inputs[20 + gate] = model.random_constant((cells,), norm)
    if layer.units:
        inputs[16:18] = random_weights(model, scheme, (units, cells)), random_bias(model, scheme, units, 5000)
    inputs[18] = model.tensor((batch, units), output, variable=True)
    inputs[19] = model.tensor((batch, cells), cell, variable=True)

    kinds = [*(Kind.of("int16", -9 - gate, 9) for gate in range(4)), Kind.of("int8", -0.8, 1)] if integer else []
    options = {
        "fusedActivationFunction": getattr(schema.ActivationFunctionType, layer.activation),
        "cellClip": layer.clip,
        "projClip": layer.clip,
        "asymmetricQuantizeInputs": layer.asymmetric,
    }
    op, table = "LSTM", schema.LSTMOptionsT(**options)
    if len(layer.x) == 3:
        op = "UNIDIRECTIONAL_SEQUENCE_LSTM"
        table = schema.UnidirectionalSequenceLSTMOptionsT(timeMajor=layer.time_major, **options)
    model.node(op, inputs, [output], table, intermediates=[model.tensor((0,), kind) for kind in kinds])
    model.tolerance = TOLERANCE


@cases(scheme=RECURRENT)
def svdf(model: Model, scheme: Scheme) -> None:
    integer = scheme.x == "int8"
    for batch, units, rank, memory, activation in (2, 17, 2, 3, "RELU"), (1, 4, 1, 1, "TANH"):
        filters, state = units * rank, Kind.of("int16" if integer else "float32", -40, 40)
        inputs = [
            scheme.input(model, (batch, 19)),
            random_weights(model, scheme, (filters, 19)),
            random_weights(model, replace(scheme, weights="int16") if integer else scheme, (filters, memory)),
            random_bias(model, scheme, units, 10**7) if rank > 1 else None,
            model.tensor((batch, filters * memory), state, variable=True),
        ]
        function = getattr(schema.ActivationFunctionType, "RELU" if integer else activation)
        model.op("SVDF", inputs, scheme.output, schema.SVDFOptionsT(rank, function, asymmetricQuantizeInputs=rank > 1))
    model.tolerance = TOLERANCE
