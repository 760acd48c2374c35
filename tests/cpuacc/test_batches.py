"""A large batch runs a few items at a time, but only where no item depends on another."""

import numpy as np
import pytest

import delegate
from delegate import ops
from delegate.lowering import lower
from delegate_backends.cpuacc.passes.batches import split_batch

pytestmark = pytest.mark.only_on("CpuAcc")
BATCH, SHAPE = 6, (6, 64, 64, 16)


def ending_in(last):
    graph, rng = delegate.Graph(), np.random.default_rng(0)
    x = graph.input("x", SHAPE, "float32")
    for _ in range(2):
        x = graph.apply(ops.Conv2D(padding="same"), x, graph.constant(rng.normal(size=(16, 3, 1, 16)), "float32"))
        x = graph.apply(ops.MaxPool((2, 2), (1, 1), padding="same"), x)
    graph.output("y", last(graph, x))
    return graph


def dense(graph, x):
    rows = graph.apply(ops.Reshape((BATCH, -1)), graph.apply(ops.Mean((1,)), x))
    return graph.apply(ops.FullyConnected(), rows, graph.constant(np.ones((3, 64 * 16)), "float32"))


def shuffled(graph, x):
    return graph.apply(ops.Gather(), x, graph.constant([5, 4, 3, 2, 1, 0]))


def centered(graph, x):
    return graph.apply(ops.Add(), x, graph.apply(ops.Mean((0,)), x))


def numbered(graph, x):
    return graph.apply(ops.Add(), x, graph.constant(np.arange(BATCH).reshape(-1, 1, 1, 1), "float32"))


@pytest.mark.parametrize(
    ("last", "separable"), [(dense, True), (shuffled, False), (centered, False), (numbered, False)]
)
@pytest.mark.parametrize("threads", [1, 2])
def test_results_do_not_depend_on_the_rounds(last, separable, threads):
    graph = ending_in(last)
    assert (split_batch(lower(graph), BATCH)[1] > 1) == separable
    feed = {"x": np.random.default_rng(1).normal(size=SHAPE).astype(np.float32)}
    expected = delegate.load(graph, "CpuRef").run(feed)["y"]
    actual = delegate.load(graph, "CpuAcc", number_of_threads=threads).run(feed)["y"]
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())
