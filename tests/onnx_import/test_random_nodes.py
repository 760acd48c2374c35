"""Single nodes against ONNX Runtime: with random attributes, and with NaN and infinity."""

import numpy as np
import onnx
import pytest
from onnx_nodes import FAMILIES, Draw, node
from onnx_text import in_onnx_runtime, model, run

import delegate
import delegate.onnx
from delegate.testing import Tolerance, assert_matches

pytest.importorskip("onnxruntime", "1.32", reason="earlier versions differ in these corners")
SEEDS = range(300)
NAN, INFINITY = np.nan, np.inf


def assert_same(proto, inputs, expected, backend):
    text = onnx.printer.to_text(proto.graph)
    for actual, wanted in zip(run(proto, backend, **inputs).values(), expected, strict=True):
        assert_matches(actual, wanted, Tolerance(1e-4, absolute=1e-4), text)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_random_attributes(family):
    compared = 0
    for proto, inputs in (family(Draw(seed)) for seed in SEEDS):
        try:
            expected = in_onnx_runtime(proto, inputs)
        except Exception:  # the node is not valid; ONNX Runtime's errors have no other base in common
            continue
        assert_same(proto, inputs, expected, "CpuRef")
        compared += 1
    assert compared > len(SEEDS) / 3


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("places", ["asymmetric", "half_pixel", "half_pixel_symmetric"])
def test_ties_of_a_nearest_resize(places, rounding):
    for extent, size in (
        (14, 4),
        (20, 24),
        (7, 1),
        (6, 2),
        (26, 22),
        (2, 41),
        (21, 9),
        (30, 45),
        (14, 46),
        (10, 3),
        (28, 34),
    ):
        x = np.arange(extent, dtype=np.float32)
        case = node("Resize", x, None, None, [size], coordinate_transformation_mode=places, nearest_mode=rounding)
        assert_same(*case, in_onnx_runtime(*case), "CpuRef")


def test_windows_at_the_edges_on_each_backend(backend):
    body = """
        a = MaxPool<kernel_shape=[2, 2], strides=[2, 2], auto_pad="VALID", ceil_mode=1>(x)
        b = AveragePool<kernel_shape=[8, 8], strides=[8, 8]>(x)
        c = AveragePool<kernel_shape=[2, 2], dilations=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2], ceil_mode=1,
            count_include_pad=1>(x)
        d = ConvTranspose<strides=[3, 3], auto_pad="SAME_UPPER">(x, w)
        e = ConvTranspose<strides=[3, 3], output_shape=[21, 20]>(x, w, bias)
        f = Conv<strides=[7, 7], auto_pad="SAME_UPPER">(x, w)
    """
    proto = model("float[1, 2, 7, 7] x", body, outputs="a, b, c, d, e, f", w=(2, 2, 2, 2), bias=(2,))
    inputs = {"x": Draw(0).array([1, 2, 7, 7])}
    assert_same(proto, inputs, in_onnx_runtime(proto, inputs), backend)


def test_nan_in_searches_and_scatters(backend):
    body = """
        a = ReduceMax(x, axes)  b = ReduceMin<keepdims=0>(x, axes)  c = ArgMax<axis=1>(x)
        d = ArgMin<axis=1, select_last_index=1>(x)
        e = ScatterElements<axis=1, reduction="max">(x, places, updates)
        f = ScatterElements<axis=1, reduction="min">(x, places, updates)
    """
    x = np.float32([[NAN, 1, 2], [1, 2, NAN], [NAN] * 3, [-INFINITY, NAN, -INFINITY], [INFINITY] * 3])
    updates = np.float32([[0, NAN, 3]] * 5)
    proto = model("float[5, 3] x", body, outputs="a, b, c, d, e, f", axes=[1], places=[[0, 1, 0]] * 5, updates=updates)
    assert_same(proto, {"x": x}, in_onnx_runtime(proto, {"x": x}), backend)


@pytest.mark.parametrize("window", ["kernel_shape=[2, 2]", "kernel_shape=[3, 3], pads=[2, 2, 2, 2]"])
def test_nan_and_infinity_in_pools(backend, window):
    """The greatest float stays what it is too."""
    body = f"a = MaxPool<{window}>(x)  b = AveragePool<{window}>(z)  c = LpPool<{window}>(z)  d = GlobalMaxPool(x)"
    x = np.ones((1, 4, 4, 4), np.float32)
    x[0, 0], x[0, 1, 1, 1], x[0, 2, 1, 1] = NAN, INFINITY, np.finfo(np.float32).max
    z = np.ones((1, 3, 4, 4), np.float32)
    z[0, :, 1, 1] = NAN, INFINITY, -INFINITY
    results = run(model("float[1, 4, 4, 4] x, float[1, 3, 4, 4] z", body, outputs="a, b, c, d"), backend, x=x, z=z)
    np.testing.assert_equal(results["a"][0, :, 1, 1], x[0, :, 1, 1])
    np.testing.assert_equal(results["d"].ravel(), x[0, :, 1, 1])
    np.testing.assert_equal(results["b"][0, :, 1, 1], z[0, :, 1, 1])
    np.testing.assert_equal(results["c"][0, :, 1, 1], abs(z[0, :, 1, 1]))
    assert np.isnan(results["a"][0, 0]).all()


@pytest.mark.only_on("CpuAcc")
def test_windows_at_open_lengths(backend):
    body = """
        a = MaxPool<kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1>(x)
        b = AveragePool<kernel_shape=[7], strides=[7]>(x)  c = Resize(x, , scales)
    """
    proto = model("float[1, 2, n] x", body, outputs="a, b, c", scales=np.float32([1, 1, 1.5]))
    network = delegate.load(delegate.onnx.load(proto), [backend])
    for length in 20, 23, 29, 30, 6:
        inputs = {"x": Draw(0).array([1, 2, length])}
        for actual, expected in zip(network.run(inputs).values(), in_onnx_runtime(proto, inputs), strict=True):
            assert_matches(actual, expected, Tolerance(1e-5, absolute=1e-5))
