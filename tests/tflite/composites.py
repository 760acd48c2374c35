"""Models of one composite, and what the delegate makes of a model."""

from helpers import FLOAT, X

import delegate
from delegate.testing import Model, open_interpreter
from delegate.testing.families.composite import binary, body_for, call
from delegate.testing.runner import invoke

Y = X[::-1] * 3


def calling(build):
    """A model of one composite on two inputs. `build` gets the decomposition and its inputs."""
    model = Model()
    inputs = [model.input(X.shape, FLOAT) for _ in range(2)]
    body = body_for(*inputs)
    build(body, *body.inputs)
    call(model, body, *inputs)
    return model


def subtract(body, a, b):
    binary(body, "SUB", a, b)


def swapped(body, a, b):
    subtract(body, a, b)
    body.inputs = [b, a]


def outcome(content, backends="CpuRef", inputs=(X, Y), **options):
    """The first output, and the backend of each node by its number."""
    ours = delegate.Delegate(backends, **options)
    interpreter = open_interpreter(content, ours)
    interpreter.allocate_tensors()
    return invoke(interpreter, inputs)[0].tolist(), {node.number: node.backend for node in ours.report()}


def refusal(content, **options):
    """Why the first node is declined. The model is not run."""
    ours = delegate.Delegate("CpuRef", **options)
    open_interpreter(content, ours)
    return ours.report()[0].reasons["CpuRef"]
