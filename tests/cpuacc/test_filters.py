"""Float convolutions with one channel in and one out."""

import numpy as np
import pytest

from delegate import Graph, load, ops
from delegate.testing import verify

pytestmark = pytest.mark.only_on("CpuAcc")


@pytest.mark.parametrize("stride", [1, 2, 7])
@pytest.mark.parametrize(("length", "taps"), [(40, 9), (256, 256), (1000, 256)])
def test_a_filter_adds_its_taps_in_order(length, taps, stride):
    graph, rng = Graph(), np.random.default_rng(0)
    signal = rng.normal(size=length).astype(np.float32)
    weights = rng.choice(np.float32([-2, -1, 1, 2]), taps)  # so only the additions round
    x = graph.input("x", (1, 1, length, 1), "float32")
    graph.output("y", graph.apply(ops.Conv2D(stride=(1, stride)), x, graph.constant(weights.reshape(1, 1, taps, 1))))
    products = np.lib.stride_tricks.sliding_window_view(signal, taps)[::stride] * weights
    result = load(graph, "CpuAcc").run({"x": signal.reshape(x.shape)})["y"]
    np.testing.assert_array_equal(result.ravel(), products.cumsum(axis=1)[:, -1])


@pytest.mark.parametrize("options", [{}, {"stride": (2, 3)}, {"dilation": (2, 3)}])
@pytest.mark.parametrize("size", [(1, 1), (3, 5), (11, 1)])
def test_a_padded_filter_of_an_image_with_weights_from_an_input(size, options):
    graph = Graph()
    shapes = {"x": (2, 13, 37, 1), "weights": (1, *size, 1), "bias": (1,)}
    operands = [graph.input(name, shape, "float32") for name, shape in shapes.items()]
    graph.output("y", graph.apply(ops.Conv2D(padding="same", **options), *operands))
    verify(graph, "CpuAcc")
