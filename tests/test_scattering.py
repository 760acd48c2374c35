"""Bad indices of the ops that scatter, and the expansions that serve backends without kernels for them."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT

from delegate import Delegate
from delegate.testing import Kind, Model, all_cases, open_interpreter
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
