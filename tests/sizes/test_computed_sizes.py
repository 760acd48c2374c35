"""Sizes stay open through loops, branches, inputs' values, floats and rows whose number depends on the data."""

import logging

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT, INT, feed, ints, with_regions
from tflite.dynamic_models import concatenate, loop
from tflite.open_models import WIDTH, Writer, length_of, op, open_input, rows, sliced, vector

from delegate import Delegate
from delegate.testing import Kind, Model, Tolerance, assert_matches, open_interpreter
from delegate.testing.runner import faults_as_errors

pytestmark = [pytest.mark.only_on("CpuAcc"), pytest.mark.hosted]
FIRST = [(40, 22), (61, 30), (53, 25)]
LATER = [(54, 26), (99, 41), (77, 23), (48, 33), (120, 37)]


def model_of(step):
    writer, main = Writer(0), Model()
    x, n = open_input(main), main.input((), INT)
    main.outputs = [writer.dense(main, step(writer, main, writer.dense(main, x, n), n), n)]
    return main.serialize(*writer.subgraphs)


def inputs_for(length, count):
    return [np.random.default_rng(length).normal(size=(length, WIDTH)).astype(np.float32), ints(count)]


@pytest.fixture
def walk(host, caplog):
    """Checks each run's results, and returns the log of each. No node may stay with the host or go back to it."""

    def walk(content, runs, backend="CpuAcc"):
        ours, logs = open_interpreter(content, Delegate(backend, disable_tflite_runtime_fallback=True), host), []
        for inputs in runs:
            caplog.clear()
            with caplog.at_level(logging.INFO, "delegate"), faults_as_errors():
                (actual,) = feed(ours, inputs)
            assert_matches(actual, feed(open_interpreter(content), inputs)[0], Tolerance(of_largest=1e-4))
            logs.append(caplog.text)
        return logs

    return walk


def in_floats(*steps):
    """`x[:int(f(length))]`, where each step is an op and its further operands."""

    def step(_writer, model, x, _n):
        value = op(model, "CAST", [length_of(model, x)], FLOAT, ())
        for name, *operands in steps:
            options = getattr(schema, f"{name.title()}OptionsT")() if name in ("ADD", "SUB", "MUL", "DIV") else None
            value = op(model, name, [value, *(model.constant(k, FLOAT) for k in operands)], FLOAT, (), options)
        return sliced(model, x, vector(model, op(model, "CAST", [value], INT, ())))

    return step


def masked_twice(writer, model, x, n):
    return writer.masked(model, rows(model, "NEG", [writer.masked(model, x, n)]), n)


def first_n_in_a_loop(writer, model, x, n):
    def turn(body, x, _i, count):
        return rows(body, "ADD", [x, writer.total(body, writer.first_n(body, x, count))], schema.AddOptionsT())

    return writer.loop(model, x, n, turn)


def by_the_data(then, otherwise):
    def step(writer, model, x, n):
        is_odd = op(model, "FLOOR_MOD", [n, model.constant(2)], INT, ())
        return writer.choose(model, x, n, is_odd, 1, then, otherwise)

    return step


def unchanged(body, x, _n):
    return rows(body, "NEG", [x])


def first_row_added(body, x, _n):
    first = op(body, "SLICE", [x, body.constant([0, 0]), body.constant([1, WIDTH])], FLOAT, (1, WIDTH))
    return rows(body, "ADD", [x, first], schema.AddOptionsT())


def twice_as_long(body, x, _n):
    return rows(body, "CONCATENATION", [x, x], schema.ConcatenationOptionsT(0))


def with_positions(_writer, model, x, _n):
    length = op(model, "CAST", [length_of(model, x)], FLOAT, ())
    places = op(model, "RANGE", [model.constant(0, FLOAT), length, model.constant(1, FLOAT)], FLOAT, (-1,))
    column = op(model, "RESHAPE", [op(model, "SIN", [places], FLOAT, (-1,)), model.constant([-1, 1])], FLOAT, (-1, 1))
    return rows(model, "ADD", [x, column], schema.AddOptionsT())


def best_rows(_writer, model, x, _n):
    options = schema.ArgMaxOptionsT(schema.TensorType.INT64)
    best = op(model, "ARG_MAX", [x, model.constant(0)], Kind.of("int64"), (WIDTH,), options)
    return rows(model, "GATHER", [x, best], schema.GatherOptionsT(0))


STEPS = {
    "trip count": Writer.row_by_row,
    "pad or trim": Writer.pad_or_trim,
    "first n": Writer.first_n,
    "first n in a loop": first_n_in_a_loop,
    "fraction": Writer.fraction,
    "ceiling": in_floats(("DIV", 3), ("CEIL",)),
    "rounded": in_floats(("SUB", 1), ("MUL", 0.5), ("ROUND",), ("MINIMUM", 45), ("MAXIMUM", 22)),
    "root": in_floats(("MUL", 20), ("SQRT",), ("FLOOR",), ("ADD", 0.5)),
    "range of floats": with_positions,
    "wide indices": best_rows,
    "masked": Writer.masked,
    "masked twice": masked_twice,
}


@pytest.mark.parametrize("name", STEPS)
def test_later_lengths_compile_nothing_and_need_no_python(walk, name):
    logs = walk(model_of(STEPS[name]), [inputs_for(*run) for run in FIRST + LATER])
    assert logs[len(FIRST) :] == [""] * len(LATER)


@pytest.mark.parametrize("name", ["trip count", "first n", "fraction"])
def test_a_later_interpreter_finds_the_open_code(walk, name):
    content = model_of(STEPS[name])
    walk(content, [inputs_for(*run) for run in FIRST])
    logs = "".join(walk(content, [inputs_for(*run) for run in FIRST[:2] + LATER]))
    assert "with open sizes from the cache" in logs
    assert "compiled" not in logs


def test_branches_of_two_shapes_are_each_compiled_once_for_all_lengths(walk):
    runs = [*FIRST, (50, 2), *LATER]
    logs = walk(model_of(by_the_data(unchanged, twice_as_long)), [inputs_for(*run) for run in runs])
    assert logs[-len(LATER) :] == [""] * len(LATER)


def test_a_branch_may_be_invalid_where_the_length_rules_it_out(walk, backend):
    walk(model_of(Writer.pad_or_trim), [inputs_for(length, 0) for length in (3, 9, 6, 5, 1)], backend)


@with_regions
def test_only_a_run_that_reaches_an_invalid_node_fails(name, host):
    ours = open_interpreter(
        model_of(by_the_data(unchanged, first_row_added)), Delegate(name, disable_tflite_runtime_fallback=True), host
    )
    assert feed(ours, inputs_for(0, 2))[0].shape == (0, WIDTH)
    with pytest.raises(RuntimeError, match="do not lie within axis 0"):
        feed(ours, inputs_for(0, 1))
    assert feed(ours, inputs_for(3, 1))[0].shape == (3, WIDTH)


def test_a_loop_over_no_rows_is_left_out(host):
    ours = Delegate("CpuAcc", disable_tflite_runtime_fallback=True)
    assert feed(open_interpreter(model_of(Writer.row_by_row), ours, host), inputs_for(0, 0))[0].shape == (0, WIDTH)


def test_a_branch_that_the_host_prepares_but_never_takes_is_not_tried_at_each_length(host, variants_made):
    ours = open_interpreter(content := model_of(Writer.pad_or_trim), Delegate("CpuAcc", exclude_ops="IF"), host)
    for run in FIRST + LATER:
        if run == LATER[0]:
            variants_made.clear()
        inputs = inputs_for(*run)
        assert_matches(*feed(ours, inputs), *feed(open_interpreter(content), inputs), Tolerance(of_largest=1e-4))
    assert variants_made == []


def test_a_window_that_only_moves_keeps_a_fixed_size(walk):
    model = Model()
    start = model.input((1,), INT)
    end = op(model, "ADD", [start, model.input((1,), INT)], INT, (1,), schema.AddOptionsT())
    inputs = [model.random_constant((90, WIDTH), FLOAT), start, end, model.constant([1])]
    window = rows(model, "STRIDED_SLICE", inputs, schema.StridedSliceOptionsT())
    op(model, "TRANSPOSE", [rows(model, "TANH", [window]), model.constant([1, 0])], FLOAT, (WIDTH, -1))
    logs = walk(
        model.serialize(), [[ints([start]), ints([8])] for start in (1, 2, 3, 4, 50, 80)] + [[ints([5]), ints([9])]]
    )
    assert ["compiled" in log for log in logs[3:]] == [False, False, False, True]


def test_branches_that_the_data_chooses_are_compiled_apart(walk):
    writer, main = Writer(0), Model()
    x, n = open_input(main), main.input((), INT)
    results = [
        writer.choose(main, x, n, op(main, "FLOOR_MOD", [n, main.constant(k)], INT, ()), 1, unchanged, twice_as_long)
        for k in (2, 3, 5)
    ]
    main.outputs = [rows(main, "CONCATENATION", results, schema.ConcatenationOptionsT(0))]
    logs = walk(main.serialize(*writer.subgraphs), [inputs_for(40, count) for count in (0, 1, 2, 3, 5, 6, 10, 15)])
    assert logs[-2:] == ["", ""]


def attending(body, _i, _next, x):
    options = schema.StridedSliceOptionsT(beginMask=2, endMask=3)
    last = body.op("STRIDED_SLICE", [x, *map(body.constant, ([-1, 0], [0, 0], [1, 1]))], FLOAT, options)
    scores = body.op("FULLY_CONNECTED", [last, x, None], FLOAT, schema.FullyConnectedOptionsT())
    weights = body.op("SOFTMAX", [scores], FLOAT, schema.SoftmaxOptionsT(1.0))
    mixed = body.op("BATCH_MATMUL", [weights, x], FLOAT, schema.BatchMatMulOptionsT())
    return concatenate(body, [x, body.op("SIN", [mixed], FLOAT)])


def test_a_loop_may_append_to_a_prompt_of_any_length(walk):
    runs = [inputs_for(*run)[::-1] for run in [*FIRST, (54, 26), (55, 70), (56, 0), (2, 20), (1, 3)]]
    logs = walk(loop(attending, (1, WIDTH), (-1, WIDTH)), runs)
    assert logs[len(FIRST) : -2] == [""] * 3
