"""The inner-product trick and byte digits are as accurate as the plain sums, or else give way to them."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from cpuacc import guards
from cpuacc.layers import as_recent_zen, compile_as_for_recent_zen, steps_for
from helpers import feed

import delegate
from delegate import ops
from delegate.graph.ops import Activation
from delegate.testing import Kind, Model, Tolerance, assert_matches, open_interpreter

pytestmark = pytest.mark.only_on("CpuAcc")

ROWS, DEPTH, COLUMNS = 25, 385, 391
TOLERANCE = Tolerance(of_largest=1e-5)


@pytest.fixture(autouse=True)
def _on_any_cpu(monkeypatch):
    compile_as_for_recent_zen(monkeypatch)


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def weights():
    return random(COLUMNS, DEPTH) / np.float32(np.sqrt(DEPTH))


def dequantized(w, most=127):
    scales = np.float32(abs(w).max(1, keepdims=True) / most)
    return np.float32(np.rint(w / np.where(scales > 0, scales, 1))) * scales


in_both_forms = pytest.mark.parametrize("form", [np.float32, dequantized])


def layer(op, shape, w):
    graph = delegate.Graph()
    operands = graph.input("x", shape, "float32"), graph.constant(w, "float32"), graph.constant(random(len(w)) / 4)
    graph.output("y", graph.apply(op, *operands))
    return graph


def dense(w, rows=ROWS, activation=Activation.NONE):
    return layer(ops.FullyConnected(activation=activation), (rows, w.shape[1]), w)


def is_factored(graph):
    return any(step.label.startswith(("Factored", "InDigits")) for step in steps_for(graph, as_recent_zen()))


def runner(graph, name="CpuAcc", **options):
    network = delegate.load(graph, name, **options)
    return lambda x: network.run({"x": np.float32(x)})["y"]


def assert_each_row_matches(graph, inputs):
    assert is_factored(graph)
    ours, reference = runner(graph), runner(graph, "CpuRef")
    for x in inputs:
        for index, rows in enumerate(zip(ours(x), reference(x), strict=True)):
            assert_matches(*rows, TOLERANCE, f"row {index}")


@in_both_forms
def test_rows_of_any_size_and_pattern(form):
    x, places = random(ROWS, DEPTH), np.arange(DEPTH)
    waves = np.cos(places * np.pi / np.arange(1, ROWS + 1)[:, None])
    inputs = x, np.maximum(x, 0), np.maximum(x - 1.5, 0), x + 30, x * 0, x * 0 + 1, waves, np.sign(waves)
    assert_each_row_matches(
        dense(form(weights())), [*inputs, x * np.logspace(-36, 36, ROWS)[:, None], np.eye(ROWS, DEPTH)]
    )


@pytest.mark.parametrize("inversely", [False, True])
def test_lopsided_scales(inversely):
    channels, columns = np.logspace(-2, 2, DEPTH), np.logspace(-6, 6, COLUMNS)[:, None]
    graph, x = dense(weights() * columns / channels), random(ROWS, DEPTH) * (channels if inversely else 1)
    assert is_factored(graph)
    sizes = np.maximum(columns.T, 1).astype(np.float32)
    assert_matches(runner(graph)(x) / sizes, runner(graph, "CpuRef")(x) / sizes, TOLERANCE)


@pytest.mark.parametrize("activation", [Activation.RELU, Activation.RELU6])
@in_both_forms
def test_outliers_do_not_reach_the_columns_that_ignore_them(activation, form):
    w, places = weights(), [3, 3 + -(-DEPTH // 3), DEPTH - 1]
    w[:, places] = abs(w[:, places]) + 0.01
    w[::9, places] = 0
    inputs = []
    for count in 1, 2, 3:
        inputs.append(x := random(ROWS, DEPTH))
        x[:, places[:count]] = -np.geomspace(3, 1e12, ROWS)[:, None]
    assert_each_row_matches(dense(form(w), activation=activation), inputs)


@in_both_forms
def test_infinity_and_nan_stay_in_their_rows(form):
    w, x = weights(), random(ROWS, DEPTH)
    w[7], w[:, 9], w[11, 5] = 0, 0, 0
    x[0, 5], x[3, 9], x[12, -1], x[13, 200], x[24, 0] = np.inf, np.inf, -np.inf, np.nan, 3e38
    assert_each_row_matches(dense(form(w)), [x])


@pytest.mark.parametrize(
    "change",
    [
        lambda w: np.eye(*w.shape),
        lambda w: np.eye(DEPTH)[np.arange(COLUMNS) * 7 % DEPTH],
        lambda w: w * (abs(w) > 0.12),
        lambda w: w + 1e4 * np.eye(*w.shape),
        lambda w: np.where(w == w.max(), np.inf, w),
        lambda w: np.where(w == w.max(), np.nan, w),
        lambda w: w * 1e30,
        lambda w: w * 0,
    ],
)
def test_uneven_weights_keep_the_plain_sums(change):
    assert not is_factored(dense(change(weights())))


@pytest.mark.parametrize("change", [np.tril, lambda w: w * (abs(w) > 0.06)])
def test_sparse_weights_take_only_rows_that_no_input_dominates(change):
    w, x = change(weights()), random(ROWS, DEPTH)
    x[:, -1] = -np.geomspace(1, 1e6, ROWS)
    w[:, -1] = abs(w[:, -1])
    assert_each_row_matches(dense(w, activation=Activation.RELU), [x, np.maximum(x - 1, 0)])


@pytest.mark.parametrize("column", [0, 100, COLUMNS - 1])
def test_a_few_uneven_columns_keep_the_plain_sums(column):
    w, x = weights(), random(ROWS, DEPTH)
    w[column], x[7, 8] = np.eye(1, DEPTH, 5), 1e9
    graph = dense(w)
    assert_each_row_matches(graph, [x])
    ours = runner(graph)(x)
    np.testing.assert_array_equal(ours[:, column], x[:, 5] + random(COLUMNS)[column] / 4)
    np.testing.assert_array_equal(runner(dense(w, 1))(x[3:4]), ours[3:4])


@in_both_forms
def test_a_row_does_not_depend_on_the_others_or_on_threads(form):
    w, x = form(weights()), random(ROWS, DEPTH)
    x[4, 8], x[20] = 1e9, 0
    alone = runner(dense(w, 1))
    expected = np.concatenate([alone(row[None]) for row in x])
    np.testing.assert_array_equal(runner(dense(w, 3))(x[3:6]), expected[3:6])
    for threads in 1, 2:
        np.testing.assert_array_equal(runner(dense(w), number_of_threads=threads)(x), expected)


@pytest.mark.parametrize("most", [127, 7])
def test_weights_that_were_integers_multiply_digits(most):
    """The last row would round up to one bit too many."""
    w = np.rint(random(COLUMNS, DEPTH) * most / 4).clip(-most, most) * np.float32(2**-6)
    x, graph = np.rint(random(ROWS, DEPTH) * 20), dense(w)
    x[-1] = np.float32(2 - 2**-23) * np.sign(x[-1])
    labels = [step.label.split()[0] for step in steps_for(graph, as_recent_zen())]
    assert ("InDigits" in labels) == as_recent_zen().has_vnni
    assert_each_row_matches(graph, [x])
    w[-1, -1] += 1e-4
    assert not any(step.label.startswith("InDigits") for step in steps_for(dense(w), as_recent_zen()))


@pytest.mark.parametrize("depth", [DEPTH, 384, 1000])
def test_fast_math_rounds_to_16_bits(depth):
    """Some rows equal a column, which gives the greatest sum that there can be."""
    w, x = random(COLUMNS, depth) / 20, random(ROWS, depth) * np.logspace(-10, 10, ROWS)[:, None]
    w[0], w[1], w[2], w[3, 7] = 0.05, np.eye(1, depth), 0, 2
    x[:5], x[5], x[6, 9], x[7] = w[:5] * 100, -w[4] * 100, 1e4, w[5] * 1e-24
    graph = dense(w)
    fast = runner(graph, enable_fast_math=True)
    ours, reference = fast(x), runner(graph, "CpuRef")(x)
    errors = abs(ours - reference).max(1) / abs(reference).max(1)
    assert 1e-5 < errors.max() < 1e-3
    x[8, 0], x[9, -1] = np.inf, np.nan
    np.testing.assert_array_equal(fast(x), np.where(np.isfinite(x).all(1, keepdims=True), ours, np.nan))


@pytest.mark.parametrize(
    "change", [lambda w: np.eye(*w.shape), np.tril, lambda w: w * (abs(w) > 0.13), lambda w: w + 99 * np.eye(*w.shape)]
)
def test_fast_math_with_uneven_weights(change):
    graph, x = dense(change(weights())), random(ROWS, DEPTH)
    assert_matches(runner(graph, enable_fast_math=True)(x), runner(graph, "CpuRef")(x), Tolerance(of_largest=1e-3))


@pytest.mark.hosted
@in_both_forms
def test_open_sizes_give_the_same_results(form):
    model, kind, x = Model(), Kind.of("float32"), random(70, DEPTH)
    operands = [model.input((ROWS, DEPTH), kind), model.constant(form(weights()), kind), None]
    model.op("FULLY_CONNECTED", operands, kind, schema.FullyConnectedOptionsT())
    interpreter = open_interpreter(model.serialize(), delegate.Delegate("CpuAcc"))
    (expected,) = feed(interpreter, [x])
    for rows in 40, 33, 57, 12, 5, 2, 1, 69:
        np.testing.assert_array_equal(feed(interpreter, [x[:rows]])[0], expected[:rows])


@pytest.mark.parametrize("side", guards.SIDES)
@pytest.mark.parametrize(
    ("op", "side_length", "filters"),
    [
        (ops.Conv2D(activation=Activation.RELU6), 31, (161, 1, 1, 211)),
        (ops.Conv2D(padding="same", stride=(2, 2)), 31, (450, 3, 3, 29)),
        (ops.Conv2D(padding="same", dilation=(2, 2)), 17, (330, 2, 1, 100)),
    ],
)
@pytest.mark.parametrize(("form", "fast_math"), [(np.float32, False), (np.float32, True), (dequantized, False)])
def test_convolutions_stay_within_their_tensors(op, side_length, filters, side, form, fast_math):
    x = random(2, side_length, side_length + 2, filters[3])
    graph = layer(op, x.shape, form(random(*filters).reshape(filters[0], -1) / 16).reshape(filters))
    assert is_factored(graph)
    with guards.guards(side):
        ours = runner(graph, enable_fast_math=fast_math)(x)
    assert_matches(ours, runner(graph, "CpuRef")(x), Tolerance(of_largest=1e-3) if fast_math else TOLERANCE)
