"""A traced computation, replayed for other arguments, gives what plain integers give, or else declines."""

import operator
import random

import numpy as np
import pytest

from delegate.sizes import Trace, computed, for_the_general_case, greatest, is_open, least, limits

STEPS = [
    operator.add,
    operator.sub,
    operator.mul,
    greatest,
    least,
    min,
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else b,
    lambda a, b: a if a == b else abs(b),
    lambda a, b: a * b // b if b else 0,
    lambda a, b: -a if a <= b else a.bit_length(),
]


def compute(seed, arguments):
    rng, values = random.Random(seed), [*arguments, 2, 3, -5]
    for _ in range(7):
        values.append(rng.choice(STEPS)(rng.choice(values), rng.choice(values)) % 10_007)
        values.append(rng.choice(STEPS)(rng.choice(values[:5]), rng.choice(values)))
    return values


def test_formulas_agree_with_integers_wherever_their_conditions_hold():
    replayed = 0
    for seed in range(200):
        trace = Trace([12, 7])
        traced = [(value, value.keep() if is_open(value) else None) for value in compute(seed, trace.arguments)]
        formulas = trace.end()
        assert formulas.evaluate([12, 7]) is not None
        for arguments in ((n, m) for n in range(0, 30, 3) for m in (-2, 0, 1, 5, 7, 12)):
            if (results := formulas.evaluate(arguments)) is not None:
                assert [value if kept is None else results[kept] for value, kept in traced] == compute(seed, arguments)
                replayed += 1
    assert replayed > 1500


def test_identities_need_no_condition():
    trace = Trace([21, 9])
    height, width = trace.arguments
    assert (height + 2) * (width + 2) * 8 // 8 - height * width - 2 * (height + width) == 4
    assert (height + 4) // 2 == height // 2 + 2
    assert limits(height % 4) == (0, 3)
    assert greatest(height // 2 * 2 - height, 0) == 0
    assert trace.end().evaluate([0, 1000]) == []


@pytest.mark.parametrize("use", [range, float, np.arange, np.zeros, lambda n: np.ones(3) * n, lambda n: f"{n:d}"])
def test_what_needs_a_real_integer_pins_the_size(use):
    trace = Trace([6])
    use(trace.arguments[0])
    formulas = trace.end()
    assert [n for n in range(20) if formulas.evaluate([n]) is not None] == [6]


def test_a_message_does_not_name_the_example():
    trace = Trace([6])
    assert f"{trace.arguments[0]} {[2, *trace.arguments]}" == "? [2, ?]"
    assert trace.end().evaluate([7]) == []


@pytest.mark.parametrize("step", ["float +", "float *", "float /", "float <", "floor", "round", "sqrt"])
def test_the_c_library_computes_floats_as_numpy_does(step):
    def size(a, b):
        x = computed("float *", computed("to float", a), int(np.float32(0.7).view(np.int32)))
        result = computed(step, x, computed("to float", b))
        return result, computed("to integer", x)

    trace = Trace([5, 3])
    for result in size(*trace.arguments):
        result.keep()
    formulas = trace.end()
    for a, b in [*((a, a % 7 - 2) for a in range(-9, 200)), (2**24 + 1, 3), (2**40, 1)]:
        try:
            expected = list(size(a, b))
        except ArithmeticError:
            expected = None
        assert formulas.evaluate([a, b]) == expected


@pytest.mark.parametrize("examples", [(5, 7), (7, 7), (8, 4)])
def test_the_general_case_sets_no_condition(examples):
    trace = Trace(examples)

    @for_the_general_case
    def short_cuts(height, width):
        return [
            height == width,
            width == 1,
            not height,
            width % 2 == 0,
            height // 4 == 1,
            height * width // width != height,
        ]

    assert not any(short_cuts(*trace.arguments))
    formulas = trace.end()
    assert all(formulas.evaluate([n, m]) is not None for n in range(9) for m in range(9))


def test_the_general_case_knows_what_was_required():
    trace = Trace([7, 7])
    height, width = trace.arguments
    assert height == width
    assert for_the_general_case(operator.eq)(height * 3, width * 3)
