"""Models with loops, branches and variables."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from helpers import BOOL, FLOAT, INT, add, edited, feed, floats

from delegate.testing import Kind, Model, Tolerance, assert_matches, open_interpreter

HANDLE = Kind.of("uint32")  # see `retyped`
PUSHES = [[np.array([push]), floats(3)] for push in (False, True, True, False, True)]


def compare(content, delegate, host, runs):
    """Returns the ops that stayed with the host, each with its reason."""
    ours, reference = open_interpreter(content, delegate, host), open_interpreter(content)
    for inputs in runs:
        for actual, expected in zip(feed(ours, inputs), feed(reference, inputs), strict=True):
            assert_matches(actual, expected, Tolerance(of_largest=2e-5))
    return {node.op: " ".join(node.reasons.values()) for node in delegate.report() if not node.backend}


def retyped(content, code=schema.TensorType.RESOURCE):
    """`Model` lacks strings and resources, so uint32 stands for them until the model is written."""

    def edit(model):
        for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
            if tensor.type == schema.TensorType.UINT32:
                tensor.type = code

    return edited(content, edit)


def concatenate(model, parts, kind=FLOAT):
    return model.op("CONCATENATION", parts, kind, schema.ConcatenationOptionsT(0))


def loop(step, shape, signature=None):
    """`for i in range(count): x = step(body, i, i + 1, x)`, with the inputs count and x."""
    main, condition, body = Model(), Model(), Model()

    def state(model):
        return model.input((), INT), model.input((), INT), model.input(shape, FLOAT, signature=signature)

    i, count, _ = state(condition)
    condition.op("LESS", [i, count], BOOL)
    i, count, x = state(body)
    following = body.op("ADD", [i, body.constant(1)], INT, schema.AddOptionsT())
    body.outputs = [following, count, step(body, i, following, x)]
    inputs = [main.constant(0), main.input((), INT), main.input(shape, FLOAT)]
    _, _, y = main.node("WHILE", inputs, [INT, INT, FLOAT], schema.WhileOptionsT(1, 2))
    main.outputs = [add(main, y, y)]
    for tensor in (y, body.outputs[2]):
        tensor.shape, tensor.signature = shape, signature
    return main.serialize(condition, body)


def accumulator():
    """The signature "push" adds x to a variable that starts at 1 and returns it; "peek" returns it times x."""
    push, peek, start = Model(), Model(), Model()

    def handle(model):
        return model.op("VAR_HANDLE", [], HANDLE, schema.VarHandleOptionsT("", "total"))

    def read(model):
        model.op("CALL_ONCE", [], INT, schema.CallOnceOptionsT(2))
        model.nodes[-1].outputs.clear()
        variable = handle(model)
        value = model.op("READ_VARIABLE", [variable], FLOAT)
        value.shape = (3,)
        return variable, value

    start.node("ASSIGN_VARIABLE", [handle(start), start.constant(np.ones(3), FLOAT)], [])
    variable, value = read(push)
    push.node("ASSIGN_VARIABLE", [variable, total := add(push, value, push.input((3,), FLOAT))], [])
    push.outputs = [total]
    peek.op("MUL", [read(peek)[1], peek.input((3,), FLOAT)], FLOAT, schema.MulOptionsT())
    signatures = [
        schema.SignatureDefT(
            [schema.TensorMapT("x", model.inputs[0].index)],
            [schema.TensorMapT("y", model.results()[0].index)],
            key,
            number,
        )
        for number, (key, model) in enumerate({"push": push, "peek": peek}.items())
    ]
    return retyped(push.serialize(peek, start, signatures=signatures))


def streaming(first=1.0, extra=None):
    """It counts its runs in one variable, and adds x to another if `push` is true. It returns both."""
    main, start, then, otherwise = Model(), Model(), Model(), Model()

    def handle(model, name):
        return model.op("VAR_HANDLE", [], HANDLE, schema.VarHandleOptionsT("", name))

    def read(model, variable, shape):
        value = model.op("READ_VARIABLE", [variable], FLOAT)
        value.shape = shape
        return value

    start.node("ASSIGN_VARIABLE", [handle(start, "total"), start.constant([first, 2, 3], FLOAT)], [])
    start.node("ASSIGN_VARIABLE", [handle(start, "runs"), start.constant([0], FLOAT)], [])
    variable, x = then.input((), HANDLE), then.input((3,), FLOAT)
    then.node("ASSIGN_VARIABLE", [variable, total := add(then, read(then, variable, (3,)), x)], [])
    then.outputs = [total]
    variable, _ = otherwise.input((), HANDLE), otherwise.input((3,), FLOAT)
    read(otherwise, variable, (3,))

    main.node("CALL_ONCE", [], [], schema.CallOnceOptionsT(1))
    variable, runs = handle(main, "total"), handle(main, "runs")
    main.node("ASSIGN_VARIABLE", [runs, count := add(main, read(main, runs, (1,)), main.constant([1], FLOAT))], [])
    total = main.op("IF", [main.input((1,), BOOL), variable, main.input((3,), FLOAT)], FLOAT, schema.IfOptionsT(2, 3))
    total.shape, count.shape = (3,), (1,)
    main.outputs = [total, count, *([main.op(extra, [total], FLOAT)] if extra else [])]
    return retyped(main.serialize(start, then, otherwise))
