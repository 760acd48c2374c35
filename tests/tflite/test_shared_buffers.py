"""One buffer as both an input and an output, as programs give it for a language model's cache."""

import numpy as np
import pytest
from helpers import FLOAT

import delegate
from delegate import ops
from delegate.backend import Options, create_backend
from delegate.testing import Kind, Model

SHAPE = (300, 64)


def updated(model, cache, row, position):
    return model.op("DYNAMIC_UPDATE_SLICE", [cache, row, position], FLOAT)


def shifted(model, cache, row, position):
    """Reads the old cache after the new one was written."""
    backwards = model.op("REVERSE_V2", [cache, model.constant([0])], FLOAT)
    backwards.shape = SHAPE
    return updated(model, backwards, row, position)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("step", "order"), [(updated, 1), (shifted, -1)])
def test_each_run_sees_what_the_last_one_left(backend, tmp_path, step, order, threads):
    model = Model()
    operands = model.input(SHAPE, FLOAT), model.input((1, 64), FLOAT), model.input((2,), Kind.of("int32"))
    step(model, *operands).shape = SHAPE
    (tmp_path / "model.tflite").write_bytes(model.serialize())
    compiled = delegate.compiled_model(tmp_path / "model.tflite", [backend], number_of_threads=threads)
    cache, row, position = inputs = compiled.create_input_buffers(0)
    expected = FLOAT.random(SHAPE, model.rng)
    cache.write(expected.ravel())
    for turn in range(5):
        expected = expected[::order].copy()
        expected[7 * turn] = turn
        row.write(np.full(64, turn, np.float32))
        position.write(np.int32([7 * turn, 0]))
        compiled.run_by_index(0, inputs, [cache])
        np.testing.assert_array_equal(cache.read(expected.size, np.float32), expected.ravel())


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize(("read_again", "in_place"), [("new", {1: 0}), ("old", {})])
def test_a_cache_is_updated_in_place_unless_its_old_contents_are_read(read_again, in_place):
    graph = delegate.Graph()
    row, old = graph.input("row", (1, 64), "float32"), graph.input("cache", SHAPE, "float32")
    new = graph.apply(ops.UpdateSlice(), old, row, graph.input("position", (2,), "int32"))
    graph.output("cache", new)
    graph.output("sum", graph.apply(ops.Sum((0,)), new if read_again == "new" else old))
    assert create_backend("CpuAcc", Options()).compile(graph).in_place == in_place
