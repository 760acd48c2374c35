"""Large softmaxes and normalisations run on a few rows at a time."""

import numpy as np
import pytest
from cpuacc.layers import Layers, steps_for

import delegate
from delegate import Quantization, ops
from delegate_backends.cpuacc.target import chosen_target

pytestmark = pytest.mark.only_on("CpuAcc")


def check(net, *results, **options):
    """Returns the kinds of the steps."""
    graph = net.finished(*results)
    expected = delegate.load(graph, "CpuRef", **options).run(net.feed)
    for threads in 1, 3:
        for name, actual in delegate.load(graph, "CpuAcc", number_of_threads=threads, **options).run(net.feed).items():
            np.testing.assert_allclose(actual, expected[name], rtol=1e-5, atol=1e-5)
    return [step.label.split()[0] for step in steps_for(graph, chosen_target())]


@pytest.mark.parametrize("shape", [(3, 41, 333), (9, 5003), (1, 7001, 5)])
@pytest.mark.parametrize("op", [ops.Softmax(), ops.LogSoftmax(), ops.L2Normalization(), ops.LayerNormalization()])
def test_a_normalisation_is_one_step(op, shape):
    net = Layers(shape, "float32")
    assert check(net, net.apply(op, net.input)) == ["RowGroup"]


def test_a_quantised_softmax():
    net = Layers((301, 500), "int8")
    assert check(net, net.graph.apply(ops.Softmax(), net.input)) == ["RowGroup"]


def test_a_statistic_that_is_also_a_result_is_kept():
    net = Layers((200, 200), "float32")
    peaks = net.apply(ops.ReduceMax((1,), keep_dims=True), net.input)
    assert "RowGroup" not in check(net, net.apply(ops.Sub(), net.input, peaks), peaks)


@pytest.mark.parametrize("keep_dims", [False, True])
def test_a_step_that_reads_the_statistics_of_other_rows_waits_for_them(keep_dims):
    net = Layers((200, 200), "float32")
    peaks = net.apply(ops.ReduceMax((1,), keep_dims), net.input)
    assert ("RowGroup" in check(net, net.apply(ops.Sub(), net.input, peaks))) == keep_dims


def test_a_softmax_over_planes():
    net = Layers((2, 30, 40, 21), "float32")
    check(net, net.apply(ops.Softmax(axis=1), net.input))


def test_a_statistic_that_a_later_chain_reads_is_kept():
    """The chain quantises the rows, with their scales, and multiplies them."""
    net = Layers((1500, 384), "float32")
    weights = net.graph.constant(net.rng.integers(-127, 128, (64, 384), np.int8), quantization=Quantization(1e-3, 0))
    assert "Chain" in check(net, net.apply(ops.FullyConnected(), net.input, weights), asymmetric_activations=False)
