"""The vector functions, against float64."""

import math
import platform

import numpy as np
import pytest

import delegate
from delegate import Quantization, ops
from delegate_backends.cpuacc.target import TARGET_VARIABLE

pytestmark = pytest.mark.only_on("CpuAcc")


@pytest.fixture(autouse=True, params=["this CPU", "the least target"])
def _target(request, monkeypatch):
    if request.param != "this CPU":
        monkeypatch.setenv(TARGET_VARIABLE, "neon" if platform.machine() == "aarch64" else "sse2")


TINIEST = 2.1e-38  # exp gives 0 for less
# Each op's meaning, and its greatest error in units in the last place.
FUNCTIONS = {
    "Exp": (np.exp, 2),
    "Log": (np.log, 2),
    "Tanh": (np.tanh, 3),
    "Erf": (np.vectorize(math.erf, otypes=[float]), 3),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), 2),
    "Logistic": (lambda x: 1 / (1 + np.exp(-x)), 3),
}


def run(name, x):
    graph = delegate.Graph()
    graph.output("y", graph.apply(getattr(ops, name)(), graph.input("x", x.shape, "float32")))
    return delegate.load(graph, ["CpuAcc"]).run({"x": x})["y"]


def computed(name, x):
    with np.errstate(all="ignore"):
        return run(name, x), FUNCTIONS[name][0](x.astype(np.float64))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_over_all_magnitudes(name):
    sizes = np.arange(1, 0x7F800000, 8191, np.int32).view(np.float32)
    x = np.concatenate([sizes, -sizes, np.linspace(-90, 90, 100_001), np.linspace(-4, 4, 100_001)], dtype=np.float32)
    actual, exact = computed(name, x)
    with np.errstate(over="ignore"):
        rounded = exact.astype(np.float32)
    tiny, finite = np.abs(exact) < TINIEST, np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_allclose(actual[tiny], exact[tiny], rtol=0, atol=TINIEST)
    rest = finite & ~tiny
    errors = np.abs(actual[rest] - exact[rest]) / np.spacing(np.abs(rounded[rest]))
    assert errors.max() <= FUNCTIONS[name][1], f"at {x[rest][errors.argmax()]}"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values_are_exact(name):
    actual, exact = computed(name, np.array([0.0, -0.0, np.inf, -np.inf, np.nan], np.float32))
    np.testing.assert_array_equal(actual, exact)
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))


def test_gelu_is_near_in_size_or_in_digits():
    x = np.concatenate([np.linspace(-16, 16, 400_001), [-1e30, 1e30, 1e-30]], dtype=np.float32)
    exact = x * np.vectorize(math.erfc, otypes=[float])(x.astype(float) / -math.sqrt(2)) / 2
    actual = run("Gelu", x)
    assert (abs(actual - exact) <= np.maximum(3e-7, 2 * np.spacing(abs(actual)))).all()
    assert not actual[x < -13].any()
    np.testing.assert_array_equal(run("Gelu", np.float32([np.inf, -np.inf, np.nan])), [np.inf, np.nan, np.nan])


@pytest.mark.parametrize(("name", "function"), [("Sin", np.sin), ("Cos", np.cos)])
def test_sine_and_cosine_keep_their_digits_near_each_zero(name, function):
    quarter_turns = np.concatenate([np.arange(-25_000, 25_000), np.arange(25_000, 4_000_000, 97)])
    x = np.concatenate([quarter_turns * np.pi / 2, np.linspace(-4e4, 4e4, 100_001), [-0.0, 1e20]], dtype=np.float32)
    actual, exact = run(name, x), function(x.astype(np.float64))
    assert (abs(actual - exact) <= 3 * np.spacing(abs(exact).astype(np.float32))).all()
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(exact))


def test_the_inverse_root_rounds_twice():
    every_fraction = np.arange(*np.float32([1, 4]).view(np.int32), dtype=np.int32)[1::2]
    every_exponent = (np.arange(255, dtype=np.int32)[:, None] << 23) + np.int32([0, 1, 0x7FFFFD, 0x7FFFFE, 0x7FFFFF])
    x = np.concatenate([every_fraction, every_exponent.ravel()]).view(np.float32)
    x = np.concatenate([x, np.float32([-0.0, -1, np.inf, -np.inf, np.nan])])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run("Rsqrt", x), 1 / np.sqrt(x))


@pytest.mark.parametrize("scale", [1 / 2, 1 / 4, 1 / 6, 0.1, 0.0123])
def test_a_dense_layer_rounds_halves_away_from_zero(scale):
    x, graph = np.arange(-128, 128, dtype=np.int8)[:, None], delegate.Graph()
    weights = graph.constant(np.arange(-20, 20, dtype=np.int8)[:, None], quantization=Quantization(scale))
    source = graph.input("x", x.shape, "int8", Quantization(1.0))
    graph.output("y", graph.apply(ops.FullyConnected(), source, weights, quantization=Quantization(1.0, 3)))
    np.testing.assert_array_equal(*(delegate.load(graph, [name]).run({"x": x})["y"] for name in ("CpuAcc", "CpuRef")))


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -7), ("uint8", 0), ("int16", 0)])
@pytest.mark.parametrize("scale", [1 / 128, 1 / 255, 0.1, 0.0234567, 3, 1e-30, 1e30])
def test_quantize_steps_up_where_the_quotient_does(scale, dtype, zero_point):
    most = 2 ** (8 * np.dtype(dtype).itemsize)
    ties = (np.arange(-most - 0.5, most + 1) * np.float32(scale)).astype(np.float32)
    near = (ties.view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).view(np.float32)
    x = np.concatenate([np.float32([0, -0.0, 1e-45, 3e38, -3e38, np.inf, -np.inf, np.nan]), near.ravel()])
    graph = delegate.Graph()
    source = graph.input("x", x.shape, "float32")
    graph.output("y", graph.apply(ops.Quantize(dtype), source, quantization=Quantization(scale, zero_point)))
    np.testing.assert_array_equal(*(delegate.load(graph, [name]).run({"x": x})["y"] for name in ("CpuAcc", "CpuRef")))
