"""The composite functions against exact arithmetic and real float64."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delegate.lowering import evaluate
from delegate.lowering.builder import constant
from delegate.lowering.expr import call
from delegate.lowering.quantization import fixed_point, rescale_double

HALF = Fraction(1, 2)


def round_away(value):
    size = math.floor(abs(Fraction(value)) + HALF)
    return -size if value < 0 else size


def assert_rescales_as_float64(x, scale):
    product = np.clip(x.astype(np.float64) * scale, -(2.0**30), 2.0**30)
    np.testing.assert_array_equal(evaluate(rescale_double(constant(x), scale)), list(map(round_away, product.tolist())))


@given(st.integers(-(2**31), 2**31 - 1), st.integers(0, 2**31 - 1), st.integers(-31, 8))
def test_rescale_rounds_twice(x, multiplier, shift):
    x >>= max(shift, 0)
    high = math.floor(Fraction((x << max(shift, 0)) * multiplier, 2**31) + HALF)
    found = evaluate(call("rescale", *(constant(value, np.int32) for value in (x, multiplier, shift))))
    assert found == round_away(Fraction(high, 2 ** max(-shift, 0)))


@given(st.floats(2**-31, 2**20))
def test_fixed_point_keeps_31_bits_of_a_scale(scale):
    multiplier, shift = map(int, fixed_point(scale))
    assert 2**30 <= multiplier < 2**31
    assert abs(multiplier - Fraction(scale) / Fraction(2) ** (shift - 31)) <= HALF


@given(st.floats(width=32, allow_nan=False, allow_infinity=False) | st.integers(-99, 99).map(lambda n: n / 2))
def test_round_away(x):
    assert evaluate(call("round_away", constant(x, np.float32))) == float(round_away(x))


def test_logistic():
    x = np.array([-np.inf, -200, -20, -1, 0, 1, 20, 200, np.inf, np.nan], np.float32)
    expected = 1 / (1 + np.exp(-x.astype(np.float64)))
    np.testing.assert_allclose(evaluate(call("logistic", constant(x))), expected, rtol=3e-7, atol=1e-38)


@given(st.integers(-(2**53) + 1, 2**53 - 1), st.floats(1e-30, 1e6))
def test_rescale_double(x, scale):
    assert_rescales_as_float64(np.array([x]), scale)


@pytest.mark.parametrize(("dtype", "bits"), [(np.int32, 31), (np.int64, 52)])
@pytest.mark.parametrize("ulps", [-2, -1, 0, 1, 2])
def test_rescale_double_where_the_product_is_all_but_a_tie(dtype, bits, ulps):
    """Here the rounding of the product to 53 bits decides the integer."""
    rng = np.random.default_rng(0)
    x = (rng.integers(2, 2**bits, 5000) >> rng.integers(0, bits, 5000)) + 1
    halves = (rng.integers(0, 2**29, 5000) >> rng.integers(0, 30, 5000)) + 0.5
    scale = ((halves / x).view(np.int64) + ulps).view(np.float64)
    assert_rescales_as_float64((x * rng.choice([-1, 1], 5000)).astype(dtype), scale)


@pytest.mark.parametrize("scale", [0.5, 0.25, 1.5, 1 / 6, 0.1, 2.0**-31, 2.0**-32, 1e-300, 1e300])
def test_rescale_double_at_exact_ties_and_limits(scale):
    with np.errstate(over="ignore"):
        assert_rescales_as_float64(np.array([*range(-40, 40), -(2**31), 2**30, 2**31 - 1], np.int32), scale)
