"""Composites that cannot be inlined, what becomes of their decompositions, and their part in the cache's key."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from helpers import FLOAT, INT, X, add, edited
from tflite import hashing
from tflite.composites import Y, calling, outcome, refusal, subtract, swapped

import delegate
from delegate import tools
from delegate.testing import Kind, Model, open_interpreter
from delegate.testing.families.composite import body_for, call
from delegate.testing.runner import invoke


def subtract_from_twice(body, a, b):
    subtract(body, add(body, a, a), b)


def test_an_inlined_decomposition_is_not_judged_again(backend):
    for _ in "cold", "warm":
        assert outcome(calling(subtract).serialize(), backend) == ((X - Y).tolist(), {"0": backend})


def test_the_decomposition_of_a_declined_composite_is_delegated(backend):
    def build(body, a, b):
        ignored_by_litert = schema.AddOptionsT(schema.ActivationFunctionType.SIGN_BIT)
        subtract(body, body.op("ADD", [a, b], FLOAT, ignored_by_litert), b)

    content = calling(build).serialize()
    assert refusal(content) == "node 1/0 (ADD): the fused activation 5 is not a clamp"
    assert outcome(content, backend) == (X.tolist(), {"0": None, "1/0": None, "1/1": backend})


@pytest.mark.parametrize("options", [{"exclude_ops": "SUB"}, {"exclude_nodes": "1/1"}], ids=str)
def test_an_excluded_node_keeps_its_composite_off(options):
    content = calling(subtract_from_twice).serialize()
    assert refusal(content, **options).startswith("node 1/1 (SUB): excluded by exclude-")
    assert outcome(content, **options) == ((2 * X - Y).tolist(), {"0": None, "1/0": "CpuRef", "1/1": None})


@pytest.mark.parametrize(("excluded", "kept"), [("0", "1"), ("1", "0")])
def test_a_decomposition_is_delegated_if_any_of_its_composites_is_declined(excluded, kept):
    model = calling(subtract)
    call(model, model.nodes[0].options.decomposition, model.nodes[0].outputs[0], model.inputs[1])
    placement = {excluded: None, kept: "CpuRef", "1/0": "CpuRef"}
    assert outcome(model.serialize(), exclude_nodes=excluded) == ((X - 2 * Y).tolist(), placement)


def test_a_shape_may_be_an_input_that_changes(backend):
    model = Model()
    inputs = model.input(X.shape, FLOAT), model.input((2,), INT)
    body = body_for(*inputs)
    body.op("RESHAPE", body.inputs, FLOAT)
    call(model, body, *inputs)
    ours = delegate.Delegate(backend, disable_tflite_runtime_fallback=True)
    interpreter = open_interpreter(model.serialize(), ours)
    interpreter.allocate_tensors()
    for shape in (3, 2), (1, 6), (3, 2):
        assert invoke(interpreter, [X, np.int32(shape)])[0].tolist() == X.reshape(shape).tolist()


def test_inputs_can_be_resized_after_a_warm_start_beside_xnnpack(backend):
    """By then XNNPACK has taken the decomposition's nodes, and the host has withdrawn its functions."""
    content = calling(subtract_from_twice).serialize()
    outcome(content, backend)
    interpreter = Interpreter(model_content=content, experimental_delegates=[delegate.Delegate(backend)])
    interpreter.allocate_tensors()
    for index in 0, 1:
        interpreter.resize_tensor_input(index, X.T.shape)
    interpreter.allocate_tensors()
    assert invoke(interpreter, [X.T, Y.T])[0].tolist() == (2 * X - Y).T.tolist()


def computed_shape(body, a, _):
    body.op("RESHAPE", [a, body.op("ARG_MAX", [a, body.constant(1)], INT, schema.ArgMaxOptionsT(2))], FLOAT)


def measured_slice(body, a, _):
    begin = body.op("ARG_MAX", [a, body.constant(1)], INT, schema.ArgMaxOptionsT(2))
    body.op("SLICE", [a, begin, body.constant([-1, -1])], FLOAT)


def trimmed(body, a, b):
    body.op("WHERE", [body.op("LESS", [a, b], Kind.of("bool"))], Kind.of("int64"))


def with_variable(body, a, _):
    add(body, a, body.tensor(X.shape, FLOAT, variable=True))


def recursive(body, a, b):
    body.outputs = [a]
    body.outputs = call(body, body, a, b)


def overwriting(body, a, b):
    add(body, a, b)
    body.nodes.append(body.nodes[0])


def one_input_twice(body, a, b):
    add(body, a, a)
    body.inputs = [a, a]


def too_few_inputs(body, a, _):
    add(body, a, a)
    body.inputs = [a]


def other_type(body, a, b):
    add(body, a, a)
    b.kind = INT


def nested(depth, calls):
    def build(body, a, b):
        inner = calling(nested(depth - 1, calls)).nodes[0].options.decomposition if depth else None
        for _ in range(calls if inner else 0):
            (a,) = call(body, inner, a, b)
        body.outputs = [a]

    return build


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (computed_shape, "a shape in its decomposition depends on 't3', computed there"),
        (measured_slice, "node 1/1 (SLICE): its result's shape depends on the data"),
        (trimmed, "node 1/1 (WHERE): its result's shape depends on the data"),
        (with_variable, "'t2' is a variable, or has no source in the decomposition"),
        (recursive, "its decomposition, subgraph 1, calls itself"),
        (overwriting, "in its decomposition, node 1 overwrites tensor 2"),
        (one_input_twice, "the input 't0' of its decomposition has a second source"),
        (too_few_inputs, "it has other numbers of inputs and outputs than its decomposition"),
        (other_type, "its decomposition takes int32[2, 3], but is given float32[2, 3]"),
        (nested(20, 1), "are nested more than 16 deep"),
    ],
)
def test_what_cannot_be_inlined_is_declined_with_the_reason(build, reason):
    assert reason in refusal(calling(build).serialize())


def test_nesting_cannot_multiply_nodes_without_bound():
    assert "may come to at most 65,536 nodes" in refusal(calling(nested(12, 9)).serialize())


@pytest.mark.parametrize(("number", "reason"), [(-1, "does not exist"), (2, "does not exist"), (0, "calls itself")])
def test_a_wrong_subgraph_index_is_declined(number, reason):
    def edit(model):
        model.subgraphs[0].operators[0].builtinOptions2.decompositionSubgraphIndex = number

    assert refusal(edited(calling(subtract).serialize(), edit)) == f"its decomposition, subgraph {number}, {reason}"


def test_a_model_among_the_weights_is_not_taken_for_the_model():
    def edit(model):
        model.buffers += [schema.BufferT(np.frombuffer(calling(swapped).serialize(), np.uint8))]

    content = edited(calling(subtract).serialize(), edit)
    assert 4 < content.rindex(b"TFL3") < content.rindex(b"example.unknown")
    assert hashing.fingerprint(content) == hashing.fingerprint(calling(subtract).serialize())
    assert outcome(content) == ((X - Y).tolist(), {"0": "CpuRef"})


@pytest.mark.only_on("CpuAcc")
def test_models_that_differ_in_a_decomposition_share_no_entry(compilations):
    def offset(value):
        return lambda body, a, _: subtract(body, a, body.constant(value, FLOAT))

    def within(build):
        return lambda body, a, b: call(body, calling(build).nodes[0].options.decomposition, a, b)

    def results_in(order):
        def build(body, a, b):
            body.outputs = [add(body, a, b), add(body, a, a)][::order]

        return build

    answers = {
        subtract: X - Y,
        swapped: Y - X,
        offset(1): X - 1,
        offset(2): X - 2,
        within(offset(1)): X - 1,
        within(offset(2)): X - 2,
        results_in(1): X + Y,
        results_in(-1): X + X,
    }
    for build, answer in [*answers.items()] * 2:
        assert outcome(calling(build).serialize(), "CpuAcc")[0] == answer.tolist()
    assert len(compilations) == len(answers)


def test_a_hundred_subgraphs():
    model = Model()
    x = model.input(X.shape, FLOAT)
    for _ in range(100):
        (x,) = call(model, calling(subtract).nodes[0].options.decomposition, x, model.inputs[0])
    assert outcome(model.serialize(), inputs=[X]) == ((-99 * X).tolist(), {str(i): "CpuRef" for i in range(100)})


def test_nodes_run_in_the_order_of_the_plan(backend):
    """A host that inlines a composite gives its nodes the last indices. Python cannot ask for that, so it is faked."""

    class Reordering(delegate.Delegate):
        def _take(self, subgraph):
            subgraph.plan = subgraph.plan[::-1]
            super()._take(subgraph)

    model = Model()
    subtract_from_twice(model, *(model.input(X.shape, FLOAT) for _ in range(2)))
    model.nodes.reverse()
    interpreter = open_interpreter(model.serialize(), Reordering(backend, disable_tflite_runtime_fallback=True))
    interpreter.allocate_tensors()
    assert invoke(interpreter, [X, Y])[0].tolist() == (2 * X - Y).tolist()


@pytest.mark.only_on("CpuAcc")
def test_the_tools_take_a_composite_as_one_node(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(calling(subtract_from_twice).serialize())
    explanation, compiled = tools.explain(path), tools.compile(path, tmp_path / "file")
    assert (explanation.placement, [each.nodes for each in explanation.partitions]) == ({"CpuAcc": 1}, [[0]])
    assert (compiled.placement, compiled.needs_python, compiled.needs_interpreter) == ({"CpuAcc": 1}, None, None)
    assert tools.verify(path).ok
