"""Convolutions and pools between two transpositions, which AVX-512 computes with the channels first."""

import numpy as np
import pytest
from cpuacc import guards
from cpuacc.layers import steps_for
from onnx_text import in_onnx_runtime, model

import delegate
import delegate.onnx
from delegate.backend import Options, create_backend
from delegate.runtime.passes import simplify
from delegate_backends.cpuacc.target import named_target

pytestmark = pytest.mark.only_on("CpuAcc")

# The node, and the shapes of its input and its weights.
LAYERS = [
    ("Conv(x, w, b)", (2, 19, 9, 13), (7, 19, 1, 1)),
    ("Conv<strides=[2, 1]>(x, w, b)", (1, 5, 9, 45), (7, 5, 1, 1)),
    ("Conv<strides=[2, 2]>(x, w, b)", (1, 5, 19, 45), (7, 5, 1, 1)),
    ("Conv<group=4>(x, w, b)", (1, 12, 1, 133), (20, 3, 1, 1)),
    ("Conv<pads=[1, 2, 0, 1], dilations=[2, 2]>(x, w, b)", (1, 3, 17, 45), (5, 3, 3, 3)),
    ("Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w, b)", (2, 5, 30, 61), (3, 5, 3, 3)),
    ("Conv<pads=[0, 3, 0, 3], strides=[1, 3]>(x, w, b)", (1, 4, 1, 200), (2, 4, 1, 7)),
    ("Conv<group=6, pads=[2, 2, 2, 2]>(x, w, b)", (3, 6, 21, 67), (6, 1, 5, 5)),
    ("Conv<group=6, pads=[1, 1, 1, 1], strides=[2, 2]>(x, w, b)", (1, 6, 14, 14), (12, 1, 3, 3)),
    ("ConvTranspose<strides=[2, 2]>(x, w, b)", (2, 6, 9, 29), (6, 5, 2, 2)),
    ("ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w, b)", (1, 6, 9, 31), (6, 3, 4, 4)),
    ("ConvTranspose<strides=[2, 2]>(x, w, b)", (1, 4, 11, 30), (4, 2, 3, 3)),
    ("ConvTranspose<strides=[1, 4]>(x, w, b)", (1, 9, 1, 77), (9, 3, 1, 8)),
    ("MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x)", (2, 20, 7, 7), None),
    ("MaxPool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1>(x)", (1, 5, 28, 70), None),
    ("MaxPool<kernel_shape=[2, 2], dilations=[2, 3], strides=[1, 2]>(x)", (1, 5, 12, 37), None),
    ("AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x)", (1, 9, 14, 18), None),
    (
        "AveragePool<kernel_shape=[3, 4], strides=[3, 4], pads=[1, 2, 1, 1], count_include_pad=1>(x)",
        (2, 3, 20, 90),
        None,
    ),
]


def layer(node, shape, weights):
    rng = np.random.default_rng(0)
    outputs = weights and weights["Transpose" in node]
    constants = {"w": rng.standard_normal(weights, "f4"), "b": rng.standard_normal(outputs, "f4")} if weights else {}
    signature = f"float{list(shape)} x"
    return model(signature, f"sums = {node} y = LeakyRelu(sums)", **constants), rng.standard_normal(shape, "f4")


@pytest.mark.parametrize(("node", "shape", "weights"), LAYERS)
def test_results(node, shape, weights):
    proto, x = layer(node, shape, weights)
    (expected,) = in_onnx_runtime(proto, {"x": x})
    for actual in guards.results_of(delegate.onnx.load(proto), {"x": x}):  # loads must leave out the padding
        np.testing.assert_allclose(actual["y"], expected, rtol=0, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize(("node", "shape", "weights"), LAYERS)
def test_nothing_is_padded_or_transposed(node, shape, weights):
    graph = simplify(delegate.onnx.load(layer(node, shape, weights)[0]), create_backend("CpuAcc", Options()))
    kinds = [step.label.split()[0] for step in steps_for(graph, named_target("avx512"))]
    assert "PlaneWindows" in kinds
    assert kinds.count("Map") <= 1  # the activation, or the pixels that a pointwise layer with strides reads
