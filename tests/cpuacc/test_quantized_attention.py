"""The products of two variable matrices of bytes, and the softmax between them, are exact by the faster methods too."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from cpuacc import guards
from cpuacc.layers import compile_as_for_recent_zen
from helpers import feed

import delegate
from delegate import Quantization, ops
from delegate.testing import Kind, Model, open_interpreter

pytestmark = pytest.mark.only_on("CpuAcc")


@pytest.fixture(autouse=True)
def _on_any_cpu(monkeypatch):
    compile_as_for_recent_zen(monkeypatch)


def random(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


@pytest.mark.parametrize("side", guards.SIDES)
@pytest.mark.parametrize("zero_points", [(0, 0, 0), (-128, 5, 127), (7, -128, 0)])
@pytest.mark.parametrize(("rows", "length", "depth", "width"), [(64, 128, 64, 32), (35, 77, 3, 41), (33, 50, 21, 33)])
def test_heads_that_share_keys(rows, length, depth, width, zero_points, side):
    inputs = {"q": random(2, 3, rows, depth), "k": random(2, 1, length, depth), "v": random(length, width)}
    graph = delegate.Graph()
    q, k, v = (
        graph.input(name, x.shape, "int8", Quantization(0.02, zero_point))
        for (name, x), zero_point in zip(inputs.items(), zero_points, strict=True)
    )
    scores = graph.apply(ops.BatchMatMul(transpose_b=True), q, k, quantization=Quantization(depth / 40, 3))
    weights = graph.apply(ops.Softmax(beta=2 / depth), scores)
    graph.output("scores", scores)
    graph.output("y", graph.apply(ops.BatchMatMul(), weights, v, quantization=Quantization(0.04, -2)))
    with guards.guards(side):
        ours = delegate.load(graph, "CpuAcc").run(inputs)
    np.testing.assert_equal(dict(ours), dict(delegate.load(graph, "CpuRef").run(inputs)))


@pytest.mark.hosted
def test_open_sizes():
    model, kind = Model(), Kind.quantized("int8", Quantization(0.02, -9))
    operands = [model.input((2, 40, 40), kind) for _ in range(2)]
    model.op("BATCH_MATMUL", operands, Kind.quantized("int8", Quantization(0.5, 1)), schema.BatchMatMulOptionsT())
    ours, reference = (open_interpreter(model.serialize(), delegate.Delegate(name)) for name in ("CpuAcc", "CpuRef"))
    for size in 40, 50, 70, 33, 7, 1, 101:
        inputs = list(random(2, 2, size, size))
        np.testing.assert_array_equal(feed(ours, inputs)[0], feed(reference, inputs)[0])


def test_variable_weights_of_uint8():
    inputs, graph = {"x": random(40, 19).view(np.uint8), "w": random(37, 19).view(np.uint8)}, delegate.Graph()
    x, w = (graph.input(name, a.shape, "uint8", Quantization(0.02, len(a))) for name, a in inputs.items())
    graph.output("y", graph.apply(ops.FullyConnected(), x, w, quantization=Quantization(0.4, 3)))
    ours, expected = (delegate.load(graph, backend).run(inputs)["y"] for backend in ("CpuAcc", "CpuRef"))
    np.testing.assert_array_equal(ours, expected)
