"""The dot that can saturate is exact with its corrections."""

import numpy as np
import pytest
from cpuacc.layers import steps_for

import delegate
from delegate import Quantization, ops
from delegate_backends.cpuacc.target import TARGET_VARIABLE, host_target, named_target

AVX2 = named_target("avx2")
pytestmark = [pytest.mark.only_on("CpuAcc"), pytest.mark.skipif(not host_target().can_run(AVX2), reason="it is x86's")]


@pytest.fixture(autouse=True)
def _without_vnni(monkeypatch):
    monkeypatch.setenv(TARGET_VARIABLE, "avx2")


def mostly_small(shape, rng):
    """With a few pairs that lie on either side of the limit, and at the extremes."""
    weights = rng.integers(-40, 41, shape)
    pairs = weights.reshape(-1, 2)
    edges = [(127, 127), (-128, -128), (64, 64), (64, 65), (-65, -64), (-64, -64), (2, 127), (-128, -1), (127, -128)]
    pairs[rng.choice(len(pairs), len(pairs) // 80, replace=False)] = np.resize(edges, (len(pairs) // 80, 2))
    return weights


@pytest.mark.parametrize("zero_point", [None, 128, 119])
@pytest.mark.parametrize(
    ("channels", "size", "depth", "groups"), [(40, 1, 256, 1), (19, 3, 36, 1), (2, 3, 44, 1), (32, 3, 24, 2)]
)
def test_a_convolution_of_the_greatest_inputs(channels, size, depth, groups, zero_point):
    rng, dtype = np.random.default_rng(0), np.int8 if zero_point is None else np.uint8
    values = mostly_small((channels, size, size, depth), rng) + (128 if zero_point else 0)
    x = np.where(rng.random((2, 3, 11, depth * groups)) < 0.8, 255, 3) - (0 if zero_point else 128)
    graph = delegate.Graph()
    image = graph.input("x", x.shape, dtype, Quantization(1.0, 100))
    weights = graph.constant(values, dtype, Quantization(1.0, zero_point or 0))
    graph.output("y", graph.apply(ops.Conv2D(padding="same"), image, weights, quantization=Quantization(2000.0, 50)))
    feed = {"x": x.astype(dtype)}
    ours, reference = (delegate.load(graph, [name]).run(feed)["y"] for name in ("CpuAcc", "CpuRef"))
    np.testing.assert_array_equal(ours, reference)
    assert len(np.unique(reference)) > 20
    assert any("pmadd.ub.sw" in step.kernel for step in steps_for(graph, AVX2))


@pytest.mark.parametrize("rows", [1, 23])
def test_the_bare_sums_of_a_matrix_product(rows):
    rng, graph = np.random.default_rng(0), delegate.Graph()
    values, x = mostly_small((50, 512), rng).T, rng.choice(np.int8([127, 127, 126, -128]), (rows, 512))
    operands = graph.input("x", x.shape, "int8", Quantization(1.0)), graph.constant(values, "int8", Quantization(1.0))
    graph.output("y", graph.apply(ops.BatchMatMul(dtype="int32"), *operands))
    np.testing.assert_array_equal(delegate.load(graph, ["CpuAcc"]).run({"x": x})["y"], x @ values)
    assert any("pmadd.ub.sw" in step.kernel for step in steps_for(graph, AVX2))
