"""The two rarer kinds of LSTM."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...graph import Quantization
from ..case import cases
from ..model import Kind, Model, ModelTensor
from .weighted import SCHEMES, TOLERANCE


@cases(dtype=("float32", "uint8"))
def basic_lstm(model: Model, dtype: str) -> None:
    def fixed(integers: str, fraction_bits: int, zero_point: int = 0) -> Kind:
        return (
            Kind.of(dtype)
            if dtype == "float32"
            else Kind.quantized(integers, Quantization(2**-fraction_bits, zero_point))
        )

    signal, state = fixed("uint8", 7, 128), fixed("int16", 11)
    x, last = model.input((3, 7), signal), model.tensor((3, 19), signal, variable=True)
    weights, bias = SCHEMES[dtype].weights_and_bias(model, x, (4 * 19, 7 + 19), 0)
    options = schema.LSTMOptionsT(schema.ActivationFunctionType.TANH, kernelType=schema.LSTMKernelType.BASIC)
    outputs = [signal, state, signal, fixed("int16", 12)]
    model.node("LSTM", [x, last, weights, bias, model.input((3, 19), state)], outputs, options, version=2)
    model.tolerance = TOLERANCE


@cases()
def lstm_with_8_bit_gates(model: Model) -> None:
    batch, depth, cells, units = 3, 7, 19, 17
    output, scheme = Kind.of("int8", -1.1, 0.9), SCHEMES["int8_per_tensor"]

    def weights(*shape: int) -> ModelTensor:
        return model.random_constant(shape, scheme.weight_kind(model, shape, 0))

    def bias(size: int, reach: int) -> ModelTensor:
        return model.random_constant((size,), Kind(np.dtype(np.int32), None, -reach, reach))

    inputs: list[ModelTensor | None] = [scheme.input(model, (batch, depth)), *[None] * 23]
    for gate in 1, 2, 3:
        inputs[1 + gate], inputs[5 + gate] = weights(cells, depth), weights(cells, units)
        inputs[12 + gate], inputs[20 + gate] = (
            bias(cells, 10**7),
            model.random_constant((cells,), Kind.of("int16", -2, 2)),
        )
    inputs[16:18] = weights(units, cells), bias(units, 10**6)
    inputs[18] = model.tensor((batch, units), output, variable=True)
    inputs[19] = model.tensor((batch, cells), Kind.quantized("int16", Quantization(2**-15)), variable=True)
    kinds = [
        Kind.of("int8", -1, 2 + place / 5) if place % 3 else Kind.of("int16", -9 - place, 9) for place in range(12)
    ]
    options = schema.LSTMOptionsT(schema.ActivationFunctionType.TANH, cellClip=0.8, projClip=0.7)
    model.node("LSTM", inputs, [output], options, intermediates=[model.tensor((0,), kind) for kind in kinds])
