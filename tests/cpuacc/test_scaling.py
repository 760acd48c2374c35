"""Requantisation in floats gives the integers' result on both sides of every step."""

import numpy as np
import pytest
from cpuacc.layers import steps_for

import delegate
from delegate import Quantization, ops
from delegate_backends.cpuacc.kernels.offset_scaling import OffsetScaling
from delegate_backends.cpuacc.target import chosen_target

pytestmark = pytest.mark.only_on("CpuAcc")


@pytest.fixture(autouse=True)
def _without_the_faster_way(monkeypatch):
    """It has tests of its own."""
    monkeypatch.setattr(OffsetScaling, "of", lambda *_: None)


def compare(scales, biases):
    """Each channel's sums are its bias and the 255 numbers that follow. Returns whether floats were used."""
    graph, count = delegate.Graph(), len(scales)
    x = np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)
    image = graph.input("x", x.shape, "int8", Quantization(1.0, -128))
    weights = graph.constant(np.ones((count, 1, 1, 1)), "int8", Quantization(scales, 0, 0))
    bias = graph.constant(biases, "int32", Quantization(scales, 0, 0))
    graph.output("y", graph.apply(ops.Conv2D(), image, weights, bias, quantization=Quantization(1.0009765625, 3)))
    ours, reference = (delegate.load(graph, name).run({"x": x})["y"] for name in ("CpuAcc", "CpuRef"))
    np.testing.assert_array_equal(ours, reference)
    return any("llvm.fma." in step.kernel for step in steps_for(graph, chosen_target()))


HAS_FLOAT_WAY = chosen_target().has_fma and not chosen_target().is_arm


def test_sums_around_the_steps():
    rng = np.random.default_rng(0)
    scales = np.concatenate([2 ** rng.uniform(-15.9, 0.9, 6000), 1.0009765625 * 2.0 ** rng.integers(-15, 1, 500)])
    biases = (rng.integers(-128, 128, len(scales)) + 0.5) / scales - 128
    assert compare(scales, biases.astype(np.int32)) == HAS_FLOAT_WAY


def test_dead_channels_and_sums_that_saturate():
    scales, biases = [1e-30, 1e-9, 3e-8, 1e-3, 1e-3, 0.3], [2**30, 2**30, -(2**30), 2**30, -(2**30), 5]
    assert compare(np.array(scales), biases) == HAS_FLOAT_WAY


def test_a_step_among_huge_sums_is_left_to_integers():
    assert not compare(np.array([1e-7, 0.1]), [int(20.5 * 1.0009765625 / 1e-7) - 128, 0])


@pytest.mark.parametrize("bias", [2**31 - 100, 2**31 - 256])
@pytest.mark.parametrize("scale", [1.5e-9, 3e-8, 1e-30, 0.01])
def test_sums_that_wrap_around_are_not_taken_for_a_dead_channel(scale, bias):
    compare(np.array([scale, 0.1]), [bias, 0])


def test_the_callers_rounding_is_restored():
    compare(np.array([0.1]), [0])
    assert np.float32(1) + np.float32(0.75 * 2**-23) > 1
