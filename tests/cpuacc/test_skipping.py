"""A product that skips the zeros after a ReLU gives the very sums that the plain one does."""

import dataclasses

import numpy as np
import pytest
from cpuacc import guards
from cpuacc.layers import steps_for

import delegate
from delegate import ops
from delegate.testing import Tolerance, assert_matches
from delegate_backends.cpuacc import backend
from delegate_backends.cpuacc.target import chosen_target

pytestmark = pytest.mark.only_on("CpuAcc")


def target(skips):
    return dataclasses.replace(chosen_target(), is_recent_zen=skips)


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(backend.CpuAcc, "cache_key", lambda self: None)

    def run(graph, x, skips=True, **options):
        monkeypatch.setattr(backend, "chosen_target", lambda: target(skips))
        return delegate.load(graph, "CpuAcc", **options).run({"x": x})["y"]

    return run


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def after_relu(op, shape, weights):
    graph = delegate.Graph()
    x = graph.apply(ops.Clamp(0), graph.input("x", shape, "float32"))
    graph.output("y", graph.apply(op, x, graph.constant(weights), graph.constant(random(len(weights)))))
    return graph


def skips(graph):
    return any("llvm.cttz" in source for step in steps_for(graph, target(True)) for source in step.sources)


@pytest.mark.parametrize("side", guards.SIDES)
@pytest.mark.parametrize(
    ("op", "shape", "filters"),
    [
        (ops.Conv2D(), (2, 9, 11, 32), (24, 1, 1, 32)),
        (ops.Conv2D(), (1, 13, 17, 201), (83, 1, 1, 201)),
        (ops.Conv2D(padding="same", stride=(2, 2)), (1, 15, 14, 43), (40, 3, 3, 43)),
        (ops.Conv2D(padding="same"), (1, 5, 6, 128), (64, 1, 3, 64)),
        (ops.FullyConnected(), (1, 700), (130, 700)),
    ],
)
def test_any_pattern_of_zeros(run, op, shape, filters, side):
    graph, x = after_relu(op, shape, random(*filters)), random(*shape)
    assert skips(graph)
    last_alone = np.where(np.arange(shape[-1]) == shape[-1] - 1, abs(x), 0)
    for each in x, x - 2, x + 2 * random(shape[-1]), abs(x), x * 0, last_alone:
        with guards.guards(side):
            ours = run(graph, each)
        np.testing.assert_array_equal(ours, run(graph, each, number_of_threads=2))
        np.testing.assert_array_equal(ours, run(graph, each, skips=False))


def test_inputs_that_are_not_finite_are_not_skipped(run):
    x = -abs(random(1, 4, 8, 70))
    x[0, 0, 0, 5], x[0, 3, 7, 69] = np.nan, np.inf
    graph = after_relu(ops.Conv2D(), x.shape, random(32, 1, 1, 70))
    assert skips(graph)
    assert_matches(run(graph, x), delegate.load(graph, "CpuRef").run({"x": x})["y"], Tolerance(of_largest=1e-5))


def test_zero_times_an_infinite_weight_is_nan(run):
    weights, x = random(32, 1, 1, 70), -abs(random(1, 4, 8, 70))
    weights[3, 0, 0, 9] = np.inf
    assert np.isnan(run(after_relu(ops.Conv2D(), x.shape, weights), x)[..., 3]).all()
