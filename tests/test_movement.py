"""The ops that move data, where the graph API can say more than a TFLite model."""

import numpy as np
import pytest

import delegate
from delegate import ExecutionError, Graph, GraphError, ops

CUBE = np.arange(2 * 3 * 20, dtype=np.float32).reshape(2, 3, 20)


def load(backend, op, *arrays):
    """A function from arrays like these to the op's result."""
    graph = Graph()
    graph.output("y", graph.apply(op, *(graph.input(str(i), x.shape, x.dtype) for i, x in enumerate(arrays))))
    network = delegate.load(graph, [backend])
    return lambda *values: network.run({str(i): x for i, x in enumerate(values)})["y"]


def assert_gives(expected, backend, op, *arrays):
    actual = load(backend, op, *arrays)(*arrays)
    assert (actual.shape, actual.dtype, actual.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())


@pytest.mark.parametrize("dtype", ["float32", "float16", "float8_e4m3fnuz"])
def test_gather_nd_gives_a_diagonal(backend, dtype):
    table = np.array([[1, 2], [3, 4]], dtype)
    assert_gives(np.array([1, 4], dtype), backend, ops.GatherNd(), table, np.array([[0, 0], [1, 1]], np.int64))


def test_gather_nd_keeps_batches_apart(backend):
    indices = np.array([[[2], [-3]], [[-1], [1]]])
    expected = np.stack([CUBE[0, [2, 0]], CUBE[1, [2, 1]]])
    assert_gives(expected, backend, ops.GatherNd(batch_dims=1, negative_indices=True), CUBE, indices)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_elements_follows_any_axis(backend, axis):
    shape, extent = [2, 2, 17], CUBE.shape[axis]
    shape[axis] = 5
    indices = np.random.default_rng(0).integers(-extent, extent, shape)
    part = CUBE[tuple(slice(None if other == axis % 3 else n) for other, n in enumerate(shape))]
    assert_gives(np.take_along_axis(part, indices, axis), backend, ops.GatherElements(axis, True), CUBE, indices)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "uint64"])
def test_indices_may_be_any_integers(backend, dtype):
    assert_gives(CUBE[:, :, [19, 0]], backend, ops.Gather(2), CUBE, np.array([19, 0], dtype))


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "uint16", "uint64", "float64", "complex64"])
def test_every_bit_of_any_type_is_moved(backend, dtype):
    x = np.random.default_rng(0).integers(0, 256, (3, 17 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    assert_gives(x.T, backend, ops.Transpose((1, 0)), x)
    expected = np.concatenate([np.zeros((1, 17), dtype), x])
    assert_gives(expected, backend, ops.Pad(((1, 0), (0, 0))), x)


@pytest.mark.parametrize("mode", ["edge", "wrap"])
def test_padding_has_the_modes_of_numpy(backend, mode):
    paddings = ((0, 0), (3, 1), (2, 17))
    assert_gives(np.pad(CUBE, paddings, mode), backend, ops.Pad(paddings, mode), CUBE)


def test_a_backward_slice_moves_by_its_offsets(backend):
    op = ops.Slice((0, 1, 0), (1, 2, 4), (1, -1, -3))
    assert_gives(CUBE[1:, 2:0:-1, 9::-3], backend, op, CUBE, np.array([1, 1, 9]))


# For each op: its inputs around one index, the valid indices, and the shape that the index is spread over.
INDEXED = {
    "gather": (ops.Gather(1), lambda i: (CUBE, i), range(3), (2,)),
    "gather_from_end": (ops.Gather(1, negative_indices=True), lambda i: (CUBE, i), range(-3, 3), (2,)),
    "gather_nd": (ops.GatherNd(), lambda i: (CUBE, i), range(2), (4, 2)),
    "gather_elements": (ops.GatherElements(2), lambda i: (CUBE, i), range(20), (2, 3, 17)),
    "scatter_nd": (ops.ScatterNd((4, 3, 20)), lambda i: (i, CUBE), range(4), (2, 1)),
    "slice": (ops.Slice((0, 0, 0), (1, 2, 19)), lambda i: (CUBE, i), range(2), (3,)),
    "update_slice": (ops.UpdateSlice(), lambda i: (CUBE, CUBE[1:, 1:, 1:], i), range(2), (3,)),
    "reverse_sequence": (ops.ReverseSequence(1), lambda i: (CUBE, i), range(4), (2,)),
}


@pytest.mark.parametrize(("op", "arguments", "valid", "shape"), INDEXED.values(), ids=INDEXED)
def test_an_index_out_of_range_is_an_error_of_that_run(backend, op, arguments, valid, shape):
    indices = np.zeros(shape, np.int64)
    run, reference = (load(name, op, *arguments(indices)) for name in (backend, "CpuRef"))
    position = (-1,) * (len(shape) - 1) + (0,)
    for wrong in (valid.start - 1, valid.stop, 2**32, -(2**63), 2**63 - 1):
        indices[position] = wrong
        with pytest.raises(ExecutionError, match=f"{op.name}.*out of range"):
            run(*arguments(indices))
    for right in (valid[0], valid[-1]):
        indices[position] = right
        np.testing.assert_array_equal(run(*arguments(indices)), reference(*arguments(indices)))


@pytest.mark.parametrize(
    ("op", "arrays", "message"),
    [
        (ops.Gather(), (CUBE, CUBE), "must hold integers"),
        (ops.Gather(), (CUBE[:0], np.zeros(1, int)), "empty tensor"),
        (ops.GatherNd(), (CUBE, np.zeros(4, int)), "longer than the input has axes"),
        (ops.GatherElements(0), (CUBE, np.zeros((2, 4, 1), int)), "along axis 0 only"),
        (ops.Transpose((0, 1, 1)), (CUBE,), "each axis once"),
        (ops.Concatenate(1), (CUBE, CUBE[:1]), "along axis 1 only"),
        (ops.Slice((0, 2, 0), (1, 2, 1)), (CUBE,), "do not lie within axis 1"),
        (ops.Pad(((2, 0), (0, 0), (0, 0)), "reflect"), (CUBE,), "needs an extent of 3"),
        (ops.BroadcastTo((3, 20)), (CUBE,), "cannot broadcast"),
        (ops.SpaceToBatch((2,), ((0, 0),)), (CUBE,), "do not divide into blocks"),
    ],
)
def test_what_is_undefined_is_refused(op, arrays, message):
    with pytest.raises(GraphError, match=message):
        load("CpuRef", op, *arrays)
