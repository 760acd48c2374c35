"""The Attention op, against a plain softmax in float64."""

import numpy as np
import pytest
from cpuacc.guards import guards

import delegate
from delegate import ops

RNG = np.random.default_rng(0)
LOWEST = np.finfo(np.float32).min


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def attend(backend, op, *arrays, transposed=(), **options):
    """The operands whose positions are `transposed` lie in memory with their last two axes swapped."""
    graph, feed, operands = delegate.Graph(), {}, []
    for position, array in enumerate(arrays):
        stored = feed[str(position)] = array.swapaxes(-1, -2).copy() if position in transposed else array
        operands.append(graph.input(str(position), stored.shape, stored.dtype))
        if position in transposed:
            operands[-1] = graph.apply(ops.Transpose((*range(array.ndim - 2), -1, -2)), operands[-1])
    graph.output("y", graph.apply(op, *operands))
    return delegate.load(graph, backends=[backend], **options).run(feed)["y"]


def plain(queries, keys, values, added=0.0, scale=1.0, cap=0.0):
    scores = queries.astype(np.float64) @ keys.swapaxes(-1, -2) * scale
    scores = (np.tanh(scores / cap) * cap if cap else scores) + added
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True) @ values


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)


def causal(rows, length, first):
    return np.arange(length) <= np.arange(first, first + rows)[:, None]


@pytest.mark.parametrize("transposed", [(), (1, 2), (0,)])
@pytest.mark.parametrize(
    ("rows", "length", "depth", "width"),
    [(1, 1, 1, 1), (1, 300, 64, 64), (2, 7, 5, 3), (3, 37, 24, 40), (9, 5, 8, 8), (33, 131, 20, 7), (70, 200, 64, 32)],
)
def test_sizes_and_layouts(backend, rows, length, depth, width, transposed):
    arrays = normal(2, rows, depth), normal(2, length, depth), normal(2, length, width)
    assert_near(attend(backend, ops.Attention(0.3), *arrays, transposed=transposed), plain(*arrays, scale=0.3))


@pytest.mark.parametrize("transposed", [(), (2,), (1,)])
@pytest.mark.parametrize(("rows", "first"), [(1, 0), (1, 40), (1, 149), (2, 17), (40, 0), (40, 110)])
@pytest.mark.parametrize("hidden", [None, -np.inf, -1e30, LOWEST, -1e4])
def test_heads_that_share_keys_under_a_sliding_causal_mask(backend, hidden, rows, first, transposed):
    arrays = normal(2, 3, rows, 16), normal(2, 1, 150, 16), normal(2, 1, 150, 16)
    visible = causal(rows, 150, first) & ~causal(rows, 150, first - 70)
    mask = visible if hidden is None else np.where(visible, 0, hidden).astype(np.float32)
    result = attend(backend, ops.Attention(0.25), *arrays, mask, transposed=transposed)
    assert_near(result, plain(*arrays, np.where(visible, 0, -np.inf), scale=0.25))


@pytest.mark.parametrize("rows", [1, 21])
def test_a_soft_cap_a_bias_for_each_head_and_padding_for_each_item(backend, rows):
    arrays = normal(2, 3, rows, 8), normal(2, 3, 45, 8), normal(2, 3, 45, 12)
    bias, real = normal(3, rows, 45), np.arange(45) < np.reshape([45, 19], (2, 1, 1, 1))
    result = attend(backend, ops.Attention(2.0, soft_cap=3.0), *arrays, bias, real)
    assert_near(result, plain(*arrays, np.where(real, bias, -np.inf), scale=2.0, cap=3.0))


@pytest.mark.parametrize("rows", [2, 20])
@pytest.mark.parametrize(
    ("op", "answer"),
    [
        (ops.Attention(), lambda values: np.nan),
        (ops.Attention(zero_hidden_rows=True), lambda values: 0),
        (ops.Attention(hidden_score=-1e30), lambda values: values.mean(0)),
    ],
)
def test_a_mask_that_hides_a_whole_row(backend, rows, op, answer):
    arrays, visible = (normal(rows, 8), normal(50, 8), normal(50, 8)), causal(rows, 50, 3)
    expected = plain(*arrays, np.where(visible, 0, -np.inf))
    visible[1], expected[1] = False, answer(arrays[2])
    assert_near(attend(backend, op, *arrays, visible), expected)


@pytest.mark.parametrize("rows", [2, 20])
@pytest.mark.parametrize("operand", [0, 1, 2])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_what_is_not_finite_spreads_as_in_the_formula(backend, rows, operand, poison):
    arrays = [normal(rows, 8), normal(90, 8), normal(90, 8)]
    arrays[operand][1, 3] = poison
    with np.errstate(invalid="ignore"):
        assert_near(attend(backend, ops.Attention(), *arrays), plain(*arrays))


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize("rows", [1, 100])
def test_the_thread_count_changes_no_bit(rows):
    arrays = normal(4, 2, rows, 64), normal(4, 1, 900, 64), normal(4, 1, 900, 64), causal(rows, 900, 700)
    alone, shared = (attend("CpuAcc", ops.Attention(), *arrays, number_of_threads=count) for count in (1, 3))
    np.testing.assert_array_equal(shared, alone)


@pytest.mark.only_on("CpuAcc")
def test_a_rows_result_does_not_depend_on_the_rows_beside_it():
    """The last tile of rows overlaps the one before, and either may be the last to store a row that they share."""
    queries, keys, values = normal(64, 8), normal(200, 8), normal(200, 8)
    visible = ~causal(64, 200, 0)
    results = (attend("CpuAcc", ops.Attention(), queries[n:], keys, values, visible[n:])[-50:] for n in (0, 3))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("rows", [1, 9])
def test_values_that_are_one_column_of_a_matrix(backend, rows):
    arrays, graph = {"q": normal(rows, 8), "k": normal(20, 8), "v": normal(20, 3)}, delegate.Graph()
    queries, keys, matrix = (graph.input(name, x.shape, x.dtype) for name, x in arrays.items())
    graph.output("y", graph.apply(ops.Attention(), queries, keys, graph.apply(ops.Slice((0, 1), (20, 1)), matrix)))
    expected = plain(arrays["q"], arrays["k"], arrays["v"][:, 1:2])
    assert_near(delegate.load(graph, backends=[backend]).run(arrays)["y"], expected)


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize("rows", [2, 4])
def test_a_last_part_of_fewer_keys_than_a_vector_holds(rows):
    """Guarded scratch memory starts out as huge floats, which would drown every score if they were read."""
    arrays = normal(rows, 8), normal(65, 8), normal(65, 8)
    with guards("end"):
        assert_near(attend("CpuAcc", ops.Attention(), *arrays), plain(*arrays))


@pytest.mark.parametrize("shares_mask", [False, True])
@pytest.mark.parametrize(("rows", "length", "depth", "width"), [(3, 150, 64, 64), (4, 67, 24, 200), (1, 5, 3, 1)])
def test_decoding_from_a_cache_whose_rows_hold_all_heads(backend, rows, length, depth, width, shares_mask):
    arrays = {"q": normal(2, 3, rows, depth), "k": normal(2, length, 3, depth), "v": normal(2, length, 3, width)}
    ends = np.reshape([length - 1] if shares_mask else [length, 2, length // 2], (-1, 1, 1))
    arrays["visible"] = visible = (np.arange(length) < ends) & (np.arange(length) > 0)
    graph = delegate.Graph()
    queries, *cache, mask = (graph.input(name, x.shape, x.dtype) for name, x in arrays.items())
    by_head = (graph.apply(ops.Transpose((0, 2, 1, 3)), x) for x in cache)
    graph.output("y", graph.apply(ops.Attention(0.2), queries, *by_head, mask))
    expected = plain(arrays["q"], *(arrays[x].swapaxes(1, 2) for x in "kv"), np.where(visible, 0, -np.inf), scale=0.2)
    with guards("end"):
        assert_near(delegate.load(graph, backends=[backend]).run(arrays)["y"], expected)
