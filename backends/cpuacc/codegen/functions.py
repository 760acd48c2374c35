"""The common float32 functions on vectors, each within a few units in the last place.

The coefficients are minimax fits, highest power first. Every function propagates NaN. With AVX-512, table lookups
replace long polynomials and most divisions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from .instructions import in_order
from .pieces import PIECES, fit, looked_up, rough_reciprocal, times_power_of_two
from .routines import routine
from .vector import FLOAT32, FLOAT64, INT32, INT64, Operand, Value, join, maximum, minimum, select, unify

_EXPM1 = (0.00139464786, 0.00836660173, 0.0416662816, 0.166665429, 0.5)  # (e^r - 1 - r) / r², |r| <= ln(2) / 2
_ATANH = (0.298745997, 0.399774433, 0.666667771)  # (2 atanh(s) / s - 2) / s² in s², |s| <= 0.172
_ERF = (7.8891195e-05, -0.000802084127, 0.00518953534, -0.0268544446, 0.112836002, -0.376126271, 1.12837917)
_LOG_ERFC = (0.000185574893, -0.00293961574, 0.0218053512, -0.103037436, -0.638225602, -1.12704008, -0.000353708928)
_SINE = (2.60576052e-06, -0.000198095943, 0.00833306614, -0.166666595)  # (sin(r) / r - 1) / r² in r², |r| <= π / 2
_TANH = (0.131694501, -0.333322203)  # (tanh(b) / b - 1) / b² in b², |b| <= _TANH_STEP / 2
_TANH_STEP = 19 / 64  # its multiples are exact, and the table ends with 1
_POWER_OF_TWO = (0.00132647387, 0.00967151667, 0.0555073375, 0.24022242, 0.693146978, 1.0)  # 2^f, |f| <= 1 / 2
_ROUGH_POWER_OF_TWO = (0.0135342, 0.0520115, 0.2414428, 0.6930038, 1.0000026)  # 2^f, 0 <= f <= 1
# log2 of the normal distribution's upper tail, with the least error in x times that tail
_LOG_TAIL = (2.38614349e-05, -0.00068933976, 0.00782349881, -0.0530276573, -0.459041522, -1.15112184, -1.0)
_TAIL_ENDS = 12.978  # where that polynomial is -127
_PI_PARTS = (3.141592502593994, 1.5099578831723193e-07, 1.078060505991553e-14)  # floats; all positive, to keep -0
_PI_LOW = 1.2246467991473532e-16  # π minus its nearest double
_LN2_HIGH = 0.693359375  # so few bits that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's lowest bits


def _multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    first, *rest = unify(a, b, c)
    return first.intrinsic("fmuladd", *rest)


def _polynomial(coefficients: Sequence[Operand], x: Value) -> Value:
    result, _ = unify(coefficients[0], x)
    for coefficient in coefficients[1:]:
        if x.code.target.is_arm and isinstance(coefficient, float) and x.dtype == FLOAT32 and x.lanes % 4 == 0:
            result = _horner_step_on_arm(result, x, coefficient)
        else:
            result = _multiply_add(result, x, coefficient)
    return result


def _horner_step_on_arm(result: Value, x: Value, coefficient: float) -> Value:
    """Reload the coefficient that each multiply-add overwrites, since copying a register would double the work."""
    addend = x.code.constant_in_memory(coefficient, FLOAT32, 4)
    parts = [_multiply_add(a, b, addend.again()) for a, b in zip(result.parts(4), x.parts(4), strict=True)]
    return join([in_order(part) for part in parts])


def _piecewise(function: Callable[[float], float], x: Value, width: float, degree: int) -> Value:
    """For x ≥ 0, evaluate a polynomial around the nearest multiple of `width`, which is a power of two."""
    x = minimum((PIECES - 1) * width, x)
    rounded = x + _ROUNDER * width
    coefficients = [looked_up(row, rounded) for row in fit(function, width, degree)]
    return _polynomial(coefficients, x - (rounded - _ROUNDER * width))


def _split(x: Value, sign: int, bias: int) -> tuple[Value, Value]:
    """With x = sign n ln(2) + r: 2^(n + bias), and r."""
    rounded = _multiply_add(x, sign * math.log2(math.e), _ROUNDER + 127 + bias)
    n = rounded - (_ROUNDER + 127 + bias)
    r = _multiply_add(n, -sign * _LN2_LOW, _multiply_add(n, -sign * _LN2_HIGH, x))
    return (rounded.bitcast(INT32) << 23).bitcast(FLOAT32), r


def _reduced(x: Value) -> tuple[Value, Value]:
    """With x = n ln(2) + r: 2^n, and e^r - 1."""
    power, r = _split(x, 1, bias=0)
    return power, _multiply_add(_polynomial(_EXPM1, r), r * r, r)


def _exp_factors(x: Value, sign: int) -> tuple[Value, Value]:
    """Two factors of e^(sign x). One is halved and the other doubled, since 2^128 overflows float32."""
    half_power, r = _split(x, sign, bias=-1)
    rising = [2 * term * sign**power for power, term in enumerate(reversed((*_EXPM1, 1.0, 1.0)))]
    return half_power, _polynomial(rising[::-1], r)


def _exp_by_table(x: Value, sign: int) -> Value:
    """e^(sign x), as 2^n e^r for a multiple n of 1 / 16."""
    rounded = _multiply_add(x, sign * math.log2(math.e), _ROUNDER / 16)
    n = rounded - _ROUNDER / 16
    r = _multiply_add(n, -sign * _LN2_LOW, _multiply_add(n, -sign * _LN2_HIGH, x))
    power = looked_up(2 ** (np.arange(16) / 16), rounded)
    return times_power_of_two(_multiply_add(_polynomial((sign / 6, 0.50002, sign), r), power * r, power), n)


def exp(x: Value) -> Value:
    """Results below 2e-38 are 0, since subnormal numbers are very slow on some CPUs."""
    if x.code.target.has_masks:
        return select(x < -86.99, 0.0, _exp_by_table(minimum(88.73, x), 1))
    power, rest = _exp_factors(minimum(88.73, maximum(-87.3, x)), 1)
    return rest * power


def _power_of_two(x: Value) -> Value:
    """2^x for x from -127, which gives 0, up to 127."""
    rounded = x + (_ROUNDER + 127)
    return _polynomial(_POWER_OF_TWO, x - (rounded - (_ROUNDER + 127))) * (rounded.bitcast(INT32) << 23).bitcast(
        FLOAT32
    )


@routine
def softmax_power(x: Value) -> Value:
    """e^x for x ≤ 0. Faster than `exp`, and less exact only for results that add little to a sum."""
    return _power_of_two(maximum(-127.0, x * math.log2(math.e)))


@routine
def rough_softmax_power(x: Value) -> Value:
    """Within 1e-5 of `softmax_power`. With AVX-512 it takes fewer instructions, but may give a subnormal."""
    if not x.code.target.has_masks or x.lanes % 16:
        return softmax_power(x)

    def power_of_two(y: Value) -> Value:
        every_lane = y, "i16 -1", "i32 4"
        fraction = y.code.call("llvm.x86.avx512.mask.reduce.ps.512", FLOAT32, 16, y, "i32 9", *every_lane)
        power = _polynomial(_ROUGH_POWER_OF_TWO, fraction)
        return y.code.call("llvm.x86.avx512.mask.scalef.ps.512", FLOAT32, 16, power, y, *every_lane)

    return join([power_of_two(part) for part in (x * math.log2(math.e)).parts(16)])


def gelu(x: Value) -> Value:
    """x times the normal distribution's CDF at x. The error is under 3e-7, or else 2 units in the last place."""
    size = x.intrinsic("fabs")
    if x.code.target.has_masks:
        tail = _piecewise(lambda z: math.erfc(z / math.sqrt(2)) / 2, size, width=1 / 4, degree=4)
    else:
        size = minimum(_TAIL_ENDS, size)
        tail = _power_of_two(_polynomial(_LOG_TAIL, size))
    if not x.code.target.has_fma:  # without FMA the polynomials use up the error budget, so avoid rounding 1 - tail
        return select(x.bitcast(INT32) < 0, x * tail, x - size * tail)
    return x * select(x.bitcast(INT32) < 0, tail, 1.0 - tail)


def elu(x: Value) -> Value:
    power, rest = _reduced(maximum(-20.0, x))
    return select(x < 0.0, _multiply_add(power, rest, power - 1.0), x)


def logistic(x: Value) -> Value:
    """The divisor overflows where e^-x does, so the result is then exactly 0."""
    x = minimum(20.0, maximum(-88.73, x))
    divisor = _exp_by_table(x, -1) + 1.0 if x.code.target.has_masks else _multiply_add(*_exp_factors(x, -1), 1.0)
    return x.like(1).apply("divide", divisor)


def tanh(x: Value) -> Value:
    """e / (e + 2) for e = expm1(2|x|), which keeps its accuracy near 0."""
    if x.code.target.has_masks:
        return _tanh_by_table(x.intrinsic("fabs")).intrinsic("copysign", x)
    size = minimum(10.0, x.intrinsic("fabs"))
    rounded = _multiply_add(size, 2 * math.log2(math.e), _ROUNDER + 127)
    # One part of ln(2) is enough, since the result hardly depends on e where n is large.
    half_r = _multiply_add(rounded - (_ROUNDER + 127), -math.log(2) / 2, size)
    terms = [term * 2**power for power, term in zip(range(len(_EXPM1), 0, -1), _EXPM1, strict=True)]
    half_rest = _multiply_add(_polynomial(terms, half_r), half_r * half_r, half_r)
    power = (rounded.bitcast(INT32) << 23).bitcast(FLOAT32)
    half_e = _multiply_add(power, half_rest, _multiply_add(power, 0.5, -0.5))
    return half_e.apply("divide", half_e + 1.0).intrinsic("copysign", x)


def _tanh_by_table(x: Value) -> Value:
    """tanh(a + b) = (tanh(a) + tanh(b)) / (1 + tanh(a) tanh(b)), where a is in the table and b is small."""
    x = minimum((PIECES - 1) * _TANH_STEP, x)
    rounded = _multiply_add(x, 1 / _TANH_STEP, _ROUNDER)
    of_a = looked_up(np.tanh(np.arange(PIECES) * _TANH_STEP), rounded)
    b = _multiply_add(rounded - _ROUNDER, -_TANH_STEP, x)
    square = b * b
    of_b = _multiply_add(_polynomial(_TANH, square), square * b, b)
    return (of_a + of_b).apply("divide", _multiply_add(of_a, of_b, 1.0))


def rsqrt(x: Value) -> Value:
    """Exactly 1 / sqrt(x). The divider is busy with the root, so AVX-512 finds the reciprocal by Newton's method.

    Two steps round correctly, except that the result is one unit too low where the root's fraction is all ones.
    """
    root = x.intrinsic("sqrt")
    if not x.code.target.has_masks:
        return x.like(1).apply("divide", root)
    y = guess = rough_reciprocal(root)
    for _ in range(2):
        y = _multiply_add(_multiply_add(root * -1.0, y, 1.0), y, y)
    is_all_ones = (root.bitcast(INT32) & 0x7FFFFF).apply("equal", 0x7FFFFF)
    rounded = select(is_all_ones, y.bitcast(INT32) | 1, y.bitcast(INT32)).bitcast(FLOAT32)
    return minimum(rounded, guess + guess)  # for 0 and infinity, the steps give NaN and the guess is right


def erf(x: Value) -> Value:
    if x.code.target.has_masks:
        return _piecewise(math.erf, x.intrinsic("fabs"), width=1 / 8, degree=5).intrinsic("copysign", x)
    size = minimum(4.0, x.intrinsic("fabs"))
    power, rest = _reduced(_polynomial(_LOG_ERFC, size))
    far = x.like(1) - _multiply_add(power, rest, power)
    return select(size < 1.0, _polynomial(_ERF, size * size) * size, far).intrinsic("copysign", x)


def log(x: Value) -> Value:
    """With x = m 2^n and m between √½ and √2: n ln(2) + 2 atanh((m - 1) / (m + 1))."""

    def of_normal(x: Value, shift: Operand) -> Value:
        """The logarithm of x / 2^shift."""
        bits = x.bitcast(INT32)
        exponent = (bits - 0x3F3504F3) >> 23
        m, n = (bits - (exponent << 23)).bitcast(FLOAT32), (exponent - shift).cast(FLOAT32)
        s = (m - 1.0).apply("divide", m + 1.0)
        tail = _multiply_add(_polynomial(_ATANH, s * s), s * s * s, n * _LN2_LOW)
        return _multiply_add(n, _LN2_HIGH, _multiply_add(s, 2.0, tail))

    code, result = x.code, x.code.local(FLOAT32, x.lanes)
    result.store(of_normal(x, 0))
    with code.when(((x.bitcast(INT32) - 0x00800000).bitcast("u4") > 0x7EFFFFFF).anywhere()):  # not all are normal
        subnormal = x < 2.0**-126
        value = of_normal(select(subnormal, x * 2.0**23, x), subnormal.cast(INT32) * 23)
        edge = select(x.apply("equal", 0.0), x.like(-math.inf), select(x < 0.0, math.nan, x))
        result.store(select((x > 0.0) & (x < math.inf), value, edge))
    return result.load(x.lanes)


def sin(x: Value) -> Value:
    return _periodic(x, "sin", quarter_turn=False)


def cos(x: Value) -> Value:
    return _periodic(x, "cos", quarter_turn=True)


def _periodic(x: Value, name: str, quarter_turn: bool) -> Value:
    """±sin(r), where x = (n - ½) π + r for the cosine and n π + r for the sine.

    Finding r needs FMA in float32, or else doubles. Huge arguments go to the C library.
    """
    code, offset, size = x.code, 0.5 if quarter_turn else 0.0, x.intrinsic("fabs")
    result = code.local(FLOAT32, x.lanes)

    def sine(r: Value, n: Value) -> Value:
        value = r * _multiply_add(_polynomial(_SINE, r * r), r * r, 1.0)
        value = (value.bitcast(INT32) ^ (n << 31)).bitcast(FLOAT32)
        return select(x.apply("equal", 0.0), 1.0, value) if quarter_turn else value

    def in_floats() -> Value:
        rounded = (
            _multiply_add(x, 1 / math.pi, offset) + _ROUNDER if offset else _multiply_add(x, 1 / math.pi, _ROUNDER)
        )
        turns, r = rounded - _ROUNDER - offset, x
        for part in _PI_PARTS:
            r = _multiply_add(turns, -part, r)
        return sine(r, rounded.bitcast(INT32))

    def in_doubles() -> Value:
        wide, rounder = x.cast(FLOAT64), 1.5 * 2**52
        rounded = _multiply_add(wide, 1 / math.pi, offset) + rounder
        turns = rounded - rounder - offset
        high = math.ldexp(math.floor(math.ldexp(math.pi, 28)), -28)  # so few bits that its multiples are exact
        r = _multiply_add(turns, high - math.pi - _PI_LOW, _multiply_add(turns, -high, wide))
        return sine(r.cast(FLOAT32), rounded.bitcast(INT64).cast(INT32))

    result.store(in_floats() if code.target.has_fma else in_doubles())
    with code.when((large := size > 2.0**15).anywhere()):
        result.store(select(large, in_doubles(), result.load(x.lanes)))
        with code.when((huge := size > 2.0**22).anywhere()):
            result.store(select(huge, x.intrinsic(name), result.load(x.lanes)))
    return result.load(x.lanes)


VECTOR_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    function.__name__: routine(function) for function in (exp, gelu, elu, logistic, rsqrt, tanh, erf, log, sin, cos)
}
