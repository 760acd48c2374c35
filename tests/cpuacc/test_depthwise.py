"""Depthwise rows of every length are cut into rounds rightly, whether or not the registers hold the weights."""

import numpy as np
import pytest

import delegate
from delegate import Quantization, ops
from delegate_backends.cpuacc.target import TARGET_VARIABLE, host_target

pytestmark = pytest.mark.only_on("CpuAcc")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("target", ["", "neon" if host_target().is_arm else "sse2"])
@pytest.mark.parametrize(("size", "stride", "dilation"), [(3, 1, 1), (5, 2, 1), (3, 1, 6)])
def test_rows_around_the_length_of_a_round(monkeypatch, target, dtype, size, stride, dilation):
    monkeypatch.setenv(TARGET_VARIABLE, target)
    rng, graph, feed = np.random.default_rng(0), delegate.Graph(), {}
    unit, coarse = (Quantization(scale, 0) if dtype == "int8" else None for scale in (1.0, 500.0))
    weights = graph.constant(rng.integers(-127, 128, (1, size, size, 44)), dtype, unit)
    op = ops.DepthwiseConv2D(stride=(stride, stride), dilation=(dilation, dilation), padding="same")
    for pixels in 9, 10, 26, 39:
        x = feed[f"x{pixels}"] = rng.integers(-128, 128, (1, 4, pixels * stride, 44)).astype(dtype)
        image = graph.input(f"x{pixels}", x.shape, dtype, unit)
        graph.output(f"y{pixels}", graph.apply(op, image, weights, quantization=coarse))
    ours, reference = (delegate.load(graph, name).run(feed) for name in ("CpuAcc", "CpuRef"))
    np.testing.assert_equal(ours, reference)  # floats hold these sums exactly
