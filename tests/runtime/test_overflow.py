"""What the passes put in the place of several nodes gives what those give, at overflow, infinity and NaN too."""

import numpy as np
import pytest
from formulas import TOLERANCE, Formula, Term, op_names
from gpuacc.devices import KINDS, use
from onnx_text import model

import delegate
import delegate.onnx
from delegate import ops
from delegate.testing import assert_matches
from delegate_backends.cpuacc import compiler

in_both_arithmetics = pytest.mark.parametrize("finite", [False, True], ids=["plain", "finite"])


def mean_of(squares):
    """Its sum overflows as that of TFLite's MEAN does, which CpuRef takes in float64."""
    return squares.reduce(ops.Sum) / squares.shape[-1]


def rms_normalized(x):
    return x * (mean_of(x * x) + 1e-5).then(ops.Rsqrt())


def layer_normalized(x, mean=Term.mean):
    centered = x - mean(x)
    return centered / (mean_of(centered * centered) + 1e-5).then(ops.Sqrt())


def tensorflow_layer(x):
    factor = (mean_of(x.then(ops.SquaredDifference(), x.mean())) + 1e-5).then(ops.Rsqrt())
    return x * factor - x.mean() * factor


def spelled_softmax(x):
    powers = (x - x.reduce(ops.ReduceMax)).then(ops.Exp())
    return powers / powers.reduce(ops.Sum)


NORMALIZATIONS = {
    "product": rms_normalized,
    "square": lambda x: x * (mean_of(x.then(ops.Square())) + 1e-5).then(ops.Rsqrt()),
    "power": lambda x: x / (mean_of(x**2) + 1e-5).then(ops.Sqrt()),
    "layer": layer_normalized,
    "tensorflow": tensorflow_layer,
    "softmax": spelled_softmax,
}
HUGE_ROWS = [
    [2e19, 1, 1, 1],
    [1.5e19, -1.5e19, 1e19, 1],
    [1e30, 1, -1e25, 0],
    [3e38, -3e38, 1, 1],
    [np.inf, 1, 1, 1],
    [-np.inf, 1, 2, 1e19],
    [np.nan, 1, 1, 1],
    [0, 0, 0, 0],
]


@in_both_arithmetics
@pytest.mark.parametrize("name", NORMALIZATIONS)
def test_rows_whose_squares_overflow(backend, name, finite):
    f = Formula(finite)
    graph = f.rewritten(NORMALIZATIONS[name](f.given(HUGE_ROWS)), backend=backend, by_rows=True)
    assert len(op_names(graph)) == 1


def test_a_mean_that_overflows(backend):
    f = Formula(finite=True)
    f.graph.output("y", layer_normalized(f.given([3e38, 3e38, 1, -1])).tensor)
    assert np.isfinite(delegate.load(f.graph, [backend]).run(f.inputs)["y"]).all()


def test_an_infinite_mean_that_is_clamped(backend):
    f = Formula(finite=True)
    f.rewritten(layer_normalized(f.given([np.inf, 1, 1, 1]), mean_of), backend=backend)


def test_a_row_of_zeros_without_an_epsilon(backend):
    f = Formula(finite=True)
    x = f.given([[0.0, 0.0], [3.0, 4.0]])
    f.rewritten(x * (1 / ((x * x).mean() + 0.0).then(ops.Sqrt())), backend=backend)


def without_nan(weights):
    return weights.then(ops.NotEqual(), weights).where(0.0, weights)


ATTENTIONS = {
    "scaled scores": lambda q, k, v, mask: ((q @ k.t) * 0.5).softmax() @ v,
    "scaled keys": lambda q, k, v, mask: (q @ (k * 0.125).t).softmax() @ (v * 1),
    "soft cap": lambda q, k, v, mask: ((q @ (k * 0.125).t).then(ops.Tanh()) * 3).softmax() @ v,
    "biased": lambda q, k, v, mask: ((q @ k.t) * 0.5 + mask).softmax() @ v,
    "tested for NaN": lambda q, k, v, mask: without_nan(((q @ k.t) * 0.5 + mask).softmax()) @ v,
}
SPOILED = [
    {},
    {"q": 1e20, "k": 1e20},
    {"q": -1e20, "k": 1e20},
    {"q": 2e19, "k": 2e19},
    {"q": 1e19, "k": 1e19},
    {"q": 0.0, "k": np.inf},
    {"k": -np.inf},
    {"q": np.inf},
    {"q": np.nan},
    {"k": np.nan, "v": np.nan},
    {"v": np.inf},
]
"""What one element of each operand is, for each head."""


def spoiled_operands(f, rows, length, depth):
    shapes = {"q": (rows, depth), "k": (length, depth), "v": (length, depth)}
    arrays = {name: f.rng.normal(size=(len(SPOILED) + 1, *shape)) for name, shape in shapes.items()}
    for head, elements in enumerate(SPOILED):
        for name, element in elements.items():
            arrays[name][head, -1, 1] = element
    arrays["v"][-1] = f.rng.uniform(1e38, 2e38, shapes["v"])  # their sum overflows, but not their mean
    return [f.given(array) for array in arrays.values()]


def check_attention(backend, name, rows, length, depth, finite):
    f = Formula(finite)
    result = ATTENTIONS[name](*spoiled_operands(f, rows, length, depth), f.normal(rows, length))
    assert op_names(f.rewritten(result, backend=backend, by_rows=True)) == ["Attention"]


@in_both_arithmetics
@pytest.mark.parametrize(("rows", "length", "depth"), [(2, 70, 16), (35, 50, 6)])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_that_overflows(backend, name, rows, length, depth, finite):
    check_attention(backend, name, rows, length, depth, finite)


@pytest.mark.only_on("GpuAcc")
@pytest.mark.parametrize(("rows", "length", "depth"), [(2, 70, 16), (35, 50, 6)])
@pytest.mark.parametrize("name", ["scaled keys", "tested for NaN"])
def test_the_kernels_of_a_gpu_redo_rows_too(monkeypatch, name, rows, length, depth):
    use(monkeypatch, KINDS["gpu"])
    check_attention("GpuAcc", name, rows, length, depth, finite=True)


@pytest.mark.only_on("CpuAcc")
@in_both_arithmetics
@pytest.mark.parametrize("name", ATTENTIONS)
def test_the_expansion_for_backends_without_a_kernel(monkeypatch, name, finite):
    monkeypatch.setattr(compiler, "OPTIONAL_PRIMITIVES", ())
    check_attention("CpuAcc", name, 3, 9, 5, finite)


def test_scores_that_are_clamped_between_two_scales(backend):
    f = Formula(finite=True)
    scores = (f.given([[1e19]]) @ f.given([[1e19, 2e19]])) * 4 / 16
    assert op_names(f.rewritten(scores.softmax() @ f.normal(2, 1), backend=backend)) == ["Attention"]


def test_a_beta_that_would_make_scores_overflow(backend):
    f = Formula()
    f.rewritten((f.given([[1e19]]) @ f.given([[2e19, 3e19]])).softmax(beta=4) @ f.normal(2, 1), backend=backend)


@pytest.mark.parametrize(("rows", "length"), [(1, 20), (50, 200)])
def test_a_score_that_makes_up_for_its_mask(backend, rows, length):
    f = Formula(finite=True)
    keys = f.rng.normal(size=(2, length, 4))
    keys[0, -1] = 1e10
    scores = f.given(f.rng.uniform(0.5, 1, (2, rows, 4))) @ f.given(keys).t
    mask = f.given(np.where(np.arange(length) < 3, 0, -1e9))
    graph = f.rewritten((scores + mask).softmax() @ f.normal(2, length, 4), backend=backend, by_rows=True)
    assert op_names(graph) == ["Attention"]


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("is_added", [False, True])
def test_visible_scores_that_fall_below_the_hidden_ones(backend, is_added, rows):
    f = Formula(finite=True)
    keys, visible = np.zeros((1, 200, 4)), np.arange(200) < 64
    keys[:, visible] = -1e10
    scores = f.given(np.ones((1, rows, 4))) @ f.given(keys).t
    scores = scores + f.given(np.where(visible, 0, -1e9)) if is_added else f.given(visible).where(scores, -1e9)
    assert op_names(f.rewritten(scores.softmax() @ f.normal(1, 200, 4), backend=backend)) == ["Attention"]


@in_both_arithmetics
@pytest.mark.parametrize("spoiled", ["queries", "keys", "values", "mask"])
def test_nan_that_is_not_hidden_spreads_as_before(backend, spoiled, finite):
    f = Formula(finite)
    arrays = {name: f.rng.normal(size=(2, 4, 4)) for name in ("queries", "keys", "values", "mask")}
    arrays["mask"][:, 2], arrays["mask"][..., 3] = -np.inf, -np.inf
    arrays[spoiled][0, 0, 0] = np.nan
    q, k, v, mask = map(f.given, arrays.values())
    graph = f.rewritten(rms_normalized(((q @ k.t) * 0.5 + mask).softmax() @ v), backend=backend)
    assert op_names(graph) == ["Attention", "RmsNormalization"]


@in_both_arithmetics
@pytest.mark.parametrize("sampling", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str)
def test_an_infinite_pixel_that_is_enlarged_for_a_1x1_convolution(backend, sampling, finite):
    f = Formula()
    blended = f.given([[[[np.inf, 1]]], [[[2, 1]]]]).then(ops.ResizeBilinear((5, 4), **sampling))
    copied = f.given([[[[1.0]]], [[[-np.inf]]]]).then(ops.ResizeNearestNeighbor((5, 4)))
    joined = f.normal(2, 5, 4, 3).then(ops.Concatenate(3), blended, copied)
    result = joined.then(ops.Conv2D(finite=finite), f.rng.normal(size=(4, 1, 1, 6)), f.rng.normal(size=4))
    assert op_names(f.rewritten(result, backend=backend)).count("Conv2D") == 2


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize("threads", [1, 3])
def test_an_onnx_model_of_open_sizes(threads):
    body = """scale = Constant<value_float=0.125>()  zero = Constant<value_float=0.0>()
        a = Transpose<perm=[0, 2, 1]>(k)  b = Mul(a, scale)  c = MatMul(q, b)  d = Add(c, mask)  e = Softmax(d)
        g = IsNaN(e)  w = Where(g, zero, e)  y = MatMul(w, v)"""
    proto = model("float[12, m, 16] q, float[12, s, 16] k, float[12, s, 16] v, float[m, s] mask", body)
    ours = delegate.load(delegate.onnx.load(proto), ["CpuAcc"], number_of_threads=threads)
    reference = delegate.load(delegate.onnx.load(proto), ["CpuRef"])
    for rows, length in (1, 70), (1, 71), (1, 90), (70, 70), (75, 75), (90, 90):
        f = Formula()
        spoiled_operands(f, rows, length, 16)
        f.normal(rows, length)
        feed = dict(zip(("q", "k", "v", "mask"), f.inputs.values(), strict=True))
        for actual, expected in zip(ours.run(feed)["y"], reference.run(feed)["y"], strict=True):
            assert_matches(actual, expected, TOLERANCE)
