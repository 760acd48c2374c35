"""Ops with weights: what one comparison with LiteRT does not show."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import delegate
from delegate import ops
from delegate.graph import Quantization
from delegate.testing import Kind, Model, open_interpreter
from delegate.testing.runner import invoke


def run(backend, graph, result, **inputs):
    graph.output("y", result)
    return delegate.load(graph, backends=[backend]).run(inputs)["y"]


def test_a_product_over_nothing_is_zero(backend):
    graph = delegate.Graph()
    y = graph.apply(ops.BatchMatMul(), graph.input("a", (2, 3, 0), "float32"), graph.input("b", (2, 0, 4), "float32"))
    result = run(backend, graph, y, a=np.empty((2, 3, 0), np.float32), b=np.empty((2, 0, 4), np.float32))
    np.testing.assert_array_equal(result, np.zeros((2, 3, 4)))


def test_dynamic_range_follows_weights_that_change(backend):
    """LiteRT keeps the sums of the first weights that it sees. These rows quantise without loss."""
    graph = delegate.Graph()
    x, weights = graph.input("x", (2, 3), "float32"), graph.input("w", (4, 3), "int8", Quantization(0.5))
    graph.output("y", graph.apply(ops.FullyConnected(asymmetric=True), x, weights))
    network = delegate.load(graph, backends=[backend])
    rows, rng = np.array([[-55, 200, 7], [0, 510, 2]], np.float32), np.random.default_rng(0)
    for _ in range(2):
        values = rng.integers(-128, 128, (4, 3), np.int8)
        np.testing.assert_array_equal(network.run({"x": rows, "w": values})["y"], rows @ values.T / 2)


def test_dynamic_range_scales_each_row_of_several_batch_axes(backend):
    """LiteRT mixes up the rows' scales here. These rows quantise without loss."""
    rng = np.random.default_rng(0)
    rows = rng.integers(-127, 128, (2, 3, 2, 5)).astype(np.float32)
    rows[..., 0] = 127
    rows *= 2.0 ** rng.integers(-3, 4, (2, 3, 2, 1))
    weights = rng.integers(-127, 128, (2, 3, 5, 4), np.int8)
    graph = delegate.Graph()
    b = graph.constant(weights, quantization=Quantization(1))
    y = graph.apply(ops.BatchMatMul(), graph.input("a", rows.shape, "float32"), b)
    graph.output("y", y)
    network = delegate.load(graph, [backend], asymmetric_activations=False)
    np.testing.assert_array_equal(network.run({"a": rows})["y"], rows @ weights)


def test_transposed_convolution_with_explicit_padding(backend):
    graph = delegate.Graph()
    op = ops.TransposeConv2D(stride=(1, 2), padding=((0, 0), (2, 0)), size=(1, 5))
    weights = graph.constant(np.reshape([1, 10, 100], (1, 1, 3, 1)), "float32")
    y = graph.apply(op, graph.input("x", (1, 1, 3, 1), "float32"), weights)
    result = run(backend, graph, y, x=np.array([1, 2, 3], np.float32).reshape(1, 1, 3, 1))
    assert result.ravel().tolist() == [102, 20, 203, 30, 300]


@pytest.mark.parametrize(
    ("op", "shapes", "problem"),
    [
        (ops.BatchMatMul(), [(2, 3), (4, 2)], "rows of 3 cannot be multiplied by columns of 4"),
        (ops.BatchMatMul(), [(2, 2, 3), (3, 3, 2)], "do not broadcast"),
        (ops.BatchMatMul(dtype="int32"), [(2, 3), (3, 2)], "the result cannot be int32"),
        (ops.FullyConnected(dtype="int16"), [(2, 3), (4, 3)], "the result cannot be int16"),
        (ops.TransposeConv2D(size=(9, 9)), [(1, 4, 4, 2), (3, 2, 2, 2)], r"needs an input of extents \[8, 8\]"),
        (ops.TransposeConv2D(size=(5,)), [(1, 4, 4, 2), (3, 2, 2, 2)], "the size needs 2 positive extents"),
        (ops.Conv3D(), [(1, 4, 4, 4, 2), (1, 1, 1, 3, 2)], "must have 2 input channels"),
        (ops.Lstm(), [(1, 2), (1, 3), (1, 3)], "need 15 inputs"),
        (ops.Lstm(), [(1, 2), (1, 4), (1, 3), *[(3, 2), (3, 3), (3,)] * 4], "must have 3 elements"),
        (ops.Svdf(rank=2), [(1, 2), (1, 6), (3, 2), (3, 2)], "the rank must divide the 3 filters"),
    ],
)
def test_what_is_not_defined_is_refused(op, shapes, problem):
    graph = delegate.Graph()
    inputs = [graph.input(f"x{index}", shape, "float32") for index, shape in enumerate(shapes)]
    with pytest.raises(delegate.DelegateError, match=problem):
        graph.add_node(op, *inputs)


def test_a_dead_channel_may_have_the_scale_0(backend):
    model, kind, placeholder = Model(), Kind.of("int8"), np.float32(0.0123)
    weights = model.random_constant((3, 1, 1, 4), Kind.quantized("int8", Quantization([0.01, placeholder, 0.02])))
    inputs = [model.input((1, 2, 2, 4), kind), weights, model.constant([5, 900, -5])]
    model.op("CONV_2D", inputs, kind, schema.Conv2DOptionsT(strideW=1, strideH=1))
    content, x = model.serialize().replace(placeholder.tobytes(), bytes(4)), model.random_inputs()
    results = []
    for ours in None, delegate.Delegate([backend], disable_tflite_runtime_fallback=True):
        interpreter = open_interpreter(content, ours)
        interpreter.allocate_tensors()
        results += invoke(interpreter, x)
    np.testing.assert_array_equal(*results)
    assert (results[1][..., 1] == kind.quantization.zero_points[0]).all()
