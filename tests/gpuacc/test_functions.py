"""Every function of expressions, as scalars and as vectors, against its meaning in NumPy."""

import numpy as np
import pytest
from gpuacc.devices import CPU, disguised, random_array, run_primitives

from delegate.lowering import Call, Load, Map, View, evaluate
from delegate.lowering.expr import call, select
from delegate.testing import EXACT, Tolerance, assert_matches

pytestmark = pytest.mark.only_on("GpuAcc")

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
LANES = pytest.mark.parametrize("lanes", [1, 4])
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1, -1, 1e-45, 3e-39, 1.2e-38, 3.4e38, np.inf, -np.inf, np.nan]


def operands(dtype):
    """Every pair of edge values, and then random ones."""
    if np.dtype(dtype).kind == "f":
        edges = np.array(SPECIAL, dtype)
    else:
        limits = np.iinfo(dtype)
        edges = np.array([0, 1, 2, limits.max, limits.max - 1, limits.min, limits.min + 1, max(limits.min, -1)], dtype)
    noise = random_array(np.random.default_rng(0), (2, 4096), dtype)
    return [load(np.append(grid, row)) for grid, row in zip(np.meshgrid(edges, edges), noise, strict=True)]


def load(values, dtype=None):
    return Load(View.constant(values, dtype))


def check(values, lanes, tolerance=EXACT, **target):
    """One kernel computes all the values of a type: row i of its output selects the i-th."""
    maps, expected = [], []
    for dtype in dict.fromkeys(value.dtype for value in values):
        own = [value for value in values if value.dtype == dtype]
        expected.append(np.stack([evaluate(value) for value in own]))
        shape, value = expected[-1].shape, own[0]
        for index, other in enumerate(own[1:], 1):
            value = select(call("equal", load(np.arange(len(own))[:, None], np.int32), index), other, value)
        spread = Map(output=View.empty(shape, dtype), value=value).map_views(lambda v, s=shape: v.broadcast_to(s))
        maps.append(spread)
    device = disguised({**CPU, "lanes": lanes, **target})
    for actual, wanted in zip(run_primitives(maps, device), expected, strict=True):
        assert_matches(actual, wanted, tolerance)
        if tolerance is EXACT and wanted.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(actual[wanted == 0]), np.signbit(wanted[wanted == 0]))


def comparisons(a, b):
    return [call(name, a, b) for name in ("equal", "not_equal", "less", "less_equal")]


@LANES
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap(dtype, lanes):
    a, b = operands(dtype)
    count, divisor = b & (8 * a.dtype.itemsize - 1), b & 0x7E | 1
    values = [call(name, a, b) for name in ("add", "subtract", "multiply", "minimum", "maximum", "and", "or", "xor")]
    values += [-a, abs(a), ~a, a << count, a >> count, call("leading_zeros", a), a / divisor]
    values += [call("remainder", a, divisor), a + np.iinfo(dtype).max, a ^ np.iinfo(dtype).min]
    truths = [*comparisons(a, b), a.cast(bool), ~(a < b), (a < b) ^ (a + 1 > a)]
    values += [value.cast(dtype) for value in (*truths, *(a.cast(other) for other in INTEGERS))]
    check([*values, a.cast(np.float32)], lanes)


@LANES
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_functions_of_floats_round_one_at_a_time(dtype, lanes):
    if dtype == "float64" and not disguised().target.has_doubles:
        pytest.skip("the device has no float64")
    a, b = operands(dtype)
    values = [call(name, a, b) for name in ("add", "subtract", "multiply", "divide", "remainder", "minimum", "maximum")]
    values += [call(name, a) for name in ("negate", "abs", "floor", "ceil", "truncate", "round_even", "round_away")]
    values += [call("sqrt", a), a * 1.1 + b, a - a * b, a + np.inf, a / 3]
    check([*values, *(truth.cast(dtype) for truth in (*comparisons(a, b), a.cast(bool)))], lanes)


@LANES
def test_approximate_functions(lanes):
    a, b = operands("float32")
    values = [call(name, a) for name in ("exp", "log", "tanh", "erf", "sin", "cos", "logistic")]
    values += [call("atan2", a, b), call("power", a, b), call("multiply_add", a, a, a * a)]
    check(values, lanes, Tolerance(relative=2e-6, absolute=1e-37))


@LANES
def test_division_and_square_root_are_exact_where_those_of_the_device_are_not(lanes):
    bits = random_array(np.random.default_rng(0), (2, 1 << 16), np.uint32)
    bits[0, ::2] &= 0x80FFFFFF  # subnormal numbers, and the ties that halving them makes
    bits[1, ::4] = np.float32(2).view(np.uint32)
    for a, b in (operands("float32"), map(load, bits.view(np.float32))):
        check([a / b, call("sqrt", a)], lanes, divides_exactly=False)


@LANES
def test_rescaling(lanes):
    rng = np.random.default_rng(0)
    x, multiplier = operands("int32")
    size = x.view.size
    shift, scale = load(rng.integers(-31, 32, size), np.int32), load(np.exp2(rng.uniform(-30, 1, size)).view(np.int64))
    ties = call("rescale", x >> 24, 1 << 30, shift >> 3)
    check([call("rescale", x, multiplier & 0x7FFFFFFF, shift), ties, Call("rescale_double", np.int32, x, scale)], lanes)
