"""Whatever kind of model it came from, a network has one interface, and runs its graph as that stands."""

import inspect

import numpy as np
import pytest
from onnx_text import model

import delegate
import delegate.onnx
from delegate import ExecutionError, Graph, Network, ops

BRANCH = "If(c) <then_branch = t () => (a) { a = Add(x, v) }, else_branch = e () => (a) { a = Neg(x) }>"
X = {"c": True, "x": [1, 2]}
FED = {**X, "w": [-5, -6]}


def branching(extent=2, inputs=", float[2] w"):
    """y = x - w, or -x."""
    proto = model(f"bool c, float[{extent}] x{inputs}", f"v = Neg(w)  y = {BRANCH}", w=np.float32([-1, -1]))
    return delegate.onnx.load(proto)


def lists(outputs):
    return {name: array.tolist() for name, array in outputs.items()}


KINDS = {
    "fixed": ({"inputs": ""}, X, [2, 3]),
    "open": ({"inputs": "", "extent": "n"}, X, [2, 3]),
    "with a default": ({}, X, [2, 3]),
    "with a fed initialiser": ({}, FED, [6, 8]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_network_has_every_member(backend, kind):
    arguments, inputs, expected = KINDS[kind]
    plain = delegate.load(Graph(), "CpuRef")
    with delegate.load(branching(**arguments), [backend]) as network:
        assert isinstance(network, Network)
        assert {name for name, _ in inspect.getmembers(network)} >= {x for x in dir(plain) if x[0] != "_"}
        assert lists(network.run(inputs)) == {"y": expected}
        assert {stage.backend for stage in network.stages} == {backend}
        assert {node for stage in network.stages for node in stage.nodes} <= network.placements.keys()
        assert [stage for stage, _ in network.profile(inputs)] == network.stages
        assert {name: x.shape for name, x in network.inputs.items()} == {"c": (), "x": (2,)}
        results = [np.empty(x.shape, x.dtype) for x in network.results]
        network.execute([np.array(False), np.float32([1, 2])], results)
        assert results[0].tolist() == [-1, -2]
    for given in inputs, X:
        with pytest.raises(ExecutionError, match="was closed"):
            network.run(given)


def test_a_network_that_never_ran_can_be_closed():
    network = delegate.load(branching("n"), "CpuRef")
    network.close()
    with pytest.raises(ExecutionError, match="was closed"):
        network.run(X)


def add_an_output(graph):
    graph.output("z", graph.apply(ops.Mul(), graph.outputs["y"], graph.constant(10, "float32")))
    return {}, lambda y: {"y": y, "z": [10 * each for each in y]}


def replace_the_output(graph):
    graph.outputs["y"] = graph.apply(ops.Neg(), graph.outputs["y"])
    return {}, lambda y: {"y": [-each for each in y]}


def rename_the_output(graph):
    graph.output("z", graph.outputs.pop("y"))
    return {}, lambda y: {"z": y}


def drop_the_model(graph):
    graph.outputs = {"y": graph.inputs["x"]}
    return {}, lambda y: {"y": X["x"]}


def add_an_input_and_a_length(graph):
    graph.output("z", graph.outputs["y"], length=graph.input("n", (), "int32"))
    return {"n": 1}, lambda y: {"y": y, "z": y[:1]}


def inline_another_model(graph):
    other = delegate.onnx.load(model("float[2] a, float[2] b", "y = Sub(a, b)"))
    graph.output("z", graph.inline(other, {"a": graph.outputs["y"], "b": graph.inputs["x"]})["y"])
    return {}, lambda y: {"y": y, "z": [y[0] - 1, y[1] - 2]}


@pytest.mark.parametrize(
    "edit",
    [
        add_an_output,
        replace_the_output,
        rename_the_output,
        drop_the_model,
        add_an_input_and_a_length,
        inline_another_model,
    ],
)
def test_an_edited_graph_runs_as_it_stands(backend, edit):
    graph = branching()
    more, expected = edit(graph)
    network = delegate.load(graph, [backend])
    graph.outputs.clear()  # too late to matter
    for inputs, y in (X, [2, 3]), (FED, [6, 8]), ({**X, "c": False}, [-1, -2]):
        assert lists(network.run(inputs | more)) == expected(y)


def test_a_fed_initialiser_reaches_the_tensors_within_an_onnx_node():
    def convolution(inputs, weights):
        proto = model(f"float[1, 2, 3, 3] x{inputs}", "y = Conv(x, w)", w=weights)
        graph = delegate.onnx.load(proto)
        (inner,) = (node.output for node in graph.nodes if isinstance(node.op, ops.Conv2D))
        graph.output("channels last", inner)
        return delegate.load(graph, "CpuRef")

    x, w = np.arange(18, dtype="f").reshape(1, 2, 3, 3), np.arange(16, dtype="f").reshape(2, 2, 2, 2)
    fed = convolution(", float[2, 2, 2, 2] w", w * 0).run({"x": x, "w": w})
    assert lists(fed) == lists(convolution("", w).run({"x": x}))


def test_a_renamed_input():
    proto = model("float[2] x, float[2] w", "v = Neg(w)  y = Add(x, v)", w=np.float32([1, 1]))
    graph = delegate.onnx.load(proto)
    graph.inputs["image"] = graph.inputs.pop("x")
    assert lists(delegate.load(graph, "CpuRef").run({"image": [1, 2], "w": [5, 5]})) == {"y": [-4, -3]}
