"""Graphs as converters really write them: open shapes, control flow, signatures and variables."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import BOOL, FLOAT, INT, add, feed, floats, ints
from tflite.dynamic_models import accumulator, concatenate, loop

from delegate import Delegate
from delegate.testing import Model, Tolerance, assert_matches, open_interpreter
from delegate.testing.runner import invoke

HOST_OPS = {"WHILE", "IF", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"}


@pytest.fixture
def delegated(backend, host):
    """Opens a model, and checks afterwards that only control flow and variables stayed with the host."""
    delegate = Delegate([backend])
    yield lambda content: open_interpreter(content, delegate, host)
    assert [str(node) for node in delegate.report() if node.backend != backend and node.op not in HOST_OPS] == []


def assert_like_the_reference(delegated, content, runs):
    ours = delegated(content)
    for inputs in runs:
        for actual, expected in zip(feed(ours, inputs), feed(open_interpreter(content), inputs), strict=True):
            assert_matches(actual, expected, Tolerance(of_largest=1e-6))


def convolve(model, x, channels):
    inputs = [x, model.random_constant((4, 3, 3, channels), FLOAT), model.random_constant((4,), FLOAT)]
    return model.op("CONV_2D", inputs, FLOAT, schema.Conv2DOptionsT(schema.Padding.VALID, 1, 1))


def test_an_output_is_also_read_inside(delegated):
    model = Model()
    y = add(model, model.input((2, 3), FLOAT), model.input((2, 3), FLOAT))
    model.outputs = [y, model.op("SUM", [y, model.constant([1])], FLOAT, schema.ReducerOptionsT())]
    assert_like_the_reference(delegated, model.serialize(), [[floats(2, 3), floats(2, 3)]])


def test_a_node_reads_one_tensor_twice(delegated):
    model = Model()
    x = model.input((2, 3), FLOAT)
    concatenate(model, [x, x])
    model.op("MUL", [x, x], FLOAT, schema.MulOptionsT())
    assert_like_the_reference(delegated, model.serialize(), [[floats(2, 3)]])


def test_an_input_is_resized_and_resized_back(delegated, variants_made):
    model = Model()
    convolve(model, model.input((1, 8, 8, 3), FLOAT), 3)
    shapes = [(1, 8, 8, 3), (2, 5, 9, 3), (1, 8, 8, 3)]
    assert_like_the_reference(delegated, model.serialize(), [[floats(*shape)] for shape in shapes])
    assert len(variants_made) == 2


def test_open_axes_are_claimed_though_their_stored_extents_do_not_fit(delegated):
    model = Model()
    convolve(model, model.input((1, 1, 1, 1), FLOAT, signature=(-1, -1, -1, -1)), 5)
    assert_like_the_reference(delegated, model.serialize(), [[floats(2, 4, 7, 5)]])


def test_arithmetic_on_shapes_is_folded_for_each_shape(backend, host):
    model = Model()
    x = model.input((1, 2, 3), FLOAT, signature=(-1, -1, 3))
    shape = model.op("SHAPE", [x], INT, schema.ShapeOptionsT(schema.TensorType.INT32))
    batch, time, channels = model.node("UNPACK", [shape], [INT] * 3, schema.UnpackOptionsT(3, 0))
    rows = model.op("MUL", [batch, time], INT, schema.MulOptionsT())
    model.op("RESHAPE", [x, model.op("PACK", [channels, rows], INT, schema.PackOptionsT(2, 0))], FLOAT)
    delegate = Delegate([backend], disable_tflite_runtime_fallback=True)
    interpreter = open_interpreter(model.serialize(), delegate, host)
    for x in (floats(2, 5, 3), floats(1, 2, 3)):
        assert_matches(*feed(interpreter, [x]), x.reshape(3, -1))
        assert interpreter.get_output_details()[0]["shape"].tolist() == [3, x.size // 3]
    assert [node.folded for node in delegate.report()] == [True, True, True, True, False]


def test_a_shape_from_the_run_does_not_block_its_neighbours(delegated):
    model = Model()
    x, shape = model.input((12,), FLOAT), model.input((2,), INT)
    model.op("RELU", [model.op("RESHAPE", [add(model, x, x), shape], FLOAT)], FLOAT)
    interpreter = delegated(model.serialize())
    interpreter.allocate_tensors()
    for shape in ([4, 3], [1, 12], [6, 2], [4, 3]):
        x = floats(12)
        assert_matches(*invoke(interpreter, [x, ints(shape)]), np.maximum(x + x, 0).reshape(shape))


def test_a_tensor_becomes_empty_and_fills_again(delegated):
    model = Model()
    x = model.input((2, 3), FLOAT, signature=(-1, 3))
    concatenate(model, [add(model, x, x), model.constant(np.ones((1, 3)), FLOAT)])
    interpreter = delegated(model.serialize())
    for rows in (2, 0, 1):
        x = floats(rows, 3)
        assert_matches(*feed(interpreter, [x]), np.concatenate([x + x, np.ones((1, 3), np.float32)]))


@pytest.mark.parametrize("op", ["SLICE", "STRIDED_SLICE"])
def test_a_slice_is_compiled_once_for_each_size_and_not_for_each_offset(delegated, variants_made, op):
    model = Model()
    x, begin, bound = model.input((9, 4), FLOAT), model.input((2,), INT), model.input((2,), INT)
    steps, options = ([], None) if op == "SLICE" else ([model.constant([1, 1])], schema.StridedSliceOptionsT())
    model.op(op, [x, begin, bound, *steps], FLOAT, options)
    interpreter = delegated(model.serialize())
    interpreter.allocate_tensors()
    for start, size in [*((start, 2) for start in range(8)), (8, 1), (3, 2)]:
        x, bound = floats(9, 4), [size, -1] if op == "SLICE" else [start + size, 4]
        assert_matches(*invoke(interpreter, [x, ints([start, 0]), ints(bound)]), x[start : start + size])
    assert len(variants_made) == 2


def test_an_offset_out_of_range_fails_that_run_alone(delegated):
    model = Model()
    model.op("SLICE", [model.input((5,), FLOAT), model.input((1,), INT), model.constant([2])], FLOAT)
    interpreter, x = delegated(model.serialize()), floats(5)
    with pytest.raises(RuntimeError, match="out of range"):
        feed(interpreter, [x, ints([4])])
    assert_matches(*invoke(interpreter, [x, ints([3])]), x[3:])


def test_a_loop_runs_any_number_of_times(delegated):
    content = loop(lambda body, _i, _following, x: add(body, x, x), (2, 3))
    assert_like_the_reference(delegated, content, [[ints(count), floats(2, 3)] for count in (0, 1, 3, 0)])


def test_a_tensor_grows_in_a_loop(delegated, variants_made):
    def step(body, _i, _following, x):
        return concatenate(body, [add(body, x, x), body.random_constant((1, 3), FLOAT)])

    interpreter = delegated(content := loop(step, (1, 3), (-1, 3)))
    interpreter.allocate_tensors()
    compiled = []
    for count in (6, 0, 1, 3, 6):
        inputs = [ints(count), floats(1, 3)]
        assert_matches(*invoke(interpreter, inputs), *feed(open_interpreter(content), inputs))
        compiled.append(len(variants_made))
    assert compiled[-1] == compiled[-2]


def test_a_loop_that_fills_a_list_compiles_nothing_per_iteration(delegated, variants_made):
    def step(body, i, following, x):
        def vector(first, rest):
            return concatenate(body, [body.op("RESHAPE", [first, body.constant([1])], INT), body.constant([rest])], INT)

        row = body.op("GATHER", [x, i], FLOAT, schema.GatherOptionsT())
        item = body.op("EXPAND_DIMS", [add(body, row, row), body.constant(0)], FLOAT)
        head = body.op("SLICE", [x, body.constant([0, 0]), vector(i, -1)], FLOAT)
        tail = body.op("SLICE", [x, vector(following, 0), body.constant([-1, -1])], FLOAT)
        for node in body.nodes:
            node.outputs[0].shape = {"RESHAPE": (1,), "CONCATENATION": (2,), "EXPAND_DIMS": (1, 3)}.get(node.op)
        return concatenate(body, [head, item, tail])

    assert_like_the_reference(delegated, loop(step, (20, 3)), [[ints(count), floats(20, 3)] for count in (20, 0, 7)])
    assert len(variants_made) < 10


def test_each_branch_of_a_condition_has_its_own_shape(delegated):
    main, then, otherwise = Model(), Model(), Model()
    x = then.input((2, 3), FLOAT)
    add(then, x, x)
    x = otherwise.input((2, 3), FLOAT)
    concatenate(otherwise, [x, x])
    y = main.op("IF", [main.input((1,), BOOL), main.input((2, 3), FLOAT)], FLOAT, schema.IfOptionsT(1, 2))
    y.shape, y.signature = (1, 3), (-1, 3)
    add(main, y, y)
    interpreter = delegated(main.serialize(then, otherwise))
    interpreter.allocate_tensors()
    for choice in (True, False, True):
        x = floats(2, 3)
        assert_matches(*invoke(interpreter, [np.array([choice]), x]), 4 * x if choice else np.tile(2 * x, (2, 1)))


def test_signatures_share_a_variable(delegated):
    interpreter, total = delegated(accumulator()), np.ones(3, np.float32)
    push, peek = map(interpreter.get_signature_runner, ("push", "peek"))
    for _ in range(3):
        x = floats(3)
        assert_matches(peek(x=x)["y"], total * x)
        total += x
        assert_matches(push(x=x)["y"], total)


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_select_of_one_element_keeps_its_declared_rank_whatever_shapes_came_before(backend, host, is_warm):
    """The host's own kernel goes by the output's last shape. We always answer as a new interpreter does."""
    model = Model()
    inputs = [model.input((1,), BOOL), model.input((1,), FLOAT), model.input((), FLOAT)]
    model.op("SELECT_V2", inputs, FLOAT).shape = ()
    if is_warm:
        open_interpreter(model.serialize(), Delegate(backend), host)
    interpreter = open_interpreter(model.serialize(), Delegate(backend), host)
    for shape in (3,), (1,), (4, 2), (1, 1), (5,), (1,):
        arrays = [np.ones(shape, bool), floats(*shape), np.array(2, np.float32)]
        (expected,) = feed(open_interpreter(model.serialize()), arrays)
        np.testing.assert_array_equal(feed(interpreter, arrays)[0], expected, strict=True)
