"""Models whose signatures share resource variables, laid out as TensorFlow's converter writes them."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from helpers import BOOL, FLOAT, INT, add
from tflite.dynamic_models import HANDLE, retyped

from delegate.testing import Model

WIDTH = 3


class Signature(Model):
    """A subgraph with the input x, and with the CALL_ONCE of subgraph `start` unless that is None."""

    def __init__(self, start):
        super().__init__()
        self.x, self._handles = self.input((1, WIDTH), FLOAT), {}
        if start is not None:
            self.node("CALL_ONCE", [], [], schema.CallOnceOptionsT(start))

    def handle(self, name):
        if name not in self._handles:
            self._handles[name] = self.op("VAR_HANDLE", [], HANDLE, schema.VarHandleOptionsT("", name))
        return self._handles[name]

    def read(self, name, shape=(1, WIDTH)):
        return shaped(self.op("READ_VARIABLE", [self.handle(name)], FLOAT), shape)

    def assign(self, name, value):
        self.node("ASSIGN_VARIABLE", [self.handle(name), value], [])

    def plus(self, a, b):
        return shaped(add(self, a, b))

    def unary(self, op, x):
        return shaped(self.op(op, [x], FLOAT))


def shaped(tensor, shape=(1, WIDTH)):
    tensor.shape = shape
    return tensor


def step(model):
    model.assign("state", model.unary("NEG", model.plus(model.read("state"), model.x)))
    model.assign("total", model.plus(model.read("total"), model.read("state")))
    return model.read("total")


def reset(model):
    model.assign("state", model.constant(np.zeros((1, WIDTH)), FLOAT))
    return model.x


def peek(model):
    return model.plus(model.read("state"), model.plus(model.x, model.read("total")))


def train(model):
    """Tests leave ABS to the host. The last reads take none of its result, and still have to wait for it."""
    model.assign("total", model.plus(model.read("total"), model.x))
    model.assign("state", model.plus(model.unary("ABS", model.plus(model.read("total"), model.x)), model.x))
    return model.plus(model.read("state"), model.read("total"))


def load(model):
    """It takes any number of rows, and so can change the variable's shape."""
    model.x.signature = (-1, WIDTH)
    model.assign("state", model.x)
    return model.read("total")


def show(model):
    """The model declares no shape for this read, which so follows the variable's."""
    return model.op("NEG", [model.read("state", ())], FLOAT)


def without_variables(model):
    return model.plus(model.plus(model.x, model.x), model.x)


def with_signatures(*writers, without_call_once=(), callees=(), is_float16=False):
    """Each signature has its writer's name, the input x and the output y."""
    count = len(writers)
    models = [Signature(None if write in without_call_once else count) for write in writers]
    for model, write in zip(models, writers, strict=True):
        model.outputs = [write(model)]
    start = Signature(None)
    start.inputs.clear()
    first = start.constant([[1, 2, 3]], FLOAT)
    packed = start.unary("DEQUANTIZE", start.constant([[1, 2, 3]], "float16")) if is_float16 else None
    start.assign("state", packed or first)
    start.assign("total", first)
    signatures = [
        schema.SignatureDefT(
            [schema.TensorMapT("x", model.x.index)],
            [schema.TensorMapT("y", model.outputs[0].index)],
            write.__name__,
            number,
        )
        for number, (model, write) in enumerate(zip(models, writers, strict=True))
    ]
    return retyped(models[0].serialize(*models[1:], start, *callees, signatures=signatures))


def stateful_layer():
    """As from Keras 3: two signatures, each with a loop between the read and the assignment of the state."""
    condition, body = Model(), Model()
    (i, _, _), (j, state, x) = (
        [m.input((), INT), *(m.input((1, WIDTH), FLOAT) for _ in "sx")] for m in (condition, body)
    )
    condition.op("LESS", [i, condition.constant(4)], BOOL)
    body.outputs = [body.op("ADD", [j, body.constant(1)], INT, schema.AddOptionsT()), shaped(add(body, state, x)), x]

    def serve(model):
        inputs = [model.constant(0), model.read("state"), model.x]
        _, last, _ = model.node("WHILE", inputs, [INT, FLOAT, FLOAT], schema.WhileOptionsT(3, 4))
        model.assign("state", shaped(last))
        return model.unary("NEG", last)

    def serving_default(model):
        return serve(model)

    return with_signatures(serve, serving_default, callees=(condition, body))
