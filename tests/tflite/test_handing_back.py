"""Where no backend can compile a claimed partition for some inputs, the interpreter's own kernels run."""

import ctypes
import importlib
import logging

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import BOOL, FLOAT, INT, X, add, edited, feed, floats, ints, sandwich_model
from tflite.dynamic_models import PUSHES, concatenate, loop, streaming
from tflite.open_models import WIDTH, open_input, rows

from delegate import BackendWarning, Delegate, ExecutionError, Quantization, UnsupportedError, tools
from delegate.testing import Kind, Model, all_cases, open_interpreter
from delegate.testing.runner import REFERENCE_HOST, invoke, reference_outputs
from delegate_backends.cpuref import CpuRef

pytestmark = pytest.mark.only_on("CpuRef")
PLAIN = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"


class Picky(CpuRef):
    """It claims what CpuRef does, and then refuses to compile while `error` is set."""

    name, error = "Picky", None

    def compile(self, graph):
        if Picky.error:
            raise Picky.error
        return super().compile(graph)


@pytest.fixture(autouse=True)
def refuse(register, monkeypatch):
    register(Picky)
    monkeypatch.setattr(Picky, "error", UnsupportedError("not this shape"))
    return lambda is_refusing: setattr(Picky, "error", UnsupportedError("not this shape") if is_refusing else None)


def as_lists(arrays):
    return [array.tolist() for array in arrays]


@pytest.mark.parametrize("share", range(4))
def test_every_kind_of_op_gives_what_the_hosts_kernels_give(host, share):
    handed_back, cases = 0, all_cases()
    if host != REFERENCE_HOST:  # by itself, it crashes on many of the others, which are newer than it
        cases = [case for case in cases if "float32" in case.name and "broadcast" not in case.name]
    for case in cases[share::4]:
        model = case.model()
        runs = [model.random_inputs() for _ in range(2)]
        reference_outputs(model, runs)
        try:
            plain = open_interpreter(model.serialize(), host=host, resolver=PLAIN)
            plain.allocate_tensors()
            expected = [invoke(plain, inputs) for inputs in runs]
        except (RuntimeError, ValueError):  # it has only a reference kernel for this, or none
            continue
        interpreter = open_interpreter(model.serialize(), ours := Delegate("Picky"), host, resolver=PLAIN)
        interpreter.allocate_tensors()
        actual = [invoke(interpreter, inputs) for inputs in runs]
        is_defined = not model.expected  # a case states its own results where the host's may be left-over memory
        if is_defined and all("handed back" in node.reasons.get("Picky", "") for node in ours.report()):
            handed_back += 1
            for got, wanted in zip(sum(actual, []), sum(expected, []), strict=True):  # noqa: RUF017
                np.testing.assert_array_equal(got, wanted, case.name, strict=True)
    assert handed_back > len(cases) // 8


def test_kernels_keep_their_temporaries_and_reshapes_grow_from_shape_to_shape(host):
    """This convolution sums its weights' rows once, and RESHAPE learns its shape only in the run."""
    model = Model()
    x, shape = model.input((1, 4, 4, 8), FLOAT, signature=(1, -1, -1, 8)), model.input((2,), INT)
    weights = model.random_constant((16, 3, 3, 8), Kind.quantized("int8", Quantization([0.01] * 16, [0] * 16)))
    options = schema.Conv2DOptionsT(strideW=1, strideH=1)
    y = model.op("CONV_2D", [x, weights, model.random_constant((16,), FLOAT)], FLOAT, options, version=5)
    flat = model.op("RESHAPE", [y, shape], FLOAT)
    add(model, flat, flat)
    reference_outputs(model, [[floats(1, 4, 4, 8), ints([-1, 16])]])  # which fills in the shapes
    content = model.serialize()
    interpreter = open_interpreter(content, ours := Delegate("Picky"), host, resolver=PLAIN)
    for size in 4, 9, 40, 5:
        inputs = [floats(1, size, size, 8), ints([-1, 16])]
        expected = feed(open_interpreter(content, host=host, resolver=PLAIN), inputs)
        assert as_lists(feed(interpreter, inputs)) == as_lists(expected)
        assert all("handed back" in node.reasons["Picky"] for node in ours.report())


def with_shared_weights():
    """Two partitions read one constant, which a node of the first makes."""
    model = Model()
    x = model.input((1, 3), FLOAT, signature=(-1, 3))
    weights = model.op("DEQUANTIZE", [model.constant([1, 2, 3], "float16")], FLOAT)
    add(model, add(model, model.op("NEG", [add(model, x, weights)], FLOAT), weights), x)
    for node in model.nodes:
        node.outputs[0].shape = (3,) if node.op == "DEQUANTIZE" else (1, 3)
    return model.serialize()


def test_shapes_may_go_back_and_forth_between_us_and_the_host(host, refuse):
    interpreter = open_interpreter(with_shared_weights(), ours := Delegate("Picky", exclude_ops="NEG"), host)
    for count in 2, 3, 4, 3, 2, 5, 0, 7, 4:
        refuse(count % 2)
        x = np.arange(3 * count, dtype=np.float32).reshape(count, 3)
        np.testing.assert_array_equal(feed(interpreter, [x])[0], np.zeros((count, 3), np.float32), strict=True)
        assert ours.report()[-1].backend == (None if count % 2 else "Picky")
    with pytest.raises(ValueError, match="null"):  # it would be left over from seven rows
        interpreter.get_tensor(5)


def test_output_shapes_are_known_before_the_run_and_the_log_says_why(host, caplog):
    interpreter = open_interpreter(with_shared_weights(), ours := Delegate("Picky"), host)
    interpreter.resize_tensor_input(0, (5, 3))
    with caplog.at_level(logging.INFO, "delegate"):
        interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [5, 3]
    for text in caplog.text, str(ours.report()[1]):
        assert "handed back for inputs of the shapes [5, 3]: not this shape" in text


def test_without_the_fallback_it_is_an_error_that_names_the_cause(host):
    interpreter = open_interpreter(with_shared_weights(), Delegate("Picky", disable_tflite_runtime_fallback=True), host)
    with pytest.raises(RuntimeError, match="not this shape"):
        interpreter.allocate_tensors()


def test_a_backends_fault_is_a_warning_and_fails_verify(host, tmp_path):
    Picky.error = ZeroDivisionError("by zero")
    interpreter = open_interpreter(content := sandwich_model().serialize(), Delegate("Picky"), host)
    with pytest.warns(BackendWarning, match="handed back.*ZeroDivisionError: by zero.*Picky"):
        assert feed(interpreter, [X])[0].tolist() == [0, 4, 8, 12, 16, 20]
    (tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(ExecutionError, match="ZeroDivisionError"):
        tools.verify(tmp_path / "model.tflite", "Picky")


def test_inputs_that_the_host_refuses_too_are_an_error_with_our_reason(host):
    interpreter = open_interpreter(with_shared_weights(), Delegate("CpuRef"), host)
    with pytest.raises(RuntimeError, match=r"multidelegate: node 1 \(ADD\).*\[2, 4\].*failed too"):
        feed(interpreter, [floats(2, 4)])
    assert feed(interpreter, [X])[0].shape == (2, 3)


def test_a_loop_whose_values_grow(host):
    content = loop(lambda body, _i, _next, x: concatenate(body, [x, add(body, x, x)]), (1, 3), (-1, 3))
    interpreter, reference = open_interpreter(content, Delegate("Picky"), host), open_interpreter(content)
    for count in 2, 0, 4:
        assert as_lists(feed(interpreter, [ints(count), X])) == as_lists(feed(reference, [ints(count), X]))


def test_variables_take_their_values_along_and_may_then_change_shape(host, refuse):
    """Both start from one constant, which the converter stores once."""

    def share_first_value(model):
        first, second = (node for node in model.subgraphs[1].operators if len(node.inputs) == 2)
        second.inputs = [second.inputs[0], first.inputs[1]]
        main = model.subgraphs[0]
        for index in main.operators[3].outputs[0], main.outputs[1]:  # the count now has that shape too
            main.tensors[index].shape = [3]

    content = edited(streaming(), share_first_value)
    interpreter, reference = open_interpreter(content, ours := Delegate("Picky"), host), open_interpreter(content)
    refuse(False)
    for inputs in PUSHES:
        assert as_lists(feed(interpreter, inputs)) == as_lists(feed(reference, inputs))
    assert {node.backend for node in ours.report()} == {"Picky"}
    refuse(True)
    for inputs in [np.array([True]), X], *PUSHES:
        assert as_lists(feed(interpreter, inputs)) == as_lists(feed(reference, inputs))
        refuse(False)
    assert {node.backend for node in ours.report()} == {"Picky"}  # the variable has its old shape again


def test_a_branch_that_is_not_taken_may_be_invalid(host, refuse):
    main, then, otherwise = Model(), Model(), Model()
    add(then, then.input((1, 3), FLOAT), then.constant(np.ones((1, 3)), FLOAT))
    add(otherwise, otherwise.input((1, 3), FLOAT), otherwise.constant(np.ones((1, 1)), FLOAT))
    y = main.op("IF", [main.input((), BOOL), main.input((1, 3), FLOAT)], FLOAT, schema.IfOptionsT(1, 2))
    add(main, y, y)
    refuse(False)
    content, inputs = main.serialize(then, otherwise), [np.array(False), np.ones((2, 1), np.float32)]
    assert feed(open_interpreter(content, Delegate("Picky"), host), inputs)[0].tolist() == [[4], [4]]


def all_or_two_rows():
    """The branches' results have one shape for two rows, and for no other number."""
    main, then, otherwise = Model(), Model(), Model()
    rows(then, "NEG", [rows(then, "ABS", [open_input(then)])])
    rows(otherwise, "GATHER", [open_input(otherwise), otherwise.constant([0, 1])], schema.GatherOptionsT())
    y = rows(main, "IF", [main.input((), BOOL), rows(main, "NEG", [open_input(main)])], schema.IfOptionsT(1, 2))
    rows(main, "NEG", [y])
    return main.serialize(then, otherwise)


def test_an_if_that_is_handed_back_when_its_branches_agree_in_shape_and_when_they_differ(host, refuse):
    """The host's IF lends its branches memory while they agree. Alone, it would stop that at the first shape."""
    interpreter = open_interpreter(all_or_two_rows(), Delegate("Picky"), host)
    for count, is_refusing in (5, False), (2, True), (1 << 18, True), (2, False), (7, True):
        refuse(is_refusing)
        x = floats(count, WIDTH)
        for choice, expected in (True, abs(x)), (False, x[:2]):
            np.testing.assert_array_equal(feed(interpreter, [np.array(choice), x])[0], expected, strict=True)


@pytest.mark.parametrize("excluded", ["IF", "IF,NEG"])
def test_an_if_that_stays_with_the_host_takes_its_memory_back(host, refuse, excluded):
    """The stock interpreter crashes on this order."""
    refuse(False)
    interpreter = open_interpreter(all_or_two_rows(), Delegate("Picky", exclude_ops=excluded), host)
    for x in floats(2, WIDTH), floats(1 << 18, WIDTH):
        np.testing.assert_array_equal(feed(interpreter, [np.array(True), x])[0], abs(x), strict=True)


class WantsStaticShapes:
    """A delegate with no flags, which takes nothing."""

    def __init__(self):
        self.prepare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: 0)
        self.struct = (ctypes.c_void_p * 16)(None, ctypes.cast(self.prepare, ctypes.c_void_p))

    def _get_native_delegate_pointer(self):
        return ctypes.addressof(self.struct)


@pytest.mark.parametrize("excluded", ["TANH", "TANH,RESHAPE"])
@pytest.mark.parametrize("is_refusing", [False, True])
def test_behind_a_delegate_that_wants_static_shapes(host, refuse, excluded, is_refusing):
    model = Model()
    x = model.input((2, 3), FLOAT)
    shape = model.op("SHAPE", [x], INT, schema.ShapeOptionsT(outType=schema.TensorType.INT32))
    flat = model.op("RESHAPE", [add(model, x, x), model.constant([6])], FLOAT)
    model.op("RESHAPE", [model.op("TANH", [flat], FLOAT), shape], FLOAT)
    reference_outputs(model, [[X]])  # which fills in the shapes
    refuse(is_refusing)
    delegates = [WantsStaticShapes(), ours := Delegate("Picky", exclude_ops=excluded)]
    interpreter = importlib.import_module(f"{host}.interpreter").Interpreter(None, model.serialize(), delegates)
    interpreter.allocate_tensors()
    np.testing.assert_allclose(invoke(interpreter, [X])[0], np.tanh(2 * X), rtol=1e-6)
    assert ours.report()[1].backend == (None if is_refusing else "Picky")
