"""Kernels that take another way at some sizes, or for some indices, give exactly what CpuRef gives."""

import numpy as np
import pytest
from cpuacc import guards
from cpuacc.layers import Layers

import delegate
from delegate import ops

pytestmark = pytest.mark.only_on("CpuAcc")


def check(net, *results):
    graph = net.finished(*results)
    expected = delegate.load(graph, "CpuRef").run(net.feed)
    for actual in guards.results_of(graph, net.feed):
        for name, values in expected.items():
            np.testing.assert_array_equal(actual[name], values)


@pytest.mark.parametrize(("shape", "dtype"), [((3, 70_001), "float32"), ((2, 31, 5001), "int8")])
@pytest.mark.parametrize("axis", [0, -1])
def test_long_copies(shape, dtype, axis):
    net = Layers(shape, dtype)
    check(net, net.apply(ops.Concatenate(axis), net.input, net.input))


@pytest.mark.parametrize("step", [0, 0.3, 1, 2.1, 4.19, 4.3, -1])
@pytest.mark.parametrize("count", [5, 37])
def test_gathers_along_rows(step, count):
    indices = (np.arange(count) * step).astype(np.int32)
    net = Layers((3, int(np.ptp(indices)) + 1), "float32")
    check(net, net.apply(ops.Gather(axis=1), net.input, net.graph.constant(indices - indices.min())))


@pytest.mark.parametrize(("shape", "order"), [((2, 9, 20, 21), (3, 2, 1, 0)), ((23, 30, 19), (2, 1, 0))])
def test_transpositions_with_a_short_axis(shape, order):
    net = Layers(shape, "float32")
    check(net, net.apply(ops.Transpose(order), net.input))


@pytest.mark.parametrize("size", [(34, 57), (15, 14)])
def test_a_resized_image_with_its_channels_first(size):
    net = Layers((1, 17, 19, 20), "uint8")
    check(net, net.apply(ops.Transpose((0, 3, 1, 2)), net.apply(ops.ResizeNearestNeighbor(size), net.input)))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("size", "stride"), [((3, 3), (1, 1)), ((7, 2), (7, 2)), ((12, 5), (2, 3))])
def test_pools_that_skip_their_padding(size, stride, dtype):
    net = Layers((2, 9, 11, 211), dtype)
    check(net, net.apply(ops.MaxPool(size, stride=stride, padding="same"), net.input))


@pytest.mark.parametrize("dtype", ["float32", "int8", "int32", "int64"])
@pytest.mark.parametrize(("length", "k"), [(1, 1), (7, 7), (64, 5), (70, 41), (333, 20), (333, 200)])
def test_top_k_keeps_the_order_of_equals(length, k, dtype):
    net = Layers((3, length), dtype)
    ends = (-np.inf, np.inf) if dtype == "float32" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    net.feed["x"] = net.rng.choice(np.array([*ends, -1, 0, 1], dtype), (3, length))
    check(net, *net.graph.add_node(ops.TopK(k), net.input).outputs)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("length", [64, 700])
def test_means_of_long_rows_of_bytes(length, dtype):
    net = Layers((5, length), dtype)
    check(net, net.graph.apply(ops.Mean((1,)), net.input, quantization=delegate.Quantization(0.002, 100)))


@pytest.mark.parametrize("outputs", [1, 3])
def test_sums_of_int16_that_need_64_bits(outputs):
    net = Layers((2, 5, 6, 67), "int16")
    weights = net.rng.choice(np.int8([-127, 127, 100]), (outputs, 5, 5, 67))
    weights = net.graph.constant(weights, quantization=delegate.Quantization(1e-4))
    check(net, net.apply(ops.Conv2D(padding="same"), net.input, weights))


def test_a_gather_of_long_rows():
    net = Layers((7, 20_001), "float32")
    check(net, net.apply(ops.Gather(axis=0), net.input, net.graph.constant([6, 0, 3, 3, 5], "int32")))
