"""Elementwise ops in the graph API: the types, attributes and errors that no TFLite model reaches."""

import math
import operator

import numpy as np
import pytest

import delegate
from delegate import ExecutionError, GraphError, Quantization, ops
from delegate.graph.ops.elementwise import NARROW_FLOATS
from delegate.testing import Tolerance, assert_matches

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def run(backend, applied, *arrays, quantization=None):
    """The result of each op, all in one graph."""
    graph = delegate.Graph()
    inputs = [graph.input(f"x{i}", array.shape, array.dtype, quantization) for i, array in enumerate(arrays)]
    for index, op in enumerate(applied):
        graph.output(str(index), graph.apply(op, *inputs))
    results = delegate.load(graph, backends=[backend]).run({f"x{i}": array for i, array in enumerate(arrays)})
    return [results[str(index)] for index in range(len(applied))]


def every_value(dtype):
    width = np.dtype(dtype).itemsize
    return np.arange(256**width, dtype=f"u{width}").view(dtype)


def edges(dtype):
    limits = np.iinfo(dtype)
    candidates = (limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 100, limits.max - 1, limits.max)
    return np.array(sorted({value for value in candidates if value >= limits.min}), dtype)


def wrapped(values, dtype):
    """Python's integers, as the type holds them."""
    return (np.asarray(values, object) % 2**64).astype(np.uint64).astype(dtype)


def assert_same_floats(actual, expected):
    """Bit for bit, except that any NaN is as good as another."""
    assert actual.dtype == expected.dtype
    nan, bits = np.isnan(expected.astype(np.float32)), f"u{expected.itemsize}"
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float32)), nan)
    np.testing.assert_array_equal(actual.view(bits)[~nan], expected.view(bits)[~nan])


@pytest.fixture(autouse=True)
def _overflow_is_expected():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("count", [1, 2, 4])
def test_add_maximum_and_minimum_fold_their_inputs(backend, count):
    rng = np.random.default_rng(count)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(17,), (3, 1), (), (2, 1, 1)][:count]]
    total, greatest, least = run(backend, [ops.Add(), ops.Maximum(), ops.Minimum()], *arrays)
    assert_matches(total, sum(arrays))
    assert_matches(greatest, np.max(np.broadcast_arrays(*arrays), axis=0))
    assert_matches(least, np.min(np.broadcast_arrays(*arrays), axis=0))


@pytest.mark.parametrize(("dtype", "large"), [("float32", 2**24), ("float16", 2**11), ("bfloat16", 2**8)])
def test_a_sum_is_rounded_after_each_input_from_the_left(backend, dtype, large):
    arrays = [np.array(values, np.float32).astype(dtype) for values in ([large, 1], [1, 1], [1, large])]
    assert run(backend, [ops.Add()], *arrays)[0].astype(np.float32).tolist() == [large, large + 2]


def test_infinity_stays_unless_the_op_is_finite(backend):
    results = run(backend, [ops.Div(), ops.Div(finite=True)], np.float32([1, -1]), np.float32([0, 0]))
    greatest = float(np.finfo(np.float32).max)
    assert [result.tolist() for result in results] == [[math.inf, -math.inf], [greatest, -greatest]]


@pytest.mark.parametrize(("shape", "value"), [((8192,), -1), ((), -1), ((), -(2**31)), ((17,), -(2**31))])
def test_abs_into_an_unsigned_type(backend, shape, value):
    (result,) = run(backend, [ops.Abs(dtype="uint32")], np.full(shape, value, np.int32))
    assert_matches(result, np.full(shape, -value, np.uint32))


@pytest.mark.parametrize(("dtype", "relative"), [("float32", 1e-6), ("float64", 4e-15)])
def test_float_functions(backend, dtype, relative):
    functions = {
        ops.Erf(): math.erf,
        ops.Exp(): math.exp,
        ops.Tanh(): math.tanh,
        ops.Sin(): math.sin,
        ops.Logistic(): lambda x: 1 / (1 + math.exp(-x)),
        ops.Elu(): lambda x: math.expm1(x) if x < 0 else x,
        ops.Round(): round,
        ops.Clamp(-0.25, 1.5): lambda x: min(max(x, -0.25), 1.5),
    }
    x = np.append(np.linspace(-6, 6, 97), [1e-10, -1e-10]).astype(dtype)
    for result, function in zip(run(backend, functions, x), functions.values(), strict=True):
        assert_matches(result, np.array([function(value) for value in x.tolist()], dtype), Tolerance(relative))


def _towards_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_around(backend, dtype):
    functions = {
        ops.Add(): operator.add,
        ops.Sub(): operator.sub,
        ops.Mul(): operator.mul,
        ops.Div(): _towards_zero,
        ops.Remainder(): lambda a, b: a - _towards_zero(a, b) * b,
        ops.FloorDiv(): operator.floordiv,
        ops.FloorMod(): operator.mod,
        ops.Maximum(): max,
        ops.And(): operator.and_,
        ops.Or(): operator.or_,
        ops.RightShift(): lambda a, b: a >> min(max(b, 0), 8 * np.dtype(dtype).itemsize - 1),
        ops.Less(): operator.lt,
    }
    a = edges(dtype)
    b = a[a != 0]
    for result, (op, function) in zip(run(backend, functions, a[:, None], b), functions.items(), strict=True):
        expected = [[int(function(left, right)) for right in b.tolist()] for left in a.tolist()]
        np.testing.assert_array_equal(result, wrapped(expected, dtype), op.name)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_integer_functions(backend, dtype):
    functions = {
        ops.Abs(): abs,
        ops.Neg(): operator.neg,
        ops.Not(): operator.invert,
        ops.Sign(): lambda x: (x > 0) - (x < 0),
        ops.Square(): lambda x: x * x,
        ops.Clamp(-2.5, 2.5): lambda x: min(max(x, -2), 2),
    }
    x = edges(dtype)
    for result, function in zip(run(backend, functions, x), functions.values(), strict=True):
        assert_matches(result, wrapped([function(value) for value in x.tolist()], dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_integer_powers_wrap_around(backend, dtype):
    bases = edges(dtype)
    exponents = bases[bases >= 0]
    expected = [[pow(base, exponent, 2**64) for exponent in exponents.tolist()] for base in bases.tolist()]
    assert_matches(run(backend, [ops.Pow()], bases[:, None], exponents)[0], wrapped(expected, dtype))


@pytest.mark.parametrize(
    ("op", "dtype", "quantization", "bad", "message"),
    [
        (ops.Div(), "int32", None, 0, "division by zero"),
        (ops.Div(), "int8", Quantization(0.1, 3), 3, "division by zero"),
        (ops.FloorDiv(), "float32", None, 0, "division by zero"),
        (ops.FloorDiv(), "uint64", None, 0, "division by zero"),
        (ops.FloorMod(), "int16", None, 0, "division by zero"),
        (ops.Pow(), "int32", None, -1, "negative power"),
        (ops.Sqrt(), "int8", Quantization(0.1, 3), 2, "no square root"),
        (ops.Rsqrt(), "int16", Quantization(0.1), -1, "no square root"),
    ],
    ids=str,
)
def test_an_undefined_element_is_an_error_of_that_run_alone(backend, op, dtype, quantization, bad, message):
    graph = delegate.Graph()
    x = graph.input("x", (67,), dtype, quantization)
    first = [] if isinstance(op, ops.Sqrt | ops.Rsqrt) else [graph.constant(9, dtype, quantization)]
    graph.output("y", graph.apply(op, *first, x))
    network = delegate.load(graph, backends=[backend])
    good = np.full(67, 4, dtype)
    before = network.run({"x": good})["y"]
    with pytest.raises(ExecutionError, match=message):
        network.run({"x": np.where(np.arange(67) == 66, bad, good).astype(dtype)})
    assert_matches(network.run({"x": good})["y"], before)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_every_narrow_float_is_cast_exactly(backend, dtype):
    x = every_value(dtype)
    targets = ("float32", "float16", "float8_e4m3fnuz")
    for result, target in zip(run(backend, [ops.Cast(target) for target in targets], x), targets, strict=True):
        assert_same_floats(result, x.astype(np.float32).astype(target))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_a_cast_to_a_narrow_float_rounds_to_the_nearest_even(backend, dtype):
    values = every_value(dtype).astype(np.float64)
    finite = np.unique(values[np.isfinite(values)])
    finite = np.append(finite, 2 * finite[-1] - finite[-2])  # the tie before this one is where overflow starts
    ties = ((finite[1:] + finite[:-1]) / 2).astype(np.float32)
    near = [np.nextafter(ties, np.float32(towards)) for towards in (-np.inf, np.inf)]
    x = np.concatenate([values, ties, -ties, *near, [np.inf, -np.inf, 3e38, -1e-45]]).astype(np.float32)
    assert_same_floats(run(backend, [ops.Cast(dtype)], x)[0], x.astype(dtype))


def test_float64_is_rounded_to_float16_once(backend):
    (result,) = run(backend, [ops.Cast("float16")], np.array([1 + 2.0**-11 + 2.0**-40, 2.0**-25 + 2.0**-60, 1e300]))
    assert result.tolist() == [1 + 2.0**-10, 2.0**-24, math.inf]


def test_a_cast_to_integers_saturates(backend):
    x = np.float32([-np.inf, -1e30, -1.9, 1.9, 1e30, np.nan])
    for result, dtype in zip(run(backend, [ops.Cast(dtype) for dtype in INTEGERS], x), INTEGERS, strict=True):
        least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
        assert result.tolist() == [least, least, max(least, -1), 1, greatest, greatest]


@pytest.mark.parametrize("bits", [2, 4])
def test_narrow_integers_keep_their_sign(backend, bits):
    values = range(-(2**bits) // 2, 2**bits // 2)
    x = np.int8(values).astype(f"int{bits}")
    cast, real = run(backend, [ops.Cast("int32"), ops.Dequantize()], x, quantization=Quantization(0.5, 1))
    assert cast.tolist() == list(values)
    assert real.tolist() == [(value - 1) / 2 for value in values]


def test_quantize_saturates_far_out_of_range(backend):
    graph = delegate.Graph()
    x = graph.input("x", (5,), "float32")
    graph.output("y", graph.apply(ops.Quantize("int8"), x, quantization=Quantization(0.1, -3)))
    result = delegate.load(graph, backends=[backend]).run({"x": np.float32([np.inf, 1e20, -1e20, -np.inf, np.nan])})
    assert result["y"].tolist() == [127, 127, -128, -128, -128]


@pytest.mark.parametrize(
    ("op", "types", "message"),
    [
        (ops.Add(), [("float32",), ("int32",)], "same element type"),
        (ops.Add(), [("int8", Quantization(1))] * 3, "two inputs"),
        (ops.Add(), [("int8",), ("int8", Quantization(1))], "must be quantised"),
        (ops.Add(round_operands=True), [("int16", Quantization(0.3))] * 2, "powers of two"),
        (ops.Mul(), [("bool",)] * 2, "must be float or complex64 or unquantised integer or quantised"),
        (ops.Sub(), [("int16", Quantization(1, 5))] * 2, "zero point 0"),
        (ops.Sin(), [("int32",)], "must be float$"),
        (ops.Xor(), [("float32",)] * 2, "must be bool or integer"),
        (ops.Abs(dtype="uint8"), [("int32",)], "unsigned one of its width"),
        (ops.Clamp(1, 0), [("float32",)], "no number lies between"),
        (ops.Tanh(), [("int16", Quantization(0.001))], "1/32768"),
        (ops.Cast("complex128"), [("float32",)], "no cast to complex128"),
        (ops.Bitcast("int64"), [("int32",)], "last extent must be 2"),
        (ops.Quantize("int8"), [("float32",)], "needs a quantisation"),
    ],
)
def test_what_is_not_defined_is_refused(op, types, message):
    graph = delegate.Graph()
    with pytest.raises(GraphError, match=message):
        graph.apply(op, *(graph.input(str(index), (3,), *type_) for index, type_ in enumerate(types)))


def test_a_constant_negative_exponent_is_an_error_too(backend):
    graph = delegate.Graph()
    graph.output("y", graph.apply(ops.Pow(), graph.input("x", (3,), "int8"), graph.constant(-128, "int8")))
    with pytest.raises(ExecutionError, match="negative power"):
        delegate.load(graph, backends=[backend]).run({"x": np.ones(3, np.int8)})
