"""Resource variables stay on the device from one run to the next."""

import logging

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT, INT, add, feed, floats
from tflite.dynamic_models import HANDLE, compare, retyped

from delegate import Delegate, Graph, load, ops
from delegate.testing import Model, assert_matches, open_interpreter

pytestmark = pytest.mark.only_on("GpuAcc")


def running_totals():
    """Three variables, of which one lies between the two inputs on the device. It returns some of their elements."""
    main, start = Model(), Model()
    main.node("CALL_ONCE", [], [], schema.CallOnceOptionsT(1))
    x, indices, totals = main.input((60,), FLOAT), main.input((2,), INT), []
    for name, size in ("a", 40), ("b", 3), ("c", 3):
        first, variable = (m.op("VAR_HANDLE", [], HANDLE, schema.VarHandleOptionsT("", name)) for m in (start, main))
        start.node("ASSIGN_VARIABLE", [first, start.random_constant((size,), FLOAT)], [])
        before = main.op("READ_VARIABLE", [variable], FLOAT)
        before.shape = (size,)
        totals.append(add(main, before, main.op("SLICE", [x, main.constant([1]), main.constant([size])], FLOAT)))
        main.node("ASSIGN_VARIABLE", [variable, totals[-1]], [])
    main.outputs = [main.op("GATHER", [total, indices], FLOAT, schema.GatherOptionsT()) for total in totals]
    start.outputs = []
    return retyped(main.serialize(start))


def run(*indices):
    return [floats(60), np.array(indices, np.int32)]


def test_they_are_not_moved_and_outlast_new_shapes(host, caplog):
    runs = [run(0, 2), run(1, 1), run(2, 0, 1), run(1, 0, 2), run(0, 1)]
    with caplog.at_level(logging.INFO, "delegate"):
        assert compare(running_totals(), Delegate(["GpuAcc"]), host, runs) == {}
    assert "with 248 bytes to the device and 24 back" in caplog.text


def test_a_run_that_fails_leaves_them_as_they_were(host):
    content, (first, last) = running_totals(), (run(0, 2), run(1, 2))
    ours, reference = open_interpreter(content, Delegate(["GpuAcc"]), host), open_interpreter(content)
    for interpreter in ours, reference:
        feed(interpreter, first)
    for detail, value in zip(ours.get_input_details(), run(0, 7), strict=True):
        ours.set_tensor(detail["index"], value)
    with pytest.raises(RuntimeError, match="range"):
        ours.invoke()
    for actual, expected in zip(feed(ours, last), feed(reference, last), strict=True):
        assert_matches(actual, expected)


def test_a_run_right_after_a_profile_is_right():
    """The profile's kernels are on another queue, and must have ended."""
    graph, x = Graph(), np.arange(185, dtype=np.float32).reshape(5, 37) % 7
    y = graph.apply(ops.FullyConnected(), graph.input("x", x.shape, "float32"), graph.constant(np.float32(x[:4] % 3)))
    graph.output("y", graph.apply(ops.Softmax(), y))
    network = load(graph, ["GpuAcc"])
    expected = network.run({"x": x})["y"]
    for _ in range(10):
        network.profile({"x": x})
        np.testing.assert_array_equal(network.run({"x": x})["y"], expected)
