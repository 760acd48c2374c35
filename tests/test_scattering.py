"""Bad indices of the ops that scatter, and the expansions that serve backends without kernels for them."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT

from delegate import Delegate
from delegate.testing import Kind, Model, all_cases, open_interpreter
from delegate.testing.families.stablehlo import body
from delegate.testing.model import WithBody
from delegate.testing.runner import check, invoke

INDEX = Kind.of("int32")


def unsorted_segments(model, indices):
    model.op("UNSORTED_SEGMENT_MAX", [model.constant([1, 2, 3], FLOAT), indices, model.constant(3)], FLOAT)


def segment_sum(model, indices):
    model.op("SEGMENT_SUM", [model.constant([1, 2, 3], FLOAT), indices], FLOAT)


def sparse_to_dense(model, indices):
    inputs = [indices, model.constant([3]), model.constant([1, 2, 3], FLOAT), model.constant(0, FLOAT)]
    model.op("SPARSE_TO_DENSE", inputs, FLOAT, schema.SparseToDenseOptionsT())


def sparse_lookup(model, keys):
    bags, weights = model.constant([[0, 0], [1, 0], [2, 0]]), model.constant([1, 1, 1], FLOAT)
    inputs = [keys, bags, model.constant([3, 1]), weights, model.constant([[1], [2], [3]], FLOAT)]
    model.op("EMBEDDING_LOOKUP_SPARSE", inputs, FLOAT, schema.EmbeddingLookupSparseOptionsT())


@pytest.mark.parametrize(
    ("build", "bad"),
    [
        (unsorted_segments, [[0, 3, 1], [0, 0, 2**31 - 1]]),
        (segment_sum, [[1, 1, 2], [-1, 0, 1], [0, 2, 2], [0, 1, 0], [0, 0, 2**31 - 1], [0, 0, -(2**31)]]),
        (sparse_to_dense, [[0, 3, 1], [0, -1, 1], [-(2**31), 0, 0]]),
        (sparse_lookup, [[0, 3, 1], [0, -1, 1]]),
    ],
)
def test_a_bad_index_is_an_error_of_that_run_as_it_is_in_litert(backend, build, bad):
    model = Model()
    build(model, model.input((3,), INDEX))
    for ours in None, Delegate([backend], disable_tflite_runtime_fallback=True):
        interpreter = open_interpreter(model.serialize(), ours, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
        interpreter.allocate_tensors()
        for indices in bad:
            with pytest.raises(RuntimeError, match="out of range" if ours else None):
                invoke(interpreter, [np.array(indices, np.int32)])
        assert invoke(interpreter, [np.arange(3, dtype=np.int32)])[0].ravel().tolist() == [1, 2, 3]


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize("name", ["stablehlo_scatter-float32", "stablehlo_scatter-narrow", "unique"])
def test_the_nine_primitives_are_enough(monkeypatch, name):
    monkeypatch.setattr("delegate_backends.cpuacc.compiler.OPTIONAL_PRIMITIVES", ())
    check(next(case for case in all_cases() if case.name == name).model(), "CpuAcc")


def test_indices_need_no_axis_for_vectors_of_one_element(backend):
    """LiteRT reads past the indices' shape for these, so the answers are StableHLO's."""
    model = Model()
    x, indices = model.constant([1, 2, 3], FLOAT), model.input((2,), INDEX, [2, 0])
    model.op("STABLEHLO_GATHER", [x, indices], FLOAT, schema.StablehloGatherOptionsT([], [0], [0], 1, [1]))
    options = schema.StablehloScatterOptionsT(False, [], [0], [0], 1)
    called = WithBody(options, "updateComputationSubgraphIndex", body("", FLOAT))
    model.op("STABLEHLO_SCATTER", [x, indices, model.constant([7, 8], FLOAT)], FLOAT, called)
    model.expected = lambda _: [[3, 1], [8, 2, 7]]
    check(model, backend)


def test_a_sparse_lookup_drops_what_lies_in_no_bag_and_takes_the_bags_in_any_order(backend):
    model = Model()
    bags = model.input((5, 2), INDEX, [[1, 0], [0, 0], [1, 1], [3, 0], [-1, 0]])
    inputs = [model.constant(range(5)), bags, model.constant([3, 2]), model.constant([1, 1, 3, 1, 1], FLOAT)]
    table = model.constant([[4], [5], [8], [100], [100]], FLOAT)
    options = schema.EmbeddingLookupSparseOptionsT(schema.CombinerType.MEAN)
    model.op("EMBEDDING_LOOKUP_SPARSE", [*inputs, table], FLOAT, options)
    model.expected = lambda _: [[[5], [7], [0]]]
    check(model, backend)
