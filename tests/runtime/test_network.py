import re

import numpy as np
import pytest
from helpers import X, sandwich_graph

import delegate
from delegate import ExecutionError, Graph, GraphError, ops


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "inputs are ['x'], but [] were given"),
        ({"x": X, "z": X}, "but ['x', 'z'] were given"),
        ({"x": X.T}, "'x': float32[2, 3] was given float32[3, 2]"),
        ({"x": X.astype(np.float64)}, "was given float64[2, 3]"),
        ({"x": [[1, 2, 3], [4]]}, "do not make an array"),
        ({"x": "text"}, "'x': float32[2, 3] was given"),
        ([X], "by name"),
    ],
)
def test_wrong_inputs_are_named(inputs, message):
    with pytest.raises(ExecutionError, match=re.escape(message)):
        delegate.load(sandwich_graph(), "CpuRef").run(inputs)


def test_python_numbers_are_converted_unless_an_integer_would_be_lost():
    graph = Graph()
    graph.output("y", graph.input("x", (2,), "int8"))
    network = delegate.load(graph, "CpuRef")
    assert network.run({"x": [1, -2]})["y"].tolist() == [1, -2]
    for values in ([1, 300], [1, 0.5]):
        with pytest.raises(ExecutionError):
            network.run({"x": values})


def test_any_layout_is_taken_and_results_are_new_arrays(backend):
    network = delegate.load(sandwich_graph(), [backend])
    frozen = X.copy()
    frozen.flags.writeable = False
    first, second = (network.run({"x": x})["y"] for x in (frozen, np.asfortranarray(X)[::-1]))
    assert first.tolist() == [0, 4, 8, 12, 16, 20]
    assert second.tolist() == [12, 16, 20, 0, 4, 8]


def test_an_output_may_be_an_input_a_constant_or_another_output(backend):
    graph = Graph()
    x = graph.input("x", (2, 3), "float32")
    doubled = graph.apply(ops.Add(), x, x)
    for name, tensor in {"input": x, "constant": graph.constant(X + 1), "once": doubled, "twice": doubled}.items():
        graph.output(name, tensor)
    results = delegate.load(graph, [backend]).run({"x": X})
    np.testing.assert_equal(results, {"input": X, "constant": X + 1, "once": 2 * X, "twice": 2 * X})


def test_constant_and_unused_nodes_reach_no_backend():
    graph = Graph()
    x = graph.input("x", (2, 3), "float32")
    graph.apply(ops.Add(), x, x, name="unused")
    folded = graph.apply(ops.Add(), graph.constant(X), graph.constant(X), name="folded")
    graph.output("y", graph.apply(ops.Add(), x, folded, name="kept"))
    network = delegate.load(graph, "CpuRef")
    assert [node.name for stage in network.stages for node in stage.nodes] == ["kept"]
    np.testing.assert_array_equal(network.run({"x": X})["y"], 3 * X)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda graph, x: graph.input("x", (1,), "float32"), "already has an input 'x'"),
        (lambda graph, x: graph.input("z", (-1,), "float32"), "negative extent"),
        (lambda graph, x: graph.input("z", (1,), "float33"), "not a shape and an element type"),
        (lambda graph, x: graph.apply(ops.Add, x), "not an op"),
        (lambda graph, x: graph.apply(ops.Add(), x, X), r"wrap values in graph.constant\(\)"),
        (lambda graph, x: graph.apply(ops.Add(), x, graph.constant(X.T)), "do not broadcast"),
        (lambda graph, x: Graph().apply(ops.Add(), x), "belongs to another graph"),
    ],
)
def test_mistakes_in_a_graph_are_named(mistake, message):
    graph = Graph()
    with pytest.raises(GraphError, match=message):
        mistake(graph, graph.input("x", (2, 3), "float32"))
