"""Pools, reductions, resizes, searches and detection: what a comparison with LiteRT does not show."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import delegate
from delegate import ExecutionError, GraphError, ops
from delegate.graph import Quantization
from delegate.testing import DeclinedError, Kind, Model, check

BYTES = Quantization(0.5, 10)


def build(op, *arrays, quantization=None):
    graph = delegate.Graph()
    inputs = [graph.input(str(index), x.shape, x.dtype, quantization) for index, x in enumerate(arrays)]
    return graph, graph.add_node(op, *inputs).outputs


def run(backend, op, *arrays, quantization=None):
    graph, outputs = build(op, *arrays, quantization=quantization)
    for index, output in enumerate(outputs):
        graph.output(str(index), output)
    results = delegate.load(graph, backends=[backend]).run({str(index): x for index, x in enumerate(arrays)})
    return results["0"] if len(outputs) == 1 else list(results.values())


def floats(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.MaxPool((2,), dilation=(3,), padding=((1, 2),)), [6, 8, 10, 6, 8]),
        (ops.AveragePool((2,), dilation=(3,), padding=((1, 2),)), [6, 5, 7, 6, 8]),
        (ops.AveragePool((2,), dilation=(3,), padding=((1, 2),), count_padding=True), [3, 5, 7, 3, 4]),
        (ops.AveragePool((2,), (3,), padding=((2, 0),), count_padding=True), [0, 5]),
    ],
)
def test_pools_take_dilation_and_explicit_padding(backend, op, expected):
    x = floats([2, 4, 6, 8, 10]).reshape(1, 5, 1)
    assert run(backend, op, x).ravel().tolist() == expected
    stored = run(backend, op, (2 * x + 10).astype(np.int8), quantization=BYTES)
    assert stored.ravel().tolist() == [2 * value + 10 for value in expected]


@pytest.mark.parametrize(("dtype", "count"), [("uint8", 4095), ("uint8", 4096), ("int8", 49), ("int16", 15)])
def test_an_average_rounds_rightly_on_both_sides_of_a_half(backend, dtype, count):
    limits = np.iinfo(dtype)
    bases = np.linspace(limits.min, limits.max - 1, 32).astype(int)
    raised = np.arange(count)[:, None] < count // 2 + np.arange(-1, 2)
    x = (bases + raised[..., None]).reshape(1, count, -1)
    mean = x.mean(1, keepdims=True)
    result = run(backend, ops.AveragePool((count,)), x.astype(dtype), quantization=Quantization(1))
    np.testing.assert_array_equal(result, np.trunc(mean + np.copysign(0.5, mean)))


def test_a_reduction_takes_all_axes_by_default(backend):
    assert run(backend, ops.Mean(), np.array([[-1, -2], [-3, -5]], np.int32)) == -2


def test_softmax_takes_any_axis(backend):
    x = np.log(floats([[1, 2, 5], [3, 2, 15]]))
    np.testing.assert_allclose(run(backend, ops.Softmax(axis=0), x), [[0.25, 0.5, 0.25], [0.75, 0.5, 0.75]], 1e-6)


@pytest.mark.parametrize(("length", "expected"), [(256, 1), (511, 1), (513, 0), (5000, 0)])
def test_a_flat_quantised_softmax_of_any_length(backend, length, expected):
    """LiteRT aborts the process once the powers add up to 512."""
    result = run(backend, ops.Softmax(), np.zeros(length, np.uint8), quantization=BYTES)
    assert set(result.tolist()) == {expected}


def test_a_resize_stays_within_its_input(backend):
    """The step of 2.56 / 1024 is rounded up to 3, with which LiteRT reads past the end."""
    result = run(backend, ops.ResizeBilinear(size=(1, 2000)), np.arange(5, dtype=np.int8).reshape(1, 1, 5, 1))
    assert set(result.ravel()[1400:].tolist()) == {4}


@pytest.mark.parametrize("dtype", ["bool", "int64", "float16"])
def test_nearest_neighbor_moves_any_type(backend, dtype):
    x = np.array([[1, 0], [0, 3]], dtype)
    result = run(backend, ops.ResizeNearestNeighbor(size=(3, 4)), x.reshape(1, 2, 2, 1))
    np.testing.assert_array_equal(result[0, ..., 0], x[[0, 0, 1]][:, [0, 0, 1, 1]])


@pytest.mark.parametrize("dtype", ["int16", "uint16", "uint32", "int64"])
def test_the_first_extreme_of_other_integers(backend, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([1, high - 1, high, low, high, low], dtype)
    assert (run(backend, ops.ArgMax(), x), run(backend, ops.ArgMin(), x)) == (2, 3)


def test_nan_loses_wherever_it_stands(backend):
    x = np.full((20, 20), np.nan, np.float32)
    np.fill_diagonal(x, -np.inf)
    for op in (ops.ArgMax(), ops.ArgMin()):
        assert run(backend, op, x).tolist() == list(range(20))


@pytest.mark.parametrize("values", [[[0, 3, 0], [5, 0, 7]], [0, 0], np.zeros((0, 2))], ids=["some", "none", "empty"])
def test_non_zero_is_trimmed_to_its_count(backend, values):
    x = floats(values)
    graph, (coordinates, count) = build(ops.NonZero(), x)
    graph.output("y", coordinates, length=count)
    np.testing.assert_array_equal(delegate.load(graph, backends=[backend]).run({"0": x})["y"], np.argwhere(x))


def test_suppression_prefers_the_earlier_of_equals(backend):
    boxes = floats([[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3]])
    results = run(backend, ops.NonMaxSuppression(3), boxes, floats([1, 1, 1]), floats(0.5), floats(0))
    assert [result.tolist() for result in results] == [[0, 2, 0], [1, 1, 0], 2]


def test_suppression_of_no_boxes(backend):
    results = run(backend, ops.NonMaxSuppression(2), floats([]).reshape(0, 4), floats([]), floats(0.5), floats(0))
    assert [result.tolist() for result in results] == [[0, 0], [0, 0], 0]


def test_a_negative_sigma_is_an_error(backend):
    with pytest.raises(ExecutionError, match="cannot be negative"):
        run(backend, ops.NonMaxSuppression(1), *map(floats, ([[0, 0, 1, 1]], [1], 0.5, 0, -1)))


def test_a_negative_anchor_is_an_error(backend):
    with pytest.raises(ExecutionError, match="negative size"):
        run(backend, ops.DetectionPostProcess(1, 1, 0, 0.5), *map(floats, ([[[0] * 4]], [[[1]]], [[0, 0, -1, 1]])))


@pytest.mark.parametrize(
    ("op", "shape", "problem"),
    [
        (ops.MaxPool((2, 2), padding=((2, 0), (0, 0))), (1, 4, 4, 1), "wholly in the padding"),
        (ops.AveragePool((2, 2)), (1, 4, 1), "values per attribute"),
        (ops.Sum((2,)), (3, 3), "out of range"),
        (ops.ReduceAll(), (3,), "must be bool"),
        (ops.Softmax(dtype="int16"), (3,), "cannot be int16"),
        (ops.ResizeBilinear((0, 2)), (1, 2, 2, 1), "positive"),
        (ops.ResizeBilinear((2, 2), True, True), (1, 2, 2, 1), "exclude"),
        (ops.ArgMax(), (3, 0), "nothing to choose"),
        (ops.TopK(4), (3,), "cannot take 4 of 3"),
        (ops.TopK(1, "int16"), (40000,), "cannot hold every index"),
        (ops.Rfft2D((1, 0)), (1, 12), "must be positive"),
    ],
)
def test_what_is_undefined_is_refused(op, shape, problem):
    with pytest.raises(GraphError, match=problem):
        build(op, np.zeros(shape, np.float32))


def test_softmax_refuses_another_output_scale():
    graph = delegate.Graph()
    with pytest.raises(GraphError, match=r"must have scale 0\.00390625"):
        graph.apply(ops.Softmax(), graph.input("x", (3,), "uint8", BYTES), quantization=BYTES)


@pytest.mark.parametrize("options", [b"", b"\xff" * 9, flexbuffers.Dumps([1]), flexbuffers.Dumps({"ksize": "wide"})])
def test_unreadable_custom_options_are_a_reason_to_decline(options, host):
    model = Model()
    x = model.input((1, 1, 1, 1, 1), Kind.of("float32"))
    model.op("MaxPool3D", [x], x.kind, bytes(options))
    model.expected = lambda values: [values]
    with pytest.raises(DeclinedError, match="no valid option 'ksize'"):
        check(model, "CpuRef", host)
