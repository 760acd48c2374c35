"""Small models and purpose-made backends that the framework's tests share."""

import subprocess
import sys
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from delegate import BackendUnavailableError, Graph, ops
from delegate.backend import Support
from delegate.testing import Kind, Model
from delegate.testing.runner import invoke
from delegate_backends.cpuref import CpuRef

EXAMPLES = Path(__file__).parents[1] / "examples"
DIGITS = EXAMPLES / "digits_int8.tflite"
FLOAT, INT, BOOL = Kind.of("float32"), Kind.of("int32"), Kind.of("bool")
RNG = np.random.default_rng(0)
X = np.arange(6, dtype=np.float32).reshape(2, 3)
with_regions = pytest.mark.parametrize(
    "name", [pytest.param(x, marks=pytest.mark.only_on(x)) for x in ("CpuRef", "CpuAcc")]
)
"""Runs a test on each backend that takes loops and branches whole."""


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int32)


def feed(interpreter, inputs):
    """Resizes the interpreter to these inputs, and runs it."""
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    return invoke(interpreter, inputs)


def edited(content, edit, alignment=4):
    """A serialised model after `edit` has changed its unpacked form."""
    model, builder = schema.ModelT.InitFromPackedBuf(content, 0), flatbuffers.Builder()
    edit(model)
    builder.Prep(alignment, 0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def calls_of(monkeypatch, owner, name):
    """A list that gets the positional arguments of each call of a method."""
    calls, method = [], getattr(owner, name)

    def noted(*arguments, **keywords):
        calls.append(arguments)
        return method(*arguments, **keywords)

    monkeypatch.setattr(owner, name, noted)
    return calls


def add(model, a, b):
    return model.op("ADD", [a, b], FLOAT, schema.AddOptionsT())


def sandwich_model():
    """ADD, RESHAPE, ADD: four times the input, flattened."""
    model = Model()
    x = model.input((2, 3), FLOAT)
    flat = model.op("RESHAPE", [add(model, x, x), model.constant([-1])], FLOAT)
    add(model, flat, flat)
    for node, shape in zip(model.nodes, [(2, 3), (6,), (6,)], strict=True):
        node.outputs[0].shape = shape
    return model


def sandwich_graph():
    """The same through the graph API, with the nodes "first", "flat" and "last"."""
    graph = Graph()
    x = graph.input("x", (2, 3), "float32")
    flat = graph.apply(ops.Reshape((-1,)), graph.apply(ops.Add(), x, x, name="first"), name="flat")
    graph.output("y", graph.apply(ops.Add(), flat, flat, name="last"))
    return graph


class OnlyAdd(CpuRef):
    name = "OnlyAdd"

    def supports(self, node):
        return Support.yes() if isinstance(node.op, ops.Add) else Support.no("it only adds")


class Absent(OnlyAdd):
    name = "Absent"

    def __init__(self, options):
        raise BackendUnavailableError("plug it in")


def run_python(source, *arguments, **details):
    """The output of a fresh interpreter, which must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", source, *map(str, arguments)], capture_output=True, text=True, **details
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
