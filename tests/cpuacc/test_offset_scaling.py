"""Requantisation in one multiply-add gives the integers' result for every sum, or is not chosen."""

import ctypes
import platform

import numpy as np
import pytest
from cpuacc.layers import steps_for

import delegate
from delegate import Quantization, ops
from delegate.graph.ops import Activation
from delegate_backends.cpuacc.kernels.offset_scaling import OffsetScaling
from delegate_backends.cpuacc.kernels.scaling import Scaling
from delegate_backends.cpuacc.target import named_target

pytestmark = pytest.mark.only_on("CpuAcc")


def twice_rounded(sums, multiplier, shift):
    high = ((sums << max(shift, 0)) * multiplier + 2**30) >> 31
    return np.sign(high) * ((abs(high) + (1 << max(-shift, 0) >> 1)) >> max(-shift, 0))


def fused(sums, scaling):
    """The products are exact in float64, and of an integer addend only the last bit can decide a tie."""
    x = (sums + scaling.start).astype(np.int32).view(np.float32)
    for factor, addend in zip(scaling.terms[::2], scaling.terms[1::2], strict=True):
        x = (np.rint(x.astype(np.float64) * factor + addend % 2) + addend // 2 * 2).astype(np.float32)
    return x.view(np.int32) - np.float32(3 * 2**22).view(np.int32)


@pytest.mark.parametrize("zero_point", [-128, -127, 5, 127])
@pytest.mark.parametrize(("shifts", "least_share"), [((-8, 3), 0.9), ((-12, -8), 0.3), ((-31, -12), 0.5)])
def test_every_sum_of_a_channel(zero_point, shifts, least_share):
    rng, results, chosen = np.random.default_rng(zero_point + 128), range(-128 - zero_point, 128 - zero_point), []
    for _ in range(60):
        shift = int(rng.integers(*shifts))
        multiplier = int(rng.choice([2**30, 3 * 2**29, 2**31 - 1, *rng.integers(2**30, 2**31, 6)]))
        size = int(rng.choice([300, 20_000, 150_000]))
        bias = int(rng.uniform(-300, 300) * 2.0 ** min(-shift, 22) * rng.integers(2))
        plain = Scaling(np.array([multiplier]), np.array([shift]), signed=results[0] < 0)
        scaling = OffsetScaling.of(plain, results, np.array([[bias - size], [bias + size]], float), zero_point)
        chosen.append(scaling is not None)
        if scaling:
            sums = np.arange(bias - size, bias + size + 1)
            expected = twice_rounded(sums, multiplier, shift) + zero_point
            np.testing.assert_array_equal(fused(sums, scaling).clip(-128, 127), expected.clip(-128, 127))
    assert np.mean(chosen) >= least_share


def test_sums_that_span_too_much_are_left_to_others():
    plain = Scaling(np.array([2**30]), np.array([-7]), signed=False)
    assert OffsetScaling.of(plain, range(256), np.array([[-5e6], [5e6]]), 0) is None
    assert OffsetScaling.of(plain, range(256), np.array([[-np.inf], [np.inf]]), 0) is None


def every_sum(dtype, zero_point, activation=Activation.NONE):
    """A layer whose sums take all values over a range of 32,640, and its input."""
    rng, graph, least = np.random.default_rng(0), delegate.Graph(), np.iinfo(dtype).min
    x = (np.moveaxis(np.indices((256, 256)), 0, -1)[None] + least).astype(dtype)
    scales = Quantization(2 ** rng.uniform(-7, -1, 19), 0, 0)
    weights = graph.constant(np.tile([1, 127], (19, 1, 1, 1)), "int8", scales)
    bias = graph.constant(rng.integers(-9000, 9000, 19), "int32", scales)
    image = graph.input("x", x.shape, dtype, Quantization(1.0, least + 128))
    op = ops.Conv2D(activation=activation)
    graph.output("y", graph.apply(op, image, weights, bias, quantization=Quantization(1.0, least + zero_point)))
    return graph, {"x": x}


@pytest.mark.parametrize(("zero_point", "activation"), [(0, "NONE"), (131, "NONE"), (40, "RELU"), (9, "RELU6")])
def test_a_layer(zero_point, activation):
    graph, feed = every_sum("int8", zero_point, Activation[activation])
    ours, reference = (delegate.load(graph, name).run(feed)["y"] for name in ("CpuAcc", "CpuRef"))
    np.testing.assert_array_equal(ours, reference)
    for target in "avx-vnni", "neon":
        kernels = "".join(step.kernel for step in steps_for(graph, named_target(target)))
        assert "llvm.fma." in kernels
        assert "sitofp" not in kernels


def test_the_callers_rounding_mode_changes_nothing_and_is_kept():
    graph, feed = every_sum("int8", 131)
    network, library = delegate.load(graph, "CpuAcc"), ctypes.CDLL("libm.so.6")
    expected, upward = network.run(feed)["y"].copy(), {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
    library.fesetround(upward)
    try:
        found, is_upward = network.run(feed)["y"], np.float32(1) + np.float32(2**-30) > 1
    finally:
        library.fesetround(0)
    np.testing.assert_array_equal(found, expected)
    assert is_upward
