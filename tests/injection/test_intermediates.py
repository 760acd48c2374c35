"""A program that was given the delegate can still read the tensors between nodes."""

import gc
import importlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT, X, add, sandwich_model
from tflite.dynamic_models import retyped

from delegate.injection import hosts, settings
from delegate.testing import Kind, Model

DOUBLED, FLAT, OUTPUT = 1, 3, 4  # the results of the sandwich model's nodes
ROW = np.float32([[1, 2, 3]])


@pytest.fixture
def opened(host, backend, monkeypatch):
    """Opens a model as the hook does. `opened.count` says how many native interpreters that has made."""
    module = importlib.import_module(f"{host}.interpreter")
    monkeypatch.setenv("DELEGATE_INSTALL", settings.as_environment({"backends": backend})["DELEGATE_INSTALL"])
    describe = module.Interpreter.get_signature_list  # which each `__init__` calls once

    def counted(interpreter):
        open_model.count += 1
        return describe(interpreter)

    def open_model(content=None, **keywords):
        interpreter, notes = object.__new__(module.Interpreter), []
        keywords["model_content"] = content
        hosts.open_interpreter(hosts.LoadRequest(module.Interpreter.__init__, [interpreter], keywords, notes.append))
        assert notes[0].startswith("took")
        interpreter.allocate_tensors()
        return interpreter

    open_model.count = 0
    monkeypatch.setattr(module.Interpreter, "get_signature_list", counted)
    return open_model


def run(interpreter, x):
    interpreter.set_tensor(0, x)
    interpreter.invoke()


def same(actual, expected):
    np.testing.assert_array_equal(np.ravel(actual), np.ravel(expected))


def signature(key, number, x, y):
    return schema.SignatureDefT([schema.TensorMapT("x", x.index)], [schema.TensorMapT("y", y.index)], key, number)


def test_a_tensor_that_is_read_after_each_run_costs_one_copy_of_the_model(opened):
    interpreter = opened(sandwich_model().serialize())
    for x in X, X + 1, X + 2:
        run(interpreter, x)
        same(interpreter.get_tensor(FLAT), 2 * x)
        same(interpreter.get_tensor(OUTPUT), 4 * x)
    assert opened.count == 2
    assert [detail["index"] for detail in interpreter.get_output_details()] == [OUTPUT]


def test_a_function_from_tensor_works_before_and_after_runs(opened):
    interpreter = opened(sandwich_model().serialize())
    given, flat = interpreter.tensor(0), interpreter.tensor(FLAT)
    given()[...] = X
    assert flat().shape == (6,)
    for x in X, X + 1:
        interpreter.invoke()
        given()[...] = x + 1
        same(flat(), 2 * x)
    held = flat()
    with pytest.raises(RuntimeError, match="at least 1 reference"):
        interpreter.invoke()
    del interpreter, given, flat
    gc.collect()
    same(held, 2 * x)


@pytest.mark.parametrize("through_a_view", [False, True])
def test_an_input_that_was_set_again_counts_only_for_the_next_run(opened, through_a_view):
    interpreter = opened(sandwich_model().serialize())
    run(interpreter, X)
    output = interpreter.tensor(OUTPUT)()
    if through_a_view:
        interpreter.tensor(0)()[...] = X + 5
    else:
        interpreter.set_tensor(0, X + 5)
    same(interpreter.get_tensor(FLAT), 2 * X)
    same(output, 4 * X)
    del output
    interpreter.invoke()
    same(interpreter.get_tensor(OUTPUT), 4 * (X + 5))


def test_resizes_are_followed(opened):
    interpreter = opened(sandwich_model().serialize())
    for rows, index in (4, FLAT), (1, DOUBLED), (3, FLAT):
        x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
        interpreter.resize_tensor_input(0, x.shape)
        interpreter.allocate_tensors()
        run(interpreter, x)
        interpreter.resize_tensor_input(0, (7, 3))
        same(interpreter.get_tensor(index), 2 * x)


def test_every_tensor_can_be_read_without_a_copy_for_each(opened, tmp_path):
    model = Model()
    results = [model.input((1, 3), FLOAT)]
    folded = add(model, *[model.constant(ROW, FLOAT)] * 2)
    for _ in range(10):
        results.append(add(model, results[-1], folded))
    (path := tmp_path / "model.tflite").write_bytes(model.serialize())
    interpreter = opened(model_path=str(path))
    path.unlink()
    for x in ROW, -ROW:
        run(interpreter, x)
        same(interpreter.get_tensor(1), ROW)
        same(interpreter.get_tensor(folded.index), 2 * ROW)
        for count, tensor in enumerate(results):
            same(interpreter.get_tensor(tensor.index), x + 2 * count * ROW)
    assert opened.count <= 5


def test_signatures_go_on_in_the_copy(opened):
    first, second = sandwich_model(), sandwich_model()
    signatures = [signature(f"s{n}", n, model.inputs[0], *model.results()) for n, model in enumerate((first, second))]
    interpreter = opened(first.serialize(second, signatures=signatures))
    runners = [interpreter.get_signature_runner(key) for key in ("s0", "s1")]
    for x in X, np.tile(X, (2, 1)), X + 1:
        same(runners[0](x=x)["y"], 4 * x)
        same(runners[1](x=-x)["y"], -4 * x)
        same(interpreter.get_tensor(FLAT), 2 * x)
        same(interpreter.get_tensor(DOUBLED, 1), -2 * x)
    assert opened.count == 3


def test_a_view_that_is_held_over_a_signatures_run_stays_live(opened):
    model = sandwich_model()
    interpreter = opened(model.serialize(signatures=[signature("s", 0, model.inputs[0], *model.results())]))
    runner, output = interpreter.get_signature_runner(), interpreter.tensor(OUTPUT)()
    for x in X, X + 1:
        runner(x=x)
        same(interpreter.get_tensor(FLAT), 2 * x)
        same(output, 4 * x)


def sum_in_a_variable_tensor():
    model = Model()
    x, identity = model.input((1, 3), FLOAT), model.constant(np.eye(3), FLOAT)
    state = model.tensor((1, 3), FLOAT, variable=True)
    inputs = [x, identity, identity, model.constant([0] * 3, FLOAT), state]
    total = model.op("RNN", inputs, FLOAT, schema.RNNOptionsT())
    add(model, total, total)
    return model.serialize(), total.index


def sum_in_a_resource(is_shared=False):
    """A variable that another subgraph uses without a CALL_ONCE stays with the host."""
    main, start, other = Model(), Model(), Model()

    def handle(model):
        kind = Kind(np.dtype("uint32"))
        return model.op("VAR_HANDLE", [], kind, schema.VarHandleOptionsT("", "total"))

    start.node("ASSIGN_VARIABLE", [handle(start), start.constant(0 * ROW, FLOAT)], [])
    other.op("READ_VARIABLE", [handle(other)], FLOAT).shape = (1, 3)
    x = main.input((1, 3), FLOAT)
    main.node("CALL_ONCE", [], [], schema.CallOnceOptionsT(1))
    before = main.op("READ_VARIABLE", [variable := handle(main)], FLOAT)
    before.shape = (1, 3)
    main.node("ASSIGN_VARIABLE", [variable, total := add(main, before, x)], [])
    add(main, total, total)
    return retyped(main.serialize(start, *[other] * is_shared), schema.TensorType.RESOURCE), total.index


STATEFUL = [sum_in_a_variable_tensor, sum_in_a_resource, lambda: sum_in_a_resource(is_shared=True)]


@pytest.mark.parametrize("make", STATEFUL)
@pytest.mark.parametrize("unread_runs", [0, 40])
def test_state_is_neither_lost_nor_advanced_twice(opened, make, unread_runs):
    content, total = make()
    interpreter = opened(content)
    output = interpreter.get_output_details()[0]["index"]
    for count in range(1, unread_runs + 4):
        run(interpreter, count * ROW)
        expected = count * (count + 1) // 2 * ROW
        if count > unread_runs:
            same(interpreter.get_tensor(total), expected)
        same(interpreter.get_tensor(output), 2 * expected)
    assert opened.count == 2


def test_a_reset_counts_only_for_later_runs(opened):
    content, total = sum_in_a_variable_tensor()
    interpreter = opened(content)
    for _ in range(2):
        run(interpreter, ROW)
        run(interpreter, ROW)
        interpreter.reset_all_variables()
    same(interpreter.get_tensor(total), 2 * ROW)
    run(interpreter, ROW)
    same(interpreter.get_tensor(total), ROW)


def test_random_numbers_go_on_in_their_sequence_until_too_many_inputs_would_have_to_be_kept(opened):
    model = Model()
    large = model.input((1 << 20,), FLOAT)
    drawn = model.op("RANDOM_UNIFORM", [model.constant([3])], FLOAT, schema.RandomOptionsT(1, 2))
    doubled = add(model, drawn, drawn)
    model.outputs = [add(model, doubled, doubled), large]
    drawn.shape = (3,)
    interpreter, unread = opened(model.serialize()), opened(model.serialize())
    for count in range(20):
        interpreter.invoke()
        unread.invoke()
        if count > 2:
            same(4 * interpreter.get_tensor(drawn.index), unread.get_tensor(model.outputs[0].index))
    with pytest.raises(ValueError, match="read it once before the first run"):
        unread.get_tensor(drawn.index)


def test_a_model_may_take_strings(opened):
    model = sandwich_model()
    text = model.input((1,), Kind(np.dtype("uint32")))
    model.outputs = [*model.results(), text]
    interpreter = opened(retyped(model.serialize(), schema.TensorType.STRING))
    assert interpreter.get_tensor(DOUBLED).shape == X.shape
    interpreter.set_tensor(text.index, np.array([b"robin"]))
    run(interpreter, X)
    same(interpreter.get_tensor(FLAT), 2 * X)
    interpreter.invoke()
    same(interpreter.get_tensor(text.index), [b"robin"])
