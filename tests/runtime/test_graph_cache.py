"""A graph given to `load` starts from the cache, under a key that holds all of it."""

import logging
from dataclasses import dataclass

import pytest

import delegate
from delegate import Graph, Quantization, ops
from delegate.runtime.graph_key import graph_key


def graph_with(constant=1.0, op=None, name="sum", inner=None, output="y", scale=0.5, swapped=False):
    branch, graph = Graph(), Graph()
    branch.output("y", branch.apply(inner or ops.Neg(), branch.input("x", (2, 2), "float32")))
    c, x = graph.input("c", (), bool), graph.input("x", (2, 2), "float32")
    operands = [x, graph.constant(constant, "float32")][:: -1 if swapped else 1]
    moved = graph.apply(op or ops.Transpose((1, 0)), graph.apply(ops.Sub(), *operands, name=name))
    graph.output(output, graph.apply(ops.If(branch, branch), c, moved))
    graph.output("q", graph.input("q", (), "int8", Quantization(scale)))
    return graph


INPUTS = {"c": True, "x": [[1, 2], [3, 4]], "q": 1}
CHANGES = {
    "constant": 2.0,
    "op": ops.Transpose((0, 1)),
    "name": "other",
    "inner": ops.Abs(),
    "output": "z",
    "scale": 0.25,
    "swapped": True,
}


@pytest.mark.parametrize("part", CHANGES)
def test_the_key_holds_every_part(part):
    assert graph_key(graph_with()) == graph_key(graph_with()) != graph_key(graph_with(**{part: CHANGES[part]}))


def test_a_graph_with_an_op_of_another_package_has_no_key():
    @dataclass(frozen=True)
    class Neg(delegate.graph.Op):
        def infer(self, x):
            return x.type

    assert graph_key(graph_with(inner=Neg())) is None


def test_a_graph_is_restored_and_describes_itself_as_it_was_loaded(caplog, monkeypatch):
    monkeypatch.setattr("delegate.runtime.network.graph_key", graph_key)  # conftest.py turns this cache off
    expected = [node.name for node in delegate.load(graph_with()).stages[0].nodes]
    graph = graph_with()
    with caplog.at_level(logging.INFO, "delegate"), delegate.load(graph) as network:
        assert network.run(INPUTS)["y"].tolist() == [[0, -2], [-1, -3]]
    assert "restored" in caplog.text
    assert "compiled" not in caplog.text
    graph.nodes.clear()
    assert [node.name for node in network.stages[0].nodes] == expected
