"""When WHILE, IF and resource variables are claimed whole, and what stays with the interpreter."""

import logging

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import BOOL, FLOAT, INT, add, edited, feed, floats, ints, with_regions
from tflite.dynamic_models import PUSHES, compare, concatenate, loop, streaming

from delegate import Delegate
from delegate.testing import Model, open_interpreter


def scaling(factor):
    return loop(lambda body, _i, _next, x: body.op("MUL", [x, body.constant(factor, FLOAT)], FLOAT), (2, 3))


def cut(model, x, begin, end, **masks):
    options = schema.StridedSliceOptionsT(**masks)
    return model.op("STRIDED_SLICE", [x, begin, model.constant(end), model.constant([1] * len(end))], FLOAT, options)


def last_row(model, x):
    return cut(model, x, model.constant([-1, 0]), [0, 0], beginMask=2, endMask=3)


def reduce(model, op, x, axis=0):
    return model.op(op, [x, model.constant([axis])], FLOAT, schema.ReducerOptionsT(keepDims=True))


def test_a_loop_is_claimed_whole_or_else_its_body_is(backend, host):
    delegate = Delegate([backend])
    left = compare(scaling(2), delegate, host, [[ints(count), floats(2, 3)] for count in (3, 0)])
    subgraphs = {node.subgraph for node in delegate.report()}
    assert (list(left), subgraphs) == (([], {0}) if backend in ("CpuRef", "CpuAcc") else (["WHILE"], {0, 1, 2}))


@pytest.mark.only_on("CpuRef")
def test_a_later_backend_takes_no_loop_from_one_that_wants_its_body(register, host):
    delegate = Delegate(["OnlyAdd", "CpuRef"])
    assert "OnlyAdd comes first" in compare(scaling(2), delegate, host, [[ints(3), floats(2, 3)]])["WHILE"]
    assert {node.op: node.backend for node in delegate.report() if node.subgraph == 2} == {
        "ADD": "OnlyAdd",
        "MUL": "CpuRef",
    }


@with_regions
def test_a_loop_stays_with_the_host_if_its_body_cannot_be_had(name, host):
    def remove_names(model):
        for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
            tensor.name = None

    runs = [[ints(3), floats(2, 3)]]
    assert "(MUL): excluded" in compare(scaling(2), Delegate([name], exclude_ops="MUL"), host, runs)["WHILE"]
    nameless = edited(scaling(2), remove_names)
    assert "no inner tensor has a name" in compare(nameless, Delegate([name]), host, runs)["WHILE"]


@with_regions
def test_a_shape_that_holds_only_at_the_stored_extents_is_noticed(name, host):
    main, then, otherwise = Model(), Model(), Model()
    for branch in then, otherwise:
        x = branch.input((1, 3), FLOAT, signature=(-1, 3))
        add(branch, x, x) if branch is then else reduce(branch, "SUM", x)
    inputs = [main.input((1,), BOOL), main.input((1, 3), FLOAT, signature=(-1, 3))]
    main.op("NEG", [main.op("IF", inputs, FLOAT, schema.IfOptionsT(1, 2))], FLOAT)
    runs = [[np.array([choice]), floats(4, 3)] for choice in (True, False)]
    assert (
        compare(main.serialize(then, otherwise), Delegate([name], disable_tflite_runtime_fallback=True), host, runs)
        == {}
    )


@with_regions
def test_a_body_may_pick_a_row_by_its_counter(name, host):
    def step(body, i, _following, x):
        index = body.op("SUB", [i, body.constant(2)], INT, schema.SubOptionsT())
        begin = body.op("PACK", [index, body.constant(0)], INT, schema.PackOptionsT(2, 0))
        return add(body, x, cut(body, x, begin, [0, 0], beginMask=2, endMask=2, shrinkAxisMask=1))

    assert compare(loop(step, (4, 3)), Delegate([name]), host, [[ints(6), floats(4, 3)]]) == {}


@with_regions
def test_a_state_may_take_its_batch_from_a_resized_input(name, host):
    main, condition, body = Model(), Model(), Model()
    (i, _, _), (j, state, x) = (
        [each.input((), INT), *(each.input((1, 3), FLOAT) for _ in "sx")] for each in (condition, body)
    )
    condition.op("LESS", [i, condition.constant(5)], BOOL)
    body.outputs = [body.op("ADD", [j, body.constant(1)], INT, schema.AddOptionsT()), add(body, state, x), x]
    inputs = [main.constant(0), main.random_constant((1, 3), FLOAT), main.input((1, 3), FLOAT)]
    main.outputs = [main.node("WHILE", inputs, [INT, FLOAT, FLOAT], schema.WhileOptionsT(1, 2))[1]]
    assert compare(main.serialize(condition, body), Delegate([name]), host, [[floats(n, 3)] for n in (1, 4, 2)]) == {}


def attend(body, x):
    scores = body.op("FULLY_CONNECTED", [last_row(body, x), x, None], FLOAT, schema.FullyConnectedOptionsT())
    weights = body.op("SOFTMAX", [scores], FLOAT, schema.SoftmaxOptionsT(1.0))
    return body.op("BATCH_MATMUL", [weights, x], FLOAT, schema.BatchMatMulOptionsT())


def summarize(body, x):
    """The padding is not 0 here, and would win each of these."""
    low = body.op("SUB", [body.op("NEG", [body.op("ABS", [x], FLOAT)], FLOAT), body.constant(1, FLOAT)], FLOAT)
    rest = cut(body, low, body.constant([1, 0]), [0, 0], beginMask=2, endMask=3)
    return add(body, reduce(body, "REDUCE_MAX", low), reduce(body, "MEAN", rest))


def appending(row):
    return loop(
        lambda body, _i, _next, x: concatenate(body, [x, body.op("SIN", [row(body, x)], FLOAT)]), (2, 3), (-1, 3)
    )


@with_regions
@pytest.mark.parametrize("row", [attend, summarize])
def test_a_loop_that_appends_is_compiled_again_only_when_it_outgrows_its_room(name, host, variants_made, row):
    """The room is for 16 iterations at first, and doubles up to 512."""
    runs = [[ints(count), floats(2, 3)] for count in (0, 3, 16, 17, 512, 513, 1100, 5)]
    assert compare(appending(row), Delegate([name]), host, runs) == {}
    assert [inputs.enlargements for _, inputs in variants_made] == [0, 1]


def by_its_size(body, x):
    size = body.op("CAST", [shape_of(body, x)], FLOAT)
    return add(body, last_row(body, x), reduce(body, "SUM", size))


def from_a_window(body, x):
    return reduce(body, "SUM", cut(body, x, body.constant([-1000, 0]), [0, 0], beginMask=2, endMask=3))


def from_the_first_rows(body, x):
    return reduce(body, "SUM", cut(body, x, body.constant([0, 0]), [5_000_000, 0], endMask=2))


def shape_of(body, x):
    return body.op("SHAPE", [x], INT, schema.ShapeOptionsT(schema.TensorType.INT32))


def unless_it_has(rows):
    def row(body, x):
        is_other = body.op("NOT_EQUAL", [shape_of(body, x), body.constant(rows)], BOOL)
        factor = reduce(body, "SUM", body.op("CAST", [is_other], FLOAT))
        return body.op("MUL", [last_row(body, x), factor], FLOAT)

    return row


@with_regions
def test_a_loop_that_appends_may_slice_by_its_size(name, host):
    def last_but_one(body, x):
        begin = body.op("SUB", [shape_of(body, x), body.constant([2, 3])], INT, schema.SubOptionsT())
        return body.op("SLICE", [x, begin, body.constant([1, 3])], FLOAT)

    assert compare(appending(last_but_one), Delegate([name]), host, [[ints(n), floats(2, 3)] for n in (0, 20)]) == {}


@with_regions
@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (by_its_size, "its size"),
        (from_a_window, "does not grow evenly"),
        (from_the_first_rows, "does not grow evenly"),
        (unless_it_has(2), "something else for a count of 0"),
        (unless_it_has(10), "something else for a count of 8"),
    ],
)
def test_a_loop_that_grows_in_another_way_is_left_whole(name, host, variants_made, caplog, row, reason):
    with caplog.at_level(logging.INFO, "delegate"):
        left = compare(appending(row), Delegate([name]), host, [[ints(12), floats(2, 3)]])
    assert reason in left["WHILE"]
    assert "ever new shapes" in left["SIN"]
    assert "ever new shapes" in caplog.text
    assert len(variants_made) == 1  # what follows the loop


def test_variables_are_claimed_with_the_branches_that_use_them(backend, host):
    left = compare(streaming(), Delegate([backend]), host, PUSHES)
    assert (not left) == (backend in ("CpuRef", "CpuAcc"))


@with_regions
def test_each_interpreter_has_variables_of_its_own_which_outlast_a_reset(name, host):
    delegate = Delegate([name], disable_tflite_runtime_fallback=True)
    first, second = (open_interpreter(streaming(), delegate, host) for _ in range(2))
    counts = []
    for interpreter in first, first, second, first:
        counts.append(feed(interpreter, PUSHES[0])[1].item())
        interpreter.reset_all_variables()
    assert counts == [1, 2, 1, 3]


@with_regions
def test_variables_stay_with_the_host_only_if_a_node_that_uses_them_does(name, host):
    assert list(compare(streaming(extra="SIN"), Delegate([name], exclude_ops="SIN"), host, PUSHES)) == ["SIN"]
    left = compare(streaming(), Delegate([name], exclude_nodes="2/1"), host, PUSHES)
    assert "since node 6 (IF) does" in left["CALL_ONCE"]


@pytest.mark.only_on("CpuAcc")
def test_the_cache_tells_bodies_and_first_values_apart(host, monkeypatch):
    models = [(scaling(x), [[ints(3), floats(2, 3)]]) for x in (2, 3)] + [(streaming(x), PUSHES) for x in (1, 5)]
    for _ in range(2):
        for content, runs in models:
            assert compare(content, Delegate(["CpuAcc"]), host, runs) == {}
        monkeypatch.setattr("delegate.tflite.run.compiler.SubgraphCompiler", None)


@pytest.mark.only_on("CpuRef")
def test_a_partition_that_runs_through_python_is_logged_once(host, caplog):
    with caplog.at_level(logging.INFO, "delegate"):
        compare(streaming(), Delegate(["CpuRef"]), host, PUSHES * 2)
    assert caplog.text.count("runs through Python, since it is not one native workload") == 1


def test_a_few_scalar_ops_among_the_hosts_nodes_stay_with_it(backend, host):
    model = Model()
    x = model.op("SIN", [model.input((), FLOAT)], FLOAT)
    model.op("SIN", [add(model, x, x)], FLOAT)
    runs = [[np.array(0.5, np.float32)]]
    assert "a few scalar ops" in compare(model.serialize(), Delegate([backend], exclude_ops="SIN"), host, runs)["ADD"]
    assert compare(model.serialize(), Delegate([backend]), host, runs) == {}
