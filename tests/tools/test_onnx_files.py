"""Every command that takes a model takes a .onnx file."""

import sys

import numpy as np
import onnx
import pytest
from helpers import OnlyAdd
from onnx_text import model

from delegate import Graph, ops

TEXT = """
    <ir_version: 10, opset_import: ["": 21]>
    g (float[n, 3] x) => (float[n, 3] y, int64[n, 1] best) {
        [twice] a = Add(x, x)
        [rectified] b = Relu(a)
        [total] y = Add(b, x)
        [choice] best = ArgMax<axis=1>(x)
    }
"""


class Careless(OnlyAdd):
    name = "Careless"

    def compile(self, graph):
        nodes = [type(node)(ops.Mul(), node.inputs, node.outputs, node.name) for node in graph.nodes]
        return super().compile(Graph.of(graph.inputs, nodes, graph.outputs))


@pytest.fixture
def path(tmp_path, register, monkeypatch, request):
    if "peer" not in request.node.name:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    onnx.save(onnx.parser.parse_model(TEXT), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_run_takes_open_extents_from_the_input(command, path):
    np.save("x.npy", [[-1, 2, 0], [3, -4, 1]])
    result = command("run", path, "-i", "x.npy", "-o", "y.npz", "--json", "-b", "OnlyAdd")
    assert result.json()["placement"] == {"OnlyAdd": 2, "CpuRef": 7}
    with np.load("y.npz") as outputs:
        assert (outputs["y"].tolist(), outputs["best"].tolist()) == ([[-1, 6, 0], [9, -4, 3]], [[1], [0]])


def test_explain(command, path):
    result = command("explain", path, "--shape", "5,3", "--json", "-b", "OnlyAdd", "--graph", "drawing.dot").json()
    assert [(each["backend"], each["nodes"]) for each in result["partitions"]][:2] == [
        ("OnlyAdd", [0]),
        ("CpuRef", [1, *range(3, 9)]),
    ]
    assert result["partitions"][0]["bytes_in"] == 5 * 3 * 4
    assert result["declined"][0]["reasons"] == {"OnlyAdd": "it only adds"}
    assert "rectified" in (path.parent / "drawing.dot").read_text()


def test_verify_names_the_first_wrong_node(command, path, register):
    assert command("verify", path, "-b", "OnlyAdd").out.startswith("OnlyAdd matches CpuRef")
    register(Careless)
    result = command("verify", path, "-b", "Careless")
    assert result.status == 1
    assert "First to diverge: node 0, Add 'twice'" in result.out


def test_profile_and_bench(command, path):
    steps = command("profile", path, "-b", "CpuRef", "--runs", 1, "--json").json()["steps"]
    assert [step["nodes"] for step in steps[:3]] == [["twice"], ["rectified"], ["total"]]
    (measured,) = command("bench", path, "-b", "CpuRef", "--seconds", 0, "--json").json()["measurements"]
    assert (measured["name"], measured["speedup"]) == ("CpuRef", None)
    assert measured["load_seconds"] > 0


def test_a_refusal_names_the_file_and_the_node(command, path):
    onnx.save(onnx.parser.parse_model(TEXT.replace("Relu", "Det")), path)
    result = command("run", path, "-b", "CpuRef")
    assert result.status == 2
    assert "model.onnx: these ops are not supported: Det (1); the first is node 1, Det 'rectified'" in result.err


def test_inputs_share_a_named_dimension(command, path):
    onnx.save(onnx.parser.parse_model(TEXT.replace("3] x)", "3] x, float[n, 1] z)").replace("(b, x)", "(b, z)")), path)
    result = command("run", path, "--shape", "4,3", "--json", "-b", "CpuRef").json()
    assert result["inputs"]["z"].startswith("random float32[4, 1]")


def test_onnx_runtime_is_the_peer(command, path):
    pytest.importorskip("onnxruntime")
    assert command("verify", path, "-b", "OnlyAdd").out.startswith("OnlyAdd matches ONNX Runtime")
    result = command("bench", path, "-b", "OnlyAdd", "--seconds", 0, "--json").json()
    assert [(each["name"], each["speedup"] > 0) for each in result["measurements"]] == [
        ("ONNX Runtime", 1),
        ("OnlyAdd", 1),
    ]
    assert "ONNX Runtime" in result["verdicts"][0]


def test_each_stage_is_a_subgraph(command, path, register):
    body = "a = Neg(x)  places = NonZero(a)  [twice] y = Add(places, places)"
    onnx.save(model("float[n] x", body), path)
    result = command("explain", path, "--shape", "5", "--json", "-b", "OnlyAdd").json()
    assert [(each["subgraph"], each["backend"]) for each in result["partitions"]] == [
        (0, "CpuRef"),
        (1, "CpuRef"),
        (1, "OnlyAdd"),
    ]
    register(Careless)
    assert "Add 'twice'" in command("verify", path, "--shape", "5", "-b", "Careless").out
    assert ["twice"] in [
        x["nodes"] for x in command("profile", path, "-b", "CpuRef", "--runs", 1, "--json").json()["steps"]
    ]
