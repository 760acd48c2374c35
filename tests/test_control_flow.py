"""Loops and branches in the graph API, and the loop over time of recurrent ops."""

import dataclasses

import numpy as np
import pytest
from helpers import calls_of, feed, with_regions

import delegate
from delegate import ExecutionError, Graph, GraphError, ops
from delegate.lowering import Map, lower, optional, support
from delegate.lowering.regions import Loop, leaves
from delegate.runtime.passes.hoisting import hoist_products
from delegate.testing import Model, Tolerance, assert_matches, check, open_interpreter
from delegate.testing.families import recurrent
from delegate.testing.runner import reference_outputs
from delegate_backends.cpuacc.compiler import OPTIONAL_PRIMITIVES
from delegate_backends.cpuacc.passes.in_place import carry_in_place

RNG = np.random.default_rng(0)


def graph_of(function, *like):
    graph = Graph()
    inputs = [graph.input(f"in {at}", x.shape, x.dtype) for at, x in enumerate(like)]
    for at, result in enumerate(function(graph, *inputs)):
        graph.output(f"out {at}", result)
    return graph


def repeat(graph, count, step, *values):
    """`for i in range(count): values = step(graph, i, *values)`"""

    def body(inner, i, count, *values):
        return inner.apply(ops.Add(), i, inner.constant(1, "int32")), count, *step(inner, i, *values)

    state = graph.constant(0, "int32"), count, *values
    condition = graph_of(lambda inner, i, count, *_: [inner.apply(ops.Less(), i, count)], *state)
    return graph.add_node(ops.While(condition, graph_of(body, *state)), *state).outputs[2:]


def runner(function, backend, *like, **options):
    network = delegate.load(graph_of(function, *like), [backend], **options)
    return lambda *inputs: list(network.run({f"in {at}": np.asarray(x) for at, x in enumerate(inputs)}).values())


def double_a_row(graph, i, x):
    offsets = graph.apply(ops.Mul(), i, graph.constant([1, 0], "int32"))
    row = graph.apply(ops.Slice((0, 0), (1, x.shape[1])), x, offsets)
    return [graph.apply(ops.UpdateSlice(), x, graph.apply(ops.Add(), row, row), offsets)]


@with_regions
def test_all_values_change_at_once(name):
    def step(graph, _i, a, b, c):
        return b, graph.apply(ops.Add(), a, b), graph.apply(ops.Slice((69,), (70,), (-1,)), c)

    a, b, c = RNG.integers(0, 9, (3, 70), np.int32)
    run = runner(lambda graph, count, *values: repeat(graph, count, step, *values), name, np.int32(0), a, b, c)
    first = a, b, c
    for count in range(6):
        np.testing.assert_array_equal(run(np.int32(count), *first), [a, b, c])
        a, b, c = b, a + b, c[::-1]


@with_regions
def test_loops_and_branches_nest(name):
    def inner(graph, j, x):
        then = graph_of(lambda branch, x: [branch.apply(ops.Add(), x, x)], x)
        otherwise = graph_of(lambda branch, x: [branch.apply(ops.Sub(), x, branch.constant(1, "int32"))], x)
        return [graph.apply(ops.If(then, otherwise), graph.apply(ops.Less(), j, graph.constant(2, "int32")), x)]

    def outer(graph, i, x):
        return repeat(graph, i, inner, x)

    expected = x = np.arange(20, dtype=np.int32)
    for j in (j for i in range(5) for j in range(i)):
        expected = expected * 2 if j < 2 else expected - 1
    run = runner(lambda graph, count, x: repeat(graph, count, outer, x), name, np.int32(0), x)
    np.testing.assert_array_equal(run(np.int32(5), x), [expected])


@with_regions
def test_a_failure_ends_the_loop_and_that_run_alone(name):
    x = np.ones((4, 3), np.float32)
    run = runner(lambda graph, count, x: repeat(graph, count, double_a_row, x), name, np.int32(0), x)
    with pytest.raises(ExecutionError, match="out of range"):
        run(np.int32(2**31 - 1), x)
    np.testing.assert_array_equal(run(np.int32(2), x), [x * [[2], [2], [1], [1]]])


@with_regions
def test_a_branch_that_is_not_taken_neither_fails_nor_hangs(name):
    def endless(graph, x):
        always = graph_of(lambda inner, _: [inner.constant(True)], x)
        return [graph.apply(ops.While(always, graph_of(lambda _, x: [x], x)), graph.constant(0, "int32"))]

    def choose(graph, choice, x):
        return [graph.apply(ops.If(graph_of(endless, x), graph_of(lambda _, x: [x], x)), choice, x)]

    assert runner(choose, name, np.False_, np.int32(0))(np.False_, np.int32(7)) == [7]


@pytest.mark.only_on("CpuAcc")
def test_a_loop_is_shared_among_threads():
    weights = RNG.normal(0, 0.06, (2, 256, 256)).astype(np.float32)

    def step(graph, _i, a, b):
        first, second = (graph.apply(ops.FullyConnected(), a, graph.constant(each)) for each in weights)
        return graph.apply(ops.Tanh(), graph.apply(ops.Add(), first, b)), second

    inputs = np.int32(9), *RNG.normal(size=(2, 32, 256)).astype(np.float32)
    runs = [
        runner(lambda graph, count, *values: repeat(graph, count, step, *values), name, *inputs, number_of_threads=n)
        for name, n in (("CpuRef", 1), ("CpuAcc", 1), ("CpuAcc", 2))
    ]
    alone = np.array(runs[1](*inputs))
    assert_matches(alone, np.array(runs[0](*inputs)), Tolerance(of_largest=1e-5))
    for _ in range(30):
        np.testing.assert_array_equal(runs[2](*inputs), alone)


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize(("turns", "is_hoisted"), [(6, True), (2, False)])
def test_the_products_of_a_whole_sequence_go_before_the_loop(turns, is_hoisted):
    weights, sequence, state = (RNG.normal(size=shape).astype(np.float32) for shape in ((5, 4), (6, 2, 4), (2, 5)))

    def body(graph, i, x, state):
        product = graph.apply(ops.FullyConnected(), graph.apply(ops.Gather(), x, i), graph.constant(weights))
        return graph.apply(ops.Add(), i, graph.constant(1, "int32")), x, graph.apply(ops.Sub(), product, state)

    def layer(graph, x, state):
        values = graph.constant(0, "int32"), x, state
        condition = graph_of(lambda inner, i, *_: [inner.apply(ops.Less(), i, inner.constant(turns, "int32"))], *values)
        return graph.add_node(ops.While(condition, graph_of(body, *values)), *values).outputs[2:]

    nodes = hoist_products(graph_of(layer, sequence, state)).nodes
    assert any(isinstance(node.op, ops.FullyConnected) for node in nodes) == is_hoisted
    (result,) = runner(layer, "CpuAcc", sequence, state)(sequence, state)
    for row in sequence[:turns]:
        state = row @ weights.T - state
    assert_matches(result, state, Tolerance(of_largest=1e-5))


def test_an_array_is_updated_in_place():
    x = np.ones((100, 3), np.float32)
    graph = graph_of(lambda graph, count, x: repeat(graph, count, double_a_row, x), np.int32(0), x)
    (loop,) = (x for x in carry_in_place(lower(graph, OPTIONAL_PRIMITIVES)).primitives if isinstance(x, Loop))
    assert max(primitive.output.size for primitive in leaves([loop])) == 3


def test_a_backend_that_keeps_no_regions_declines_them():
    x = np.ones((4, 3), np.float32)
    (node,) = graph_of(lambda graph, count, x: repeat(graph, count, double_a_row, x), np.int32(0), x).nodes
    assert support(node).reason == "no kernel for loops and branches"
    assert support(node, lambda primitive: delegate.backend.Support.yes(), OPTIONAL_PRIMITIVES)
    assert not support(
        node, lambda x: delegate.backend.Support(None if isinstance(x, Map) else "no"), OPTIONAL_PRIMITIVES
    )


def test_a_graph_prints_the_graphs_in_it():
    x = np.ones((4, 3), np.float32)
    lines = str(graph_of(lambda graph, count, x: repeat(graph, count, double_a_row, x), np.int32(0), x)).splitlines()
    assert lines[2].endswith("= While(0, in 0, in 1)")
    assert lines[3:5] == ["  condition:", "    input in 0: int32[]"]


def test_a_value_must_keep_its_type():
    with pytest.raises(GraphError, match=r"the body gives .*float32\[2\]"):
        graph_of(
            lambda graph, count, x: repeat(graph, count, lambda g, _, x: [g.apply(ops.Concatenate(), x, x)], x),
            np.int32(0),
            np.ones(1, np.float32),
        )


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize("scheme", recurrent.RECURRENT)
@pytest.mark.parametrize("name", [name for name in recurrent.LAYERS if name != "one_step"])
def test_each_kind_of_lstm_runs_as_a_loop(monkeypatch, scheme, name):
    loops, layer = calls_of(monkeypatch, optional, "emit_as_loop"), recurrent.LAYERS[name]
    shape = (40, 2, layer.x[-1]) if layer.time_major else (2, 40, layer.x[-1])
    recurrent.lstm(model := Model(), recurrent.RECURRENT[scheme], dataclasses.replace(layer, x=shape))
    check(model, "CpuAcc")
    assert loops


@pytest.mark.only_on("CpuAcc")
def test_a_profile_counts_each_turn_and_leaves_the_results():
    weights, x = np.eye(8, dtype=np.float32) * 2, np.ones((1, 8), np.float32)

    def step(graph, _i, x):
        return [graph.apply(ops.FullyConnected(), x, graph.constant(weights))]

    network = delegate.load(graph_of(lambda graph, count, x: repeat(graph, count, step, x), np.int32(0), x), ["CpuAcc"])
    result = np.empty_like(x)
    timings = network.stages[0].workload.profile([np.array(7, np.int32), x], [result])
    assert sum(timing.macs for timing in timings) == 7 * 64
    np.testing.assert_array_equal(result, x * 2**7)


@pytest.mark.only_on("CpuAcc")
def test_a_fused_lstm_takes_any_number_of_steps(host):
    model = Model()
    recurrent.lstm(model, recurrent.RECURRENT["int8"], recurrent.LAYERS["plain"])
    reference_outputs(model, [model.random_inputs()])
    ours = delegate.Delegate(["CpuAcc"], disable_tflite_runtime_fallback=True)
    interpreters = open_interpreter(model.serialize(), ours, host), open_interpreter(model.serialize())
    x = model.inputs[0].kind.random((2, 5000, 19), model.rng)
    assert_matches(*(feed(interpreter, [x])[0] for interpreter in interpreters))
