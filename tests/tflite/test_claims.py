"""Which nodes the delegate takes, and what it says about them."""

import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT, OnlyAdd, X, feed, sandwich_model

from delegate import Delegate, NodeReport
from delegate.testing import Model, open_interpreter
from delegate.testing.runner import invoke

pytestmark = pytest.mark.usefixtures("register")


def run_sandwich(ours, host, **details):
    interpreter = open_interpreter(sandwich_model().serialize(), ours, host, **details)
    interpreter.allocate_tensors()
    assert invoke(interpreter, [X])[0].tolist() == [0, 4, 8, 12, 16, 20]
    return interpreter


@pytest.mark.parametrize("resolver", ["BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO"])
def test_declined_nodes_stay_with_the_interpreter(host, resolver):
    ours = Delegate(["OnlyAdd"])
    run_sandwich(ours, host, resolver=resolver)
    assert ours.report() == [
        NodeReport(0, 0, "ADD", "t1", "OnlyAdd"),
        NodeReport(0, 1, "RESHAPE", "t3", None, {"OnlyAdd": "it only adds"}),
        NodeReport(0, 2, "ADD", "t4", "OnlyAdd"),
    ]
    assert str(ours.report()[1]) == "node 1 of subgraph 0, RESHAPE 't3': TFLite (OnlyAdd: it only adds)"


def test_each_node_goes_to_the_first_backend_that_supports_it(backend, host):
    ours = Delegate(["OnlyAdd", backend])
    run_sandwich(ours, host)
    assert [node.backend for node in ours.report()] == ["OnlyAdd", backend, "OnlyAdd"]
    assert ours.report()[1].reasons == {"OnlyAdd": "it only adds"}

    ours = Delegate([backend, "OnlyAdd"])
    run_sandwich(ours, host)
    assert [(node.backend, node.reasons) for node in ours.report()] == [(backend, {})] * 3


def test_with_fallback_off_a_declined_node_is_an_error(host):
    ours = Delegate(["OnlyAdd"], disable_tflite_runtime_fallback=True)
    with pytest.raises(RuntimeError, match=r"fallback is disabled.*node 1.*RESHAPE.*it only adds"):
        open_interpreter(sandwich_model().serialize(), ours, host)


def test_an_unknown_custom_op_is_declined_by_every_backend(host):
    model = Model()
    model.op("Mystery", [model.input((2,), FLOAT)], FLOAT)
    ours = Delegate(["OnlyAdd", "CpuRef"])
    open_interpreter(model.serialize(), ours, host)
    assert ours.report()[0].reasons == dict.fromkeys(["OnlyAdd", "CpuRef"], "Mystery is not supported")


def test_tensors_behind_a_custom_op_are_not_taken_for_scalars(host):
    """The converter stores no shape for them."""
    model = Model()
    x = model.op("Mystery", [model.input((1, 8, 8, 3), FLOAT)], FLOAT)
    weights = [model.random_constant((5, 3, 3, 3), FLOAT), model.random_constant((5,), FLOAT)]
    y = model.op("CONV_2D", [x, *weights], FLOAT, schema.Conv2DOptionsT(schema.Padding.VALID, 1, 1))
    y = model.op("TRANSPOSE", [y, model.constant([0, 3, 1, 2])], FLOAT)
    y = model.op("MEAN", [y, model.constant([2, 3])], FLOAT, schema.ReducerOptionsT())
    y = model.op(
        "FULLY_CONNECTED", [y, model.random_constant((7, 5), FLOAT), None], FLOAT, schema.FullyConnectedOptionsT()
    )
    model.op("SOFTMAX", [y], FLOAT, schema.SoftmaxOptionsT(1.0))
    model.op("TANH", [model.op("Mystery", [x], FLOAT)], FLOAT)
    open_interpreter(model.serialize(), ours := Delegate("CpuRef"), host)
    assert [node.op for node in ours.report() if not node.backend] == ["Mystery", "Mystery"]


def test_the_report_outlives_the_interpreter_and_follows_the_newest(host):
    ours = Delegate(["CpuRef"])
    assert ours.report() == []
    run_sandwich(ours, host)
    assert len(ours.report()) == 3
    model = Model()
    model.op("RESHAPE", [model.input((2, 3), FLOAT), model.constant([6])], FLOAT)
    open_interpreter(model.serialize(), ours, host)
    assert [node.op for node in ours.report()] == ["RESHAPE"]


@pytest.mark.parametrize(("options", "expected"), [({}, 3), ({"number_of_threads": 2}, 2)])
def test_threads_default_to_the_interpreters(register, host, options, expected):
    seen = set()

    class Counting(OnlyAdd):
        name = "Counting"

        def compile(self, graph):
            seen.add(self.options.number_of_threads)
            return super().compile(graph)

    register(Counting)
    run_sandwich(Delegate(["Counting"], **options), host, threads=3)
    assert seen == {expected}


def test_a_resized_input_is_followed(backend, host):
    interpreter = run_sandwich(Delegate([backend]), host)
    for x in (X.repeat(3, axis=0), X):
        assert feed(interpreter, [x])[0].tolist() == (4 * x).ravel().tolist()
