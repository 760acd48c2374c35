"""Operands whose strides make a kernel choose another way through them."""

import numpy as np
import pytest
from cpuacc import guards
from cpuacc.layers import Layers

from delegate import Graph, load, ops
from delegate.testing import verify

pytestmark = pytest.mark.only_on("CpuAcc")


def test_a_product_whose_batch_axes_merge_only_once_packed():
    graph = Graph()
    values = graph.apply(ops.Transpose((0, 2, 1, 3)), graph.input("values", (2, 5, 2, 4), "float32"))
    graph.output("y", graph.apply(ops.BatchMatMul(), graph.input("scores", (2, 2, 5, 5), "float32"), values))
    verify(graph, "CpuAcc")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(2, 5, 7), (1, 16, 16), (3, 37, 70)])
def test_a_sum_with_a_transposed_operand(dtype, shape):
    graph, rng = Graph(), np.random.default_rng(0)
    a = rng.integers(0, 100, shape).astype(dtype)
    b = rng.integers(0, 100, a.swapaxes(1, 2).shape).astype(dtype)
    turned = graph.apply(ops.Transpose((0, 2, 1)), graph.input("a", a.shape, dtype))
    graph.output("y", graph.apply(ops.Add(), turned, graph.input("b", b.shape, dtype)))
    np.testing.assert_array_equal(load(graph, "CpuAcc").run({"a": a, "b": b})["y"], a.swapaxes(1, 2) + b)


@pytest.mark.parametrize("channels", [3, 8, 21])
def test_operands_that_repeat_for_each_pixel(channels):
    graph, rng = Graph(), np.random.default_rng(0)
    shapes = (2, 24, 25, channels), (2, 1, 1, channels), (channels,)
    image, gain, mean = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    centered = graph.apply(ops.Add(), graph.input("image", image.shape, "float32"), graph.constant(mean))
    graph.output("y", graph.apply(ops.Maximum(), centered, graph.input("gain", gain.shape, "float32")))
    result = load(graph, "CpuAcc").run({"image": image, "gain": gain})["y"]
    np.testing.assert_array_equal(result, np.maximum(image + mean, gain))


@pytest.mark.parametrize(
    ("rows", "pool"),
    [
        (20, ops.MaxPool((3, 3), dilation=(2, 3), padding="same")),
        (20, ops.AveragePool((3, 2), (2, 1), (2, 3), padding="same")),
        (20, ops.AveragePool((2, 2), padding=((3, 0), (0, 3)), count_padding=True)),
        (1, ops.AveragePool((3, 3), padding="same")),
    ],
)
@pytest.mark.parametrize("side", guards.SIDES)
def test_the_edges_of_a_pool_over_an_input(rows, pool, side):
    net = Layers((1, rows, 21, 16), "int8")
    graph = net.finished(net.apply(pool, net.apply(ops.BroadcastTo((1, 20, 21, 16)), net.input)))
    with guards.guards(side):
        ours = load(graph, "CpuAcc").run(net.feed)["0"]
    np.testing.assert_array_equal(ours, load(graph, "CpuRef").run(net.feed)["0"])
