"""Winograd's method keeps each output as accurate as the plain sum, whatever lies outside its window."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
from cpuacc import guards
from cpuacc.layers import Layers, compile_as_for_recent_zen, steps_for
from helpers import run_python

import delegate
from delegate import ops
from delegate.graph.ops import Activation
from delegate.testing import Tolerance, assert_matches
from delegate_backends.cpuacc.compiler import compile_graph
from delegate_backends.cpuacc.target import named_target

pytestmark = pytest.mark.only_on("CpuAcc")

SHAPES = {"4x4 tiles": (2, 24, 24, 16), "ragged": (1, 23, 26, 21), "2x2 tiles": (1, 5, 6, 16)}
OUTLIERS = 300, -9999, 65535, -1e9, 1e30, np.inf, -np.inf, np.nan


def random(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def filters(channels, outputs=19):
    return random(outputs, 3, 3, channels) / np.float32(np.sqrt(9 * channels))


def convolution(shape, weights, activation=Activation.NONE, then=None):
    graph = delegate.Graph()
    operands = graph.input("x", shape, "float32"), graph.constant(weights), graph.constant(random(len(weights)) / 4)
    y = graph.apply(ops.Conv2D(padding="same", activation=activation), *operands)
    graph.output("y", graph.apply(then, y) if then else y)
    return graph


def runners(graph):
    networks = [delegate.load(graph, name) for name in ("CpuAcc", "CpuRef")]
    return lambda x: [network.run({"x": x})["y"] for network in networks]


def assert_unharmed(run, x, place, outlier):
    """The outputs whose windows do not hold the place are judged without those that do."""
    x, is_near = x.copy(), np.zeros(x.shape[:3], bool)
    x[place], is_near[place[:3]] = outlier, True
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(is_near, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    is_far = ~windows.any((3, 4))
    ours, reference = run(x)
    assert_matches(ours[is_far], reference[is_far], Tolerance(of_largest=1e-5), f"{outlier} at {place}")
    np.testing.assert_array_equal(np.isfinite(ours), np.isfinite(reference))


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize(
    "epilogue", [(), (Activation.RELU,), (Activation.RELU6,), (Activation.NONE, ops.Tanh())], ids=str
)
def test_an_outlier_stays_in_its_windows(shape, epilogue):
    graph = convolution(shape, filters(shape[3]), *epilogue)
    assert steps_for(graph, named_target("avx2"))[-1].label.startswith(("Winograd", "GuardedTransform"))
    run = runners(graph)
    for outlier in OUTLIERS:
        for place in np.s_[-1, 1, 2], np.s_[0, -1, -1], np.s_[0, 3, 4, -1], np.s_[0, :, 3:]:
            assert_unharmed(run, random(*shape), place, outlier * (4 if len(place) == 4 else 1))


@pytest.mark.parametrize(
    ("shape", "window", "dilation"),
    [
        ((2, 1, 150, 50), (1, 3), (1, 1)),
        ((1, 1, 403, 48), (1, 7), (1, 5)),
        ((1, 3, 203, 48), (1, 11), (1, 3)),
        ((1, 37, 5, 48), (5, 1), (1, 1)),
        ((1, 15, 17, 16), (5, 5), (1, 1)),
        ((1, 23, 24, 17), (7, 4), (1, 1)),
        ((1, 25, 31, 16), (3, 3), (2, 3)),
        ((1, 33, 33, 16), (3, 3), (6, 12)),
    ],
)
def test_other_windows(shape, window, dilation):
    def graph_of(weights):
        graph, op = delegate.Graph(), ops.Conv2D(padding="same", dilation=dilation)
        graph.output("y", graph.apply(op, graph.input("x", shape, "float32"), graph.constant(weights)))
        return graph

    weights = random(shape[3] + 3, *window, shape[3]) / 20
    graph, sees = graph_of(weights), delegate.load(graph_of(np.ones_like(weights)), "CpuRef")
    assert any(x.label.startswith(("Winograd", "GuardedTransform")) for x in steps_for(graph, named_target("avx2")))
    for side, outlier in zip(guards.SIDES, (-9999, np.nan), strict=True):
        with guards.guards(side):
            run = runners(graph)
            assert_matches(*run(random(*shape)), Tolerance(of_largest=1e-5))
            for place in (0, 0, 0), (-1, -1, -1), (0, shape[1] // 2, shape[2] // 2):
                x = random(*shape)
                x[place] = outlier
                is_far = sees.run({"x": np.float32(x != random(*shape))})["y"] == 0
                ours, reference = run(x)
                assert_matches(ours[is_far], reference[is_far], Tolerance(of_largest=1e-5))
                np.testing.assert_array_equal(np.isnan(ours), np.isnan(reference))


@pytest.mark.parametrize("window", [(3, 3), (5, 5), (1, 7)])
def test_deep_layers_that_also_take_the_inner_product_trick(monkeypatch, window):
    compile_as_for_recent_zen(monkeypatch)
    shape, weights = (1, 12, 16, 128), random(131, *window, 128) / np.float32(np.sqrt(128 * np.prod(window)))
    graph = convolution(shape, weights, Activation.RELU if window == (5, 5) else Activation.RELU6)
    assert any(
        "vfmadd231ps" in text
        for step in steps_for(graph, dataclasses.replace(named_target("avx2"), is_recent_zen=True))
        for text in step.sources
    )
    run = runners(graph)
    for size in 0, 1e-20, 1, 2, 3, 4:
        x = random(*shape) * np.float32(size)
        x[0, 11, 0] = 0
        assert_matches(*run(x), Tolerance(of_largest=1e-5))
    x[0, 5, 5, 7] = np.nan
    assert_matches(*run(x), Tolerance(of_largest=1e-5))


def only_at_the_corner(weights):
    return weights * np.float32([[0, 0, 0], [0, 0, 0], [0, 0, 3]])[..., None]


def in_opposite_pairs(weights):
    return np.concatenate([weights[..., :8], -weights[..., :8]], axis=-1)


@pytest.mark.parametrize("change", [abs, only_at_the_corner, in_opposite_pairs])
def test_an_outlier_that_leaves_no_large_result(change):
    shape = SHAPES["4x4 tiles"]
    run = runners(convolution(shape, change(filters(16)), Activation.RELU))
    for row in range(8, 12):
        assert_unharmed(run, random(*shape), np.s_[1, row, 9], -9999)


def test_an_outlier_in_a_small_channel_with_large_weights():
    shape, scales = SHAPES["4x4 tiles"], np.logspace(-8, 8, 16, dtype=np.float32)
    assert_unharmed(runners(convolution(shape, filters(16) / scales)), random(*shape) * scales, np.s_[0, 9, 9, 0], 1e-4)


@pytest.mark.parametrize(("count", "activation"), [(1, Activation.RELU), (19, Activation.RELU6)])
def test_outlying_weights_that_meet_zeros(count, activation):
    shape, weights = SHAPES["4x4 tiles"], filters(16)
    for output in range(count):
        weights[output, output % 3, 1, output % 16] = -1e6
    x = np.maximum(random(*shape).round(), 0)
    assert_matches(*runners(convolution(shape, weights, activation))(x), Tolerance(of_largest=1e-5))


def test_a_huge_channel_does_not_excuse_the_others():
    shape, weights = SHAPES["4x4 tiles"], filters(16)
    weights[0, ..., 1:] *= 1e4
    run = runners(convolution(shape, weights))
    assert_unharmed(lambda x: [y[..., 1:] for y in run(x)], random(*shape), np.s_[0, 9, 9, 0], 1e4)


def test_only_the_tiles_that_hold_an_outlier_are_taken_again():
    """Plain sums of small whole numbers are exact, and those of Winograd's method are not."""
    shape, x = (1, 24, 24, 16), (3 * random(1, 24, 24, 16)).round()
    graph = delegate.Graph()
    weights = graph.constant((3 * random(16, 3, 3, 16)).round())
    graph.output("y", graph.apply(ops.Conv2D(padding="same"), graph.input("x", shape, "float32"), weights))
    x[0, 9, 13] = 9999
    is_exact = np.equal(*runners(graph)(x)).reshape(6, 4, 6, 4, 16).all((1, 3, 4))
    assert np.argwhere(is_exact).tolist() == [[2, 3]]


@pytest.mark.parametrize("side", guards.SIDES)
def test_plain_sums_at_the_edges_stay_within_their_tensors(side):
    net = Layers((1, 25, 23, 17), "float32")
    graph = net.finished(net._weighted(ops.Conv2D(activation=Activation.RELU6), net.input, (13, 3, 3, 17), 0))
    feed = {"x": net.feed["x"] * 1000}
    with guards.guards(side):
        ours = delegate.load(graph, "CpuAcc").run(feed)["0"]
    assert_matches(ours, delegate.load(graph, "CpuRef").run(feed)["0"], Tolerance(absolute=1e-2))


def test_a_chain_on_any_number_of_threads():
    source = """
import numpy as np, delegate
from cpuacc.layers import Layers

net = Layers((1, 203, 61, 16), "float32")
graph = net.finished(net.conv(net.conv(net.input, 16, 3), 16, 3))
net.feed["x"][0, ::7, ::19, 5] = -1e20
alone, shared = (delegate.load(graph, "CpuAcc", number_of_threads=count) for count in (1, 3))
expected = alone.run(net.feed)["0"]
print(abs(expected - delegate.load(graph, "CpuRef").run(net.feed)["0"]).max() < 6e-5)
print(all(np.array_equal(shared.run(net.feed)["0"], expected) for _ in range(20)))
"""
    environment = {**os.environ, "NUMBA_NUM_THREADS": "3"}
    assert run_python(source, cwd=Path(__file__).parents[1], env=environment).split() == ["True", "True"]


@pytest.mark.parametrize("target", ["sse2", "avx2", "avx512", "neon"])
def test_it_compiles_for_each_kind_of_vector(target):
    assert compile_graph(convolution(SHAPES["ragged"], filters(21)), named_target(target), fast_math=False)
