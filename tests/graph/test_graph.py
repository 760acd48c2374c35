"""Cloning, printing and the errors of the graph API."""

import numpy as np
import pytest
from helpers import X, sandwich_graph

import delegate
from delegate import Graph, GraphError, Quantization, ops


def run(graph, **inputs):
    return {name: array.tolist() for name, array in delegate.load(graph, ["CpuRef"]).run(inputs).items()}


def test_a_cloned_node_takes_new_shapes_and_keeps_its_quantisation():
    source, target = Graph(), Graph()
    x = source.input("x", (2,), "int8", Quantization(0.5))
    source.apply(ops.Add(), x, x, quantization=Quantization(2.0, 1), name="sum")
    y, z = target.input("y", (3,), "int8", Quantization(1.0)), target.input("z", (1,), "float32")
    target.output("quantised", target.clone(source.nodes[0], y, y).output)
    target.output("real", target.clone(source.nodes[0], z, z, name="again").output)
    assert run(target, y=[1, 2, 3], z=[4]) == {"quantised": [2, 3, 4], "real": [8]}
    assert ([node.name for node in target.nodes], len(source.nodes)) == (["sum", "again"], 1)


def test_a_graph_is_inlined_any_number_of_times():
    graph = Graph()
    x = graph.input("x", (1, 2), "int32")
    for prefix in ("a/", "b/"):
        x = graph.inline(sandwich_graph(), {"x": x}, prefix)["y"]
    graph.output("y", x)
    assert run(graph, x=[[1, 2]]) == {"y": [16, 32]}
    assert graph.nodes[3].name == "b/first"


def test_a_failed_inlining_leaves_the_graph_as_it_was():
    part, graph = Graph(), Graph()
    part.output("y", part.apply(ops.Reshape((6,)), part.apply(ops.Neg(), part.input("x", (2, 3), "float32"))))
    with pytest.raises(GraphError, match="cannot reshape"):
        graph.inline(part, {"x": graph.input("x", (5,), "float32")})
    with pytest.raises(GraphError, match=r"inputs are \['x'\], but \[\] were given"):
        graph.inline(part, {})
    assert not graph.nodes


def test_a_subgraph_is_the_nodes_between_tensors():
    graph = sandwich_graph()
    first, flat, last = (node.output for node in graph.nodes)
    part = graph.subgraph({"a": first}, {"b": flat, "c": last})
    assert run(part, a=X) == {"b": [0, 1, 2, 3, 4, 5], "c": [0, 2, 4, 6, 8, 10]}
    with pytest.raises(GraphError, match=r"also needs 'x': float32\[2, 3\]"):
        graph.subgraph({"a": flat}, {"b": first})


def test_printing():
    graph = Graph()
    x = graph.input("x", (2, 4), "float32")
    y = graph.apply(ops.Add(ops.Activation.RELU), x, graph.constant([0.1], "float32"), name="x")
    y = graph.apply(ops.Mul(), y, graph.constant(np.ones((2, 4), "float32"), name="weights"), name="two\nlines")
    rows, count = graph.add_node(ops.NonZero(), y, name="found").outputs
    graph.output("rows", rows, count)
    assert str(graph).splitlines() == [
        "input x: float32[2, 4]",
        "x#1: float32[2, 4] = Add(x, [0.1], activation=Activation.RELU)",
        r"two\nlines: float32[2, 4] = Mul(x#1, <weights: float32[2, 4]>)",
        r"found: int64[8, 2], found:1: int32[] = NonZero(two\nlines)",
        "output rows = found[:found:1]",
    ]
    assert repr(graph) == "<Graph of 3 nodes from ['x'] to ['rows']>"


@pytest.mark.parametrize(
    ("op", "names", "message"),
    [
        (ops.Add(), "ab", r"Add of 'a': float32\[2, 3\], 'b': float32\[4\]: the shapes do not broadcast"),
        (ops.Mul(), "ai", r"Mul of 'a'.*'i': int32\[\]: the inputs must have the same element type"),
        (ops.Gather(), "ab", "Gather of .*'b' must hold integers"),
        (ops.Neg(), "ab", "Neg of 'a'.*'b'.*arguments"),
        (ops.Transpose((0, 2)), "a", "Transpose of 'a'.*axis 2 is out of range"),
        (ops.Neg(), "x", "Neg was given 'x'.*another graph"),
    ],
)
def test_a_mistake_is_raised_at_apply(op, names, message):
    graph = Graph()
    tensors = {"a": graph.input("a", (2, 3), "float32"), "b": graph.input("b", (4,), "float32")}
    tensors |= {"i": graph.input("i", (), "int32"), **sandwich_graph().inputs}
    with pytest.raises(GraphError, match=message):
        graph.apply(op, *map(tensors.get, names))
    assert not graph.nodes
