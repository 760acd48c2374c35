"""Models that are damaged, too large or hostile."""

import ast
import contextlib
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pytest
from helpers import FLOAT, X, add

import delegate
from delegate import Graph, GraphError, ops
from delegate.graph.graph import MAX_NODES
from delegate.testing import Kind, Model, all_cases, open_interpreter
from delegate.testing.runner import invoke, reference_outputs
from delegate.tflite.host.subgraph import Subgraph

HERE = Path(__file__).parent
# By backend: the first seed, and how many to try in a quick run and in a long one.
SEEDS = {"CpuRef": (0, 500, 13_700), "CpuAcc": (20_000, 120, 6000), "GpuAcc": (30_000, 8, 300)}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time are Linux's")


def script(name, *arguments):
    done = subprocess.run([sys.executable, HERE / name, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def reasons(model, host):
    ours = delegate.Delegate("CpuRef")
    open_interpreter(model.serialize(), ours, host)
    return [node.reasons.get("CpuRef") for node in ours.report()]


@on_linux
def test_mutated_models(backend, long):
    first, *counts = SEEDS.get(backend, SEEDS["GpuAcc"])
    output = script("fuzz.py", backend, first, counts[long])
    print(output)
    assert "FAULT" not in output
    assert ast.literal_eval(output.splitlines()[-1])["answered as TFLite"]


@on_linux
def test_oversized_models_are_settled_under_a_cap_on_memory_and_time(backend):
    script("oversized.py", backend)


def test_a_graph_has_limits():
    graph = Graph()
    with pytest.raises(GraphError, match="limit of 16 axes"):
        graph.input("deep", [1] * 17, "float32")
    with pytest.raises(GraphError, match=r"2\^31 - 1 elements"):
        graph.input("large", [2**16, 2**15], "float32")
    x = graph.input("x", [1], "float32")
    graph.nodes = [graph.add_node(ops.Neg(), x)] * MAX_NODES
    with pytest.raises(GraphError, match="at most 65,536 nodes"):
        graph.apply(ops.Neg(), x)


def test_a_subgraph_of_too_many_nodes_stays_with_the_interpreter(monkeypatch, host):
    monkeypatch.setattr("delegate.tflite.host.subgraph.MAX_NODES", 1)
    model = Model()
    x = model.input((2, 3), FLOAT)
    add(model, x, add(model, x, x))
    assert reasons(model, host) == ["the subgraph has 2 nodes, past the limit of 1"] * 2


@pytest.mark.parametrize("dtype", ["complex64", "int64", "int32", "bool"])
def test_a_reshape_to_another_type_stays_with_the_interpreter(dtype, host):
    model = Model()
    model.op("RESHAPE", [model.input((2, 3), FLOAT), model.input((2,), Kind.of("int32"))], Kind.of(dtype))
    model.op("RESHAPE", [model.input((2, 3), FLOAT), model.constant([3, 2])], Kind.of(dtype))
    assert all(f"the model declares {dtype}" in reason for reason in reasons(model, host))


def test_a_subgraph_that_overwrites_a_tensor_keeps_its_answer(backend, host):
    model = Model()
    x = model.input((2, 3), FLOAT)
    y = add(model, x, x)
    model.op("NEG", [x], FLOAT)
    model.nodes[-1].outputs[0] = y
    model.outputs = [y]
    ours = delegate.Delegate(backend)
    interpreter = open_interpreter(model.serialize(), ours, host)
    interpreter.allocate_tensors()
    np.testing.assert_array_equal(invoke(interpreter, [X])[0], -X)
    assert "node 1 overwrites tensor 1" in ours.report()[0].reasons[backend]


@pytest.mark.parametrize(
    ("op", "scales", "problem"),
    [
        ("RELU", (1e3, 1e-3), "magnify"),
        ("MUL", (1.0, 1e3, 1e-3), "magnify"),
        ("DIV", (1.0, 1e-3, 1e-3), "magnify"),
        ("LESS", (128.0, 1.0, None), "magnify"),
        ("HARD_SWISH", (0.01, 10.0), "coarser"),
        ("RSQRT", (0.01, 1e6), "coarser"),
    ],
)
def test_scales_at_which_tflite_overflows_are_declined(host, op, scales, problem):
    *inputs, output = (Kind.quantized("int8", delegate.Quantization(s)) if s else Kind.of("bool") for s in scales)
    model = Model()
    model.op(op, [model.input((4,), kind) for kind in inputs], output)
    assert problem in reasons(model, host)[0]


def test_folding_stops_at_its_allowance_and_the_run_does_the_rest(backend):
    graph, count = Graph(), 3_000_000  # five such results fit in the 64 MiB
    x = graph.constant([1], "int32")
    for _ in range(4):
        x = graph.apply(ops.Neg(), graph.apply(ops.BroadcastTo((count,)), x))
    graph.output("y", x)
    network = delegate.load(graph, [backend])
    assert len(network.placements) == 3
    assert np.array_equal(network.run({})["y"], np.ones(count))


@pytest.mark.parametrize(
    ("name", "gate"),
    [
        pytest.param("CpuAcc", "cpuacc.compiler.ImageBuilder.link", marks=pytest.mark.only_on("CpuAcc")),
        pytest.param("GpuAcc", "gpuacc.link.linker.program_text", marks=pytest.mark.only_on("GpuAcc")),
    ],
)
def test_no_text_of_a_model_reaches_generated_code(monkeypatch, name, gate):
    """The text is caught at the gate to the compiler. Among the cases are those with messages that name a node."""
    texts = []

    def catch(*arguments):
        texts.extend(next(x for x in arguments if isinstance(x, Iterable)))
        raise delegate.UnsupportedError("there is no need to build it")

    monkeypatch.setattr(f"delegate_backends.{gate}", catch)
    monkeypatch.setattr("delegate.backend.machine_code.ImageBuilder.add", lambda *_: None)
    monkeypatch.setattr(Subgraph, "name", lambda self, index: f'PAYLOAD{index} */ "; }}\n#error')
    for case in {case.build: case for case in all_cases()}.values():
        model = case.model()
        reference_outputs(model, [model.random_inputs()])
        with contextlib.suppress(RuntimeError):
            open_interpreter(model.serialize(), delegate.Delegate(name)).allocate_tensors()
    assert len(texts) > 100
    assert not [text for text in texts if "payload" in text.lower()]
