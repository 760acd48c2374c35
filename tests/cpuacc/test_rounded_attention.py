"""Attention in int16 keeps to the accuracy that is stated for it, and gives way to floats where it would not."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from cpuacc import guards
from cpuacc.layers import compile_as_for_recent_zen
from helpers import feed

import delegate
from delegate import Quantization, ops, tools
from delegate.testing import Kind, Model, Tolerance, assert_matches, open_interpreter
from delegate_backends.cpuacc.codegen.functions import softmax_power
from delegate_backends.cpuacc.kernels.attention import rounded
from delegate_backends.cpuacc.target import chosen_target

pytestmark = [
    pytest.mark.only_on("CpuAcc"),
    pytest.mark.skipif(chosen_target().is_arm, reason="it takes x86's dot product of pairs"),
]

USUAL, STATED = Tolerance(of_largest=5e-4), Tolerance(of_largest=0.01)
OP = ops.Attention(0.2, approximate=True)


@pytest.fixture(autouse=True)
def _on_any_cpu(monkeypatch):
    compile_as_for_recent_zen(monkeypatch)


def operands(rows=70, length=200, depth=32, width=32):
    """Three heads share each one's keys."""
    rng, shapes = np.random.default_rng(0), [(2, 3, rows, depth), (2, 1, length, depth), (2, 1, length, width)]
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def causal(rows, length, first):
    return np.arange(length) <= np.arange(first, first + rows)[:, None]


def graph_of(op, arrays, transposed=False):
    """With `transposed`, the queries, keys and values lie in memory with their last two axes swapped."""
    graph, inputs, tensors = delegate.Graph(), {}, []
    for position, array in enumerate(arrays):
        is_swapped = transposed and position < 3
        stored = inputs[str(position)] = array.swapaxes(-1, -2).copy() if is_swapped else array
        tensor = graph.input(str(position), stored.shape, stored.dtype)
        tensors.append(graph.apply(ops.Transpose((0, 1, 3, 2)), tensor) if is_swapped else tensor)
    graph.output("y", graph.apply(op, *tensors))
    return graph, inputs


def attend(arrays, op=OP, backend="CpuAcc", transposed=False, **options):
    graph, inputs = graph_of(op, arrays, transposed)
    return delegate.load(graph, backend, **options).run(inputs)["y"]


def rounded_rows(arrays, op=OP, **options):
    """Which rows differ from those of the kernel in floats."""
    return (attend(arrays, op, **options) != attend(arrays, ops.Attention(op.scale))).any(-1)


@pytest.mark.parametrize("side", guards.SIDES)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("sizes", [(64, 192, 64, 64), (131, 197, 6, 21), (40, 5, 8, 3), (19, 100, 2, 130)])
def test_sizes_and_layouts(sizes, transposed, side):
    arrays = operands(*sizes)
    with guards.guards(side):
        ours = attend(arrays, transposed=transposed)
    assert_matches(ours, attend(arrays, backend="CpuRef"), USUAL)
    assert rounded_rows(arrays).all()


def test_fast_math_rounds_any_attention():
    assert rounded_rows(operands(), ops.Attention(0.2), enable_fast_math=True).all()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("hidden", [None, -np.inf, -1e30])
@pytest.mark.parametrize("first", [0, 101, 330])
def test_a_cache_is_read_only_where_a_sliding_mask_shows_it(first, hidden, transposed):
    q, k, v = operands(41, 500)
    visible = causal(41, 500, first) & ~causal(41, 500, first - 210)
    mask = visible if hidden is None else np.where(visible, 0, hidden).astype(np.float32)
    expected, before = attend([q, k, v, mask], backend="CpuRef"), attend([q, k, v, mask], transposed=transposed)
    k[..., ~visible.any(0), :] = v[..., ~visible.any(0), :] = np.nan
    with guards.guards("end"):
        np.testing.assert_array_equal(attend([q, k, v, mask], transposed=transposed), before)
    assert_matches(before, expected, USUAL)


def test_a_soft_cap_a_bias_and_a_row_that_is_all_hidden():
    visible = causal(70, 200, 90)
    visible[5] = False
    arrays = [*operands(), operands(70, 1, 200)[0][0], visible]
    op = ops.Attention(-0.4, soft_cap=3.0, zero_hidden_rows=True, approximate=True)
    assert_matches(attend(arrays, op), attend(arrays, op, "CpuRef"), USUAL)


CHANNELS = np.geomspace(1e-3, 1e3, 32, dtype=np.float32)
ONE_HOT = np.eye(32, dtype=np.float32)[np.arange(200) % 32]
FIRST_KEY = np.float32(np.arange(200) == 0)[:, None]
HARD_INPUTS = {
    "lopsided channels": lambda q, k, v: (q * CHANNELS, k / CHANNELS, v * CHANNELS),
    "lopsided operands": lambda q, k, v: (q * 1e12, k * 1e-12, v),
    "squares that underflow and overflow": lambda q, k, v: (q * 1e25, k * 1e-25, v),
    "a large bias of the keys": lambda q, k, v: (q, k + 300, v),
    "an outlier channel": lambda q, k, v: (q + 12 * ONE_HOT[0], k + 12 * ONE_HOT[0], v + 1000 * ONE_HOT[1]),
    "an outlier key": lambda q, k, v: (q, k + 1e4 * FIRST_KEY, v),
    "an outlier value": lambda q, k, v: (q, k, v + 1e6 * FIRST_KEY),
    "an outlier value without weight": lambda q, k, v: (abs(q), k - 5 * FIRST_KEY, v + 1e6 * FIRST_KEY),
    "one-hot operands": lambda q, k, v: (q * 0 + 9 * ONE_HOT[:70], k * 0 + 9 * ONE_HOT, v * 0 + ONE_HOT),
    "the greatest sums": lambda q, k, v: (q * 0 + 1, k * 0 + 1, v * 0 - 1),
    "sharp weights": lambda q, k, v: (q * 5, k * 5, v),
    "sharper weights": lambda q, k, v: (q * 30, k * 30, v),
    "zeros": lambda q, k, v: (q * 0, k * 0, v * FIRST_KEY),
    "small values": lambda q, k, v: (q, k, v * 1e-7),
    "tiny values": lambda q, k, v: (q, k, v * 1e-30),
    "huge values": lambda q, k, v: (q, k, v * 1e30),
}


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_inputs_keep_to_the_stated_accuracy(name):
    arrays = [x.astype(np.float32) for x in HARD_INPUTS[name](*operands())]
    assert_matches(attend(arrays), attend(arrays, backend="CpuRef"), STATED)


def test_the_largest_scores_that_are_rounded_keep_to_the_stated_accuracy():
    """The norms of the queries rise past the limit, and the values differ as much as they can."""
    q, k, v = operands(500, 200, 64)
    q, k = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (q, k))
    arrays = [q * np.linspace(700, 1800, 500, dtype=np.float32)[:, None], k, np.sign(v)]
    assert 0.2 < rounded_rows(arrays).mean() < 0.8
    assert_matches(attend(arrays), attend(arrays, backend="CpuRef"), STATED)


@pytest.mark.parametrize("operand", [0, 1, 2])
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_spreads_as_in_the_reference(operand, poison):
    arrays = operands()
    arrays[operand][1, 0, 17, 3] = poison
    assert_matches(attend(arrays), attend(arrays, backend="CpuRef"), USUAL)


def test_only_the_rows_with_large_scores_take_floats_on_any_number_of_threads():
    """The last tile of rows overlaps the one before, and either may be the last to store a row that they share."""
    arrays, is_large = [*operands(70, 700), causal(70, 700, 500)], np.isin(np.arange(70), [3, 45, 66])
    arrays[0][..., is_large, :] *= 200
    assert (rounded_rows(arrays) == ~is_large).all()
    alone = attend(arrays)
    np.testing.assert_array_equal(attend(arrays, number_of_threads=3), alone)
    fewer_rows = [arrays[0][..., 9:, :].copy(), *arrays[1:3], arrays[3][9:]]
    np.testing.assert_array_equal(attend(fewer_rows), alone[..., 9:, :])


def block(reader):
    """Attention, and the op that takes its result."""
    graph = delegate.Graph()
    y = graph.apply(ops.Attention(), *(graph.input(name, (2, 40, 16), "float32") for name in "qkv"))
    rows = graph.apply(ops.Reshape((40, 32)), graph.apply(ops.Transpose((1, 0, 2)), y))
    weights = np.random.default_rng(0).integers(-127, 128, (8, 32), np.int8)
    if reader == "float":
        graph.output("y", graph.apply(ops.FullyConnected(), rows, graph.constant(weights, "float32")))
    else:
        steps = graph.constant(weights, quantization=Quantization(0.01, 0))
        graph.output("y", graph.apply(ops.FullyConnected(), rows, steps))
    if reader == "also an output":
        graph.output("attention", y)
    return graph


@pytest.mark.parametrize(
    ("reader", "options", "is_rounded"),
    [
        ("int8", {}, True),
        ("int8", {"asymmetric_activations": False}, False),
        ("float", {}, False),
        ("also an output", {}, False),
    ],
)
def test_by_default_only_a_result_that_is_rounded_anyway_is_approximate(reader, options, is_rounded):
    network = delegate.load(block(reader), "CpuAcc", **options)
    assert next(iter(network.placements.values())).form.op.approximate == is_rounded


def spelt_out(rows):
    model, kind = Model(), Kind.of("float32")
    q, k, v = (model.input((2, rows, 16), kind) for _ in range(3))
    scores = model.op("BATCH_MATMUL", [q, k], kind, schema.BatchMatMulOptionsT(adjY=True))
    weights = model.op("SOFTMAX", [scores], kind, schema.SoftmaxOptionsT(beta=0.25))
    y = model.op("BATCH_MATMUL", [weights, v], kind, schema.BatchMatMulOptionsT())
    integers = np.random.default_rng(0).integers(-127, 128, (64, 16), np.int8)
    steps = model.constant(integers, Kind.quantized("int8", Quantization(0.01, 0)))
    model.op("FULLY_CONNECTED", [y, steps, None], kind, schema.FullyConnectedOptionsT())
    return model.serialize()


@pytest.mark.hosted
def test_the_report_and_verify_show_the_stated_accuracy(tmp_path):
    (path := tmp_path / "attention.tflite").write_bytes(spelt_out(100))
    ours = delegate.Delegate("CpuAcc")
    feed(open_interpreter(path.read_bytes(), ours), [np.ones((2, 100, 16), np.float32)] * 3)
    assert [node.accuracy for node in ours.report()] == ["", "", str(STATED), ""]
    assert any(step.label.startswith("RoundedAttention") for step in tools.profile(path, "CpuAcc", runs=1).steps)
    (result,) = tools.verify(path, "CpuAcc").backends
    assert (result.ok, result.stated_accuracy) == (True, {str(STATED): 1})


@pytest.mark.hosted
def test_verify_holds_the_kernel_to_that_accuracy(tmp_path, monkeypatch):
    (path := tmp_path / "attention.tflite").write_bytes(spelt_out(100))
    monkeypatch.setattr(rounded, "rough_softmax_power", lambda x: softmax_power(x * 0.9))
    (result,) = tools.verify(path, "CpuAcc").backends
    assert (result.ok, result.first_divergence.node.index) == (False, 2)


@pytest.mark.hosted
def test_open_sizes():
    ours, reference = (open_interpreter(spelt_out(40), delegate.Delegate(name)) for name in ("CpuAcc", "CpuRef"))
    for rows in 40, 50, 130, 96, 33, 17, 7, 2, 1, 301:
        inputs = list(np.random.default_rng(rows).standard_normal((3, 2, rows, 16), np.float32))
        assert_matches(feed(ours, inputs)[0], feed(reference, inputs)[0], Tolerance(of_largest=0.01))
