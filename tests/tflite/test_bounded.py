"""Tensors whose number of rows depends on the data: they stay in one partition, and may be empty."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import BOOL, FLOAT, INT, add, calls_of

from delegate import Delegate, tools
from delegate.testing import Kind, Model, Tolerance, assert_matches, open_interpreter
from delegate.testing.runner import invoke, reference_outputs
from delegate.tflite.run.node import DelegateNode
from delegate_backends.cpuacc.link import steps

LONG = Kind.of("int64")
BOXES = 40
THRESHOLDS = (0, 9, -9, 2, 9, 3)  # some, none and all of the scores pass


def gather(model, table, indices, axis=0):
    return model.op("GATHER", [table, indices], table.kind, schema.GatherOptionsT(axis))


def candidates(count=BOXES):
    """A model of boxes, scores and a threshold, with the positions, the boxes and the scores that pass."""
    model = Model()
    boxes, scores = model.input((count, 4), FLOAT), model.input((count,), FLOAT)
    where = model.op("WHERE", [model.op("GREATER", [scores, model.input((), FLOAT)], BOOL)], LONG)
    indices = model.op("RESHAPE", [where, model.constant([-1])], LONG)
    return model, indices, gather(model, boxes, indices), model.op("GATHER_ND", [scores, where], FLOAT)


def chosen(model, boxes, scores, limit):
    thresholds = [model.constant(value, "float32") for value in (0.3, -1)]
    padded, count = model.node("NON_MAX_SUPPRESSION_V4", [boxes, scores, limit, *thresholds], [INT, INT])
    size = model.op("RESHAPE", [count, model.constant([1])], INT)
    return model.op("SLICE", [padded, model.constant([0]), size], INT)


def detector(count=BOXES):
    model, _, boxes, scores = candidates(count)
    classes = model.op("ARG_MAX", [boxes, model.constant(1)], LONG, schema.ArgMaxOptionsT(schema.TensorType.INT64))
    best = chosen(model, boxes, scores, model.constant(12))
    model.outputs = [*(gather(model, table, best) for table in (boxes, scores, classes)), best]
    return model


def row_by_row(count=BOXES):
    model, indices, boxes, scores = candidates(count)
    bounds = [model.constant(vector) for vector in ([0, 1], [0, 3], [1, 1])]
    middle = model.op("STRIDED_SLICE", [boxes, *bounds], FLOAT, schema.StridedSliceOptionsT(1, 1))
    column = model.op("EXPAND_DIMS", [scores, model.constant(1)], FLOAT)
    joined = model.op("CONCATENATION", [add(model, middle, column), column], FLOAT, schema.ConcatenationOptionsT(1))
    model.op("REDUCE_MAX", [joined, model.constant([1])], FLOAT, schema.ReducerOptionsT())
    model.op("RESHAPE", [gather(model, boxes, model.constant([3, 0]), 1), model.constant([-1])], FLOAT)
    model.op("FLOOR_MOD", [indices, model.constant(7, "int64")], LONG)
    return model


def beside_a_loop(count):
    """CpuAcc makes a loop of a recurrent layer with this many steps."""
    model = row_by_row(count)
    weights = [model.constant(np.full(shape, 0.25), "float32") for shape in ((2, 2), (2, 2), (2,))]
    sequence = model.op("ADD", [model.constant(np.ones((1, 40, 2)), "float32"), model.inputs[2]], FLOAT)
    operands = [sequence, *weights, model.tensor((1, 2), FLOAT, variable=True)]
    model.op("UNIDIRECTIONAL_SEQUENCE_RNN", operands, FLOAT, schema.SequenceRNNOptionsT())
    return model


def across_rows():
    """Each of these needs the real shape. The division would fail on a row that does not count."""
    model, indices, boxes, scores = candidates()
    model.op("SUM", [boxes, model.constant([0])], FLOAT, schema.ReducerOptionsT())
    model.op("CONCATENATION", [scores, scores], FLOAT, schema.ConcatenationOptionsT(0))
    model.op("SHAPE", [boxes], INT, schema.ShapeOptionsT(schema.TensorType.INT32))
    add(model, model.op("EXPAND_DIMS", [scores, model.constant(1)], FLOAT), scores)
    positive = model.op("CAST", [model.op("GREATER", [scores, model.inputs[2]], BOOL)], INT)
    model.op("FLOOR_DIV", [model.op("CAST", [indices], INT), positive], INT)
    return model


def suppression_in_a_later_partition():
    model, _, boxes, scores = candidates()
    backwards = [model.op("REVERSE_V2", [x, model.constant([0])], FLOAT) for x in (boxes, scores)]
    gather(model, backwards[0], chosen(model, *backwards, model.constant(5)))
    return model


def assert_like_the_reference(model, backend, host, thresholds, **options):
    runs = [[*model.random_inputs()[:2], np.float32(threshold)] for threshold in thresholds]
    expected = reference_outputs(model, runs)
    delegate = Delegate([backend], disable_tflite_runtime_fallback=True, **options)
    interpreter = open_interpreter(model.serialize(), delegate, host)
    interpreter.allocate_tensors()
    for inputs, wanted in zip(runs, expected, strict=True):
        invoke(interpreter, inputs)
        for detail, array in zip(interpreter.get_output_details(), wanted, strict=True):
            assert_matches(interpreter.get_tensor(detail["index"]), array, Tolerance(of_largest=2e-6))


@pytest.mark.parametrize("build", [detector, row_by_row])
def test_any_count_runs_the_same_code(backend, host, monkeypatch, variants_made, build):
    through_python = calls_of(monkeypatch, DelegateNode, "select")
    assert_like_the_reference(build(), backend, host, THRESHOLDS)
    assert len(variants_made) == 1
    assert backend != "CpuAcc" or len(through_python) == 1


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize(
    ("build", "count", "threads"),
    [(detector, 700, 1), (row_by_row, 700, 1), (row_by_row, 20_001, 3), (beside_a_loop, 700, 1)],
)
def test_rows_that_do_not_count_are_left_out(host, monkeypatch, tmp_path, build, count, threads):
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path))
    shortened = calls_of(monkeypatch, steps, "by_walks")
    assert_like_the_reference(build(count), "CpuAcc", host, THRESHOLDS, number_of_threads=threads)
    assert len(shortened) >= 3


@pytest.mark.only_on("CpuAcc")
def test_verify_does_not_blame_rows_that_do_not_count(tmp_path):
    model = row_by_row(700)
    reference_outputs(model, [model.random_inputs()])  # which fills in the shapes
    (tmp_path / "model.tflite").write_bytes(model.serialize())
    assert tools.verify(tmp_path / "model.tflite", "CpuAcc").ok


@pytest.mark.parametrize("build", [across_rows, suppression_in_a_later_partition])
def test_other_nodes_get_the_real_shape(backend, host, build):
    assert_like_the_reference(build(), backend, host, THRESHOLDS[:2])


def squeezed(model, boxes, _scores):
    """With no axis named, the rows' axis goes too if there is one row."""
    model.op("SQUEEZE", [boxes], FLOAT, schema.SqueezeOptionsT())


def first_rows(model, boxes, _scores):
    """It takes all the rows that there can be at the stored shape."""
    bounds = [model.constant([x]) for x in (0, 5, 1)]
    model.op("STRIDED_SLICE", [boxes, *bounds], FLOAT, schema.StridedSliceOptionsT())


def as_one_row(model, _boxes, scores):
    model.op("EXPAND_DIMS", [scores, model.constant(0)], FLOAT)


def as_columns(model, boxes, _scores):
    model.op("RESHAPE", [boxes, model.constant([1, -1])], FLOAT)


def in_pairs(model, boxes, _scores):
    model.op("ELU", [model.op("RESHAPE", [boxes, model.constant([-1, 2])], FLOAT)], FLOAT)


@pytest.mark.parametrize("tail", [squeezed, first_rows, as_one_row, as_columns, in_pairs])
def test_a_verdict_for_one_row_holds_for_any_number(backend, host, tail):
    model, _, boxes, scores = candidates(1)
    tail(model, boxes, scores)
    delegate = Delegate([backend], disable_tflite_runtime_fallback=True)
    interpreters = open_interpreter(model.serialize(), delegate, host), open_interpreter(model.serialize())
    for count, passing in (1, 1), (9, 7), (9, 1):
        scores = np.arange(count, dtype=np.float32)
        inputs, results = [scores[:, None] + np.float32([1, 2, 3, 4]), scores, np.float32(count - passing - 0.5)], []
        for interpreter in interpreters:
            for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
                interpreter.resize_tensor_input(detail["index"], array.shape)
            interpreter.allocate_tensors()
            results.append(invoke(interpreter, inputs)[-1])
        assert_matches(*results)


def test_a_table_may_be_empty_if_no_index_counts(backend, host):
    model, indices, _, _ = candidates()
    gather(model, model.input((0, 3), FLOAT), indices)
    interpreter = open_interpreter(model.serialize(), Delegate([backend], disable_tflite_runtime_fallback=True), host)
    interpreter.allocate_tensors()
    boxes, scores, _, table = model.random_inputs()
    invoke(interpreter, [boxes, scores, np.float32(9), table])
    assert interpreter.get_tensor(interpreter.get_output_details()[-1]["index"]).shape == (0, 3)
    with pytest.raises(RuntimeError, match="out of range"):
        invoke(interpreter, [boxes, scores, np.float32(-9), table])


def test_an_index_past_the_length_is_an_error(backend, host):
    model, _, boxes, _ = candidates()
    gather(model, boxes, model.constant([3]))
    interpreter = open_interpreter(model.serialize(), Delegate([backend]), host)
    interpreter.allocate_tensors()
    boxes, scores = model.random_inputs()[0], np.arange(BOXES, dtype=np.float32)
    assert_matches(invoke(interpreter, [boxes, scores, np.float32(BOXES - 4.5)])[-1], boxes[-1:])
    with pytest.raises(RuntimeError, match="out of range"):
        invoke(interpreter, [boxes, scores, np.float32(BOXES - 3.5)])


def test_a_detector_may_be_given_no_boxes_at_all(backend, host):
    model = detector()
    reference_outputs(model, [model.random_inputs()])  # which fills in the shapes
    interpreter = open_interpreter(model.serialize(), Delegate([backend]), host)
    inputs = [np.zeros(shape, np.float32) for shape in ((0, 4), (0,), ())]
    for detail, array in zip(interpreter.get_input_details()[:2], inputs, strict=False):
        interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for _ in range(2):
        invoke(interpreter, inputs)
        results = [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
        assert [result.shape for result in results] == [(0, 4), (0,), (0,), (0,)]
