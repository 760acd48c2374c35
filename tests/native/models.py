"""Models for the tests of the C library."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from delegate import Delegate
from delegate.testing import Kind, Model, open_interpreter
from delegate.testing.families.weighted import SCHEMES
from delegate.testing.runner import invoke, reference_outputs

RELEASED = Path(__file__).parents[1] / "released" / "8be8246"
SHAPE = (1, 24, 24, 40)


def int8_network(seed=0):
    """It is large enough to be shared among threads, and to have weights in blobs."""
    model, scheme = Model(seed), SCHEMES["int8"]
    x, channels = scheme.input(model, SHAPE), SHAPE[-1]
    weights = scheme.weights_and_bias(model, x, (channels, 3, 3, channels), 0)
    y = model.op("CONV_2D", [x, *weights], scheme.output, schema.Conv2DOptionsT(strideW=1, strideH=1))
    weights = scheme.weights_and_bias(model, y, (1, 3, 3, channels), 3)
    options = schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1)
    y = model.op("DEPTHWISE_CONV_2D", [y, *weights], scheme.output, options)
    model.op("ADD", [x, y], Kind.of("int8", -9, 9), schema.AddOptionsT())
    return model


def written(model, path):
    """Write the model, and return some inputs with the reference's outputs for them."""
    inputs = model.random_inputs()
    (outputs,) = reference_outputs(model, [inputs])
    path.write_bytes(model.serialize())
    return inputs, outputs


def answers_in_python(content, runs):
    interpreter = open_interpreter(content, Delegate("CpuAcc"))
    interpreter.allocate_tensors()
    return [[np.asarray(x).tobytes() for x in invoke(interpreter, inputs)] for inputs in runs]
