"""`Size`, an integer that records how it was computed, and `Trace`, which collects those records."""

from __future__ import annotations

import functools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from . import polynomials
from .formulas import INT64, OPERATIONS, Formulas
from .polynomials import Polynomial

if TYPE_CHECKING:
    _Base = int  # for type checkers, a Size is accepted wherever an int is
else:
    _Base = object  # Python would read the value of an int subclass without calling our methods

_UNBOUNDED = 2**256
_SMALL = 64  # a size up to this may be a padding, so check whether it is in fact constant
_Step = tuple[str, int, int]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_IS_GENERAL = ContextVar("is_general", default=False)


def _arithmetic(operation: Callable[[Trace, int, int], int], plain: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Build an operator method and its reflected twin. `operation` serves open sizes, and `plain` all else."""

    def apply(size: Size, other: Any, is_reflected: bool) -> Any:
        is_integer = isinstance(other, Size | numbers.Integral)
        if not is_integer and not isinstance(other, numbers.Real | np.ndarray):
            return NotImplemented
        a, b = (other, size) if is_reflected else (size, other)
        trace = _trace_of(a, b)
        if is_integer and trace:
            return operation(trace, _operand(a), _operand(b))
        return plain(*(int(x) if isinstance(x, Size) else x for x in (a, b)))

    def operator_of(is_reflected: bool) -> Callable[[Size, Any], Any]:
        def remembering(size: Size, other: Any) -> Any:
            """Cache the result, since a compiler repeats the same arithmetic and comparisons many times."""
            trace, kind = size._trace, type(other)
            if not (trace._is_running and (kind is int or (kind is Size and other._trace is trace))):
                return apply(size, other, is_reflected)
            key = remembering, _IS_GENERAL.get(), size._number, other if kind is int else (other._number,)
            if key not in trace._results:
                trace._results[key] = apply(size, other, is_reflected)
            return trace._results[key]

        return remembering

    return operator_of(False), operator_of(True)


def _pinning(plain: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _arithmetic(lambda _, a, b: plain(int(a), int(b)), plain)


class Size(_Base):
    """An integer that may differ in another run. After its trace has ended, it behaves as its example value."""

    __slots__ = ("_example", "_number", "_polynomial", "_step", "_trace")
    __array_priority__ = 1  # so that NumPy's scalars defer to our operators

    def __init__(self, trace: Trace, value: int, polynomial: Polynomial | None, step: _Step | None) -> None:
        """Without a polynomial, the size becomes a new unknown."""
        self._trace, self._example, self._step, self._number = trace, value, step, len(trace._sizes)
        self._polynomial: Polynomial = polynomial or {(self._number,): 1}
        trace._sizes.append(self)
        trace._by_polynomial[frozenset(self._polynomial.items())] = self

    __add__, __radd__ = _arithmetic(lambda trace, a, b: trace._apply("+", a, b), operator.add)
    __sub__, __rsub__ = _arithmetic(lambda trace, a, b: trace._apply("-", a, b), operator.sub)
    __mul__, __rmul__ = _arithmetic(lambda trace, a, b: trace._apply("*", a, b), operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(lambda trace, a, b: trace._apply("//", a, b), operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda _, a, b: a - a // b * b, operator.mod)
    __lt__, __gt__ = _arithmetic(lambda trace, a, b: trace._is_negative(a - b), operator.lt)
    __ge__, __le__ = _arithmetic(lambda trace, a, b: not trace._is_negative(a - b), operator.ge)
    __eq__, _ = _arithmetic(lambda trace, a, b: trace._are_equal(a, b), operator.eq)
    __truediv__, __rtruediv__ = _pinning(operator.truediv)
    __pow__, __rpow__ = _pinning(operator.pow)
    __lshift__, __rlshift__ = _pinning(operator.lshift)
    __rshift__, __rrshift__ = _pinning(operator.rshift)
    __and__, __rand__ = _pinning(operator.and_)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __neg__(self) -> int:
        return self._trace._apply("*", self, -1) if is_open(self) else -self._example

    def __abs__(self) -> int:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(self._example)

    def __index__(self) -> int:
        if self._trace._is_running:
            self._trace._pin(self)
        return self._example

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(int(self), dtype)

    def bit_length(self) -> int:
        """Like `int.bit_length`. It records a condition for each comparison."""
        return next(bits for bits in range(64) if abs(self) < 1 << bits)

    def __repr__(self) -> str:
        """Print "?" and do not pin the size, since messages are built eagerly and may be shown for other sizes."""
        return "?" if self._trace._is_running else str(self._example)

    def __format__(self, specification: str) -> str:
        """A format such as `:d` prints the value and pins the size. Without one, this is `repr`."""
        return format(int(self), specification) if specification else repr(self)

    def linear_form(self) -> tuple[int, int, int] | None:
        """(a, b, i) if the size is a + b * trace.arguments[i], and otherwise None. Valid after the trace has ended."""
        terms = [(monomial, factor) for monomial, factor in self._polynomial.items() if monomial]
        (which, *others), factor = terms[0]
        is_linear = len(terms) == 1 and not others and which < len(self._trace.arguments)
        return (self._polynomial.get((), 0), factor, which) if is_linear else None

    def keep(self) -> int:
        """Make this size a result of the formulas, and return its index among them."""
        return self._trace._kept.setdefault(self._number, len(self._trace._kept))


class Trace:
    """Records the arithmetic on a set of open sizes, and the conditions that the compiled code relies on."""

    def __init__(self, examples: Iterable[int]) -> None:
        self._is_running = True
        self._sizes: list[Size] = []
        self._by_polynomial: dict[object, int] = {}
        self._results: dict[object, int] = {}
        self._ranges: dict[int, tuple[int, int]] = {}
        self._exclusions: set[tuple[int, int]] = set()
        self._kept: dict[int, int] = {}
        self._tied: set[int] = set()
        """The sources (see `_sources_of`) that a recorded equality links to a constant or to each other."""
        self.pinned_by: dict[str, None] = {}
        """The places in the code, as module:line, that pinned a size."""
        self.arguments: list[int] = [Size(self, value, None, None) for value in examples]

    def doubtful_values(self, few: int, far: int) -> set[int] | None:
        """The values at which a condition may fail, if all arguments have that value and no size reaches `far`.

        The set has every value below `few`, and isolated larger ones. Returns None if there may be others.
        """
        values = set(range(few))
        for number, (low, high) in self._ranges.items():
            terms = self._terms_at(number, few)
            rises, falls = all(term > 0 for term in terms), all(term < 0 for term in terms)
            stays_inside = (rises and high >= far) or (falls and low <= -far)
            if not (terms and stays_inside and low <= sum(terms) <= high):
                return None
        for number, excluded in self._exclusions:
            if form := self._sizes[number].linear_form():
                values.add(max((excluded - form[0]) // form[1], 0))
            elif abs(excluded) >= few or not self._terms_at(number, few):
                return None
        return values

    def _terms_at(self, number: int, value: int) -> list[int]:
        """A size's terms when all arguments equal `value`. Empty if the size involves a floor or a maximum."""
        polynomial = self._sizes[number]._polynomial
        is_plain = all(unknown < len(self.arguments) for monomial in polynomial for unknown in monomial)
        return [factor * value ** len(monomial) for monomial, factor in polynomial.items()] if is_plain else []

    def end(self) -> Formulas:
        """Stop recording, and return formulas that compute only what the conditions and the kept sizes need."""
        self._is_running, count = False, len(self.arguments)
        needed = {*range(count), *self._kept, *self._ranges, *(number for number, _ in self._exclusions)}
        for size in reversed(self._sizes):
            if size._step and size._number in needed:
                needed.update(x._number for x in size._step[1:] if isinstance(x, Size))
        steps = {size._number: size._step for size in self._sizes if size._step and size._number in needed}
        constants = sorted({x for step in steps.values() for x in step[1:] if not isinstance(x, Size)})
        of_constant = {value: count + position for position, value in enumerate(constants)}
        of_size = {number: number for number in range(count)}
        of_size.update({number: count + len(constants) + position for position, number in enumerate(steps)})

        def place(x: int) -> int:
            return of_size[x._number] if isinstance(x, Size) else of_constant[x]

        formulas = Formulas.of(
            constants,
            [(operation, place(a), place(b)) for operation, a, b in steps.values()],
            [(of_size[number], *ends) for number, ends in self._ranges.items()],
            [(of_size[number], value) for number, value in sorted(self._exclusions)],
            [of_size[number] for number in self._kept],
        )
        self._sizes, self._by_polynomial, self._results = [], {}, {}
        return formulas

    def _apply(self, operation: str, a: int, b: int) -> int:
        if any(not isinstance(x, Size) and x not in INT64 for x in (a, b)):  # formulas hold only int64 constants
            return OPERATIONS[operation](int(a), int(b))
        if operation == "//" and not (_IS_GENERAL.get() and is_open(b)) and self._is_zero(b):
            raise ZeroDivisionError
        key = operation, *((x._number,) if isinstance(x, Size) else x for x in (a, b))
        if key not in self._results:
            self._results[key] = self._work_out((operation, a, b))
        return self._results[key]

    def _work_out(self, step: _Step) -> int:
        operation, a, b = step
        x, y, value = _polynomial(a), _polynomial(b), OPERATIONS[operation](example(a), example(b))
        if operation not in ("+", "-", "*", "//"):
            return Size(self, value, None, step)
        if operation == "//":
            polynomial = self._quotient(a, b)
        else:
            polynomial = polynomials.multiply(x, y) if operation == "*" else polynomials.add(x, y, int(operation + "1"))
        key = frozenset((polynomial or {}).items())
        if polynomial is not None and polynomial.keys() <= {()}:
            return value
        if key in self._by_polynomial:
            size = self._by_polynomial[key]
        elif polynomial and operation == "//" and isinstance(b, Size):  # avoids a division, whose divisor may be 0
            size = self._from_polynomial(polynomial)
        else:
            size = Size(self, value, polynomial, step)
        if abs(value) <= _SMALL and limits(size) == (value, value):
            return value
        return size

    def _quotient(self, a: int, b: int) -> Polynomial | None:
        """a // b as a polynomial, or None for a new unknown. Whole multiples move out: (n + 2) // 2 is n // 2 + 1."""
        quotient, remainder = polynomials.divide(_polynomial(a), _polynomial(b))
        if not remainder:
            return quotient
        if self._is_zero(b):
            raise ZeroDivisionError
        return polynomials.add(quotient, _polynomial(self._from_polynomial(remainder) // b)) if quotient else None

    def _from_polynomial(self, polynomial: Polynomial) -> int:
        return sum(math.prod((self._sizes[x] for x in monomial), start=k) for monomial, k in polynomial.items())

    def _is_negative(self, x: int) -> bool:
        is_negative = example(x) < 0
        self._restrict(x, *((-_UNBOUNDED, -1) if is_negative else (0, _UNBOUNDED)))
        return is_negative

    def _are_equal(self, a: int, b: int) -> bool:
        if _IS_GENERAL.get() and (example(a) != example(b) or self._agree_by_chance(a, b)):
            return False
        return self._is_zero(a - b)

    def _agree_by_chance(self, a: int, b: int) -> bool:
        """Whether a and b are equal only in this example, like the sides of a square image.

        An input extent of 0 or 1 does not count as chance, so that such inputs get code specialised for it.
        """
        difference = a - b
        if not isinstance(difference, Size):
            return False
        low, high = self._ranges.get(_split(difference)[0]._number, (0, 1))
        if low == high or (example(a) in (0, 1) and self._terms_at(difference._number, 1)):
            return False
        return bool((self._sources_of(a) ^ self._sources_of(b)) - self._tied)

    def _sources_of(self, x: int) -> set[int]:
        """The arguments that `x` depends on. A quotient of two sizes varies as freely, so it counts as a source too."""
        seen, sources, pending = set[int](), set[int](), [x]
        while pending:
            for unknown in {unknown for monomial in _polynomial(pending.pop()) for unknown in monomial} - seen:
                seen.add(unknown)
                step = self._sizes[unknown]._step
                if step is None or (step[0] == "//" and is_open(step[2])):
                    sources.add(unknown)
                else:
                    pending += step[1:]
        return sources

    def _is_zero(self, x: int) -> bool:
        if example(x) == 0:
            self._restrict(x, 0, 0)
        elif isinstance(x, Size):
            varying, constant = _split(x)
            self._exclusions.add((varying._number, -constant))
        return example(x) == 0

    def _pin(self, size: Size) -> None:
        self._restrict(size, size._example, size._example)
        frame: Any = sys._getframe()
        while frame.f_back and frame.f_globals.get("__package__", "").startswith((__package__, "numpy")):
            frame = frame.f_back
        self.pinned_by[f"{frame.f_globals['__name__']}:{frame.f_lineno}"] = None

    def _restrict(self, x: int, low: int, high: int) -> None:
        if isinstance(x, Size):
            varying, constant = _split(x)
            old_low, old_high = self._ranges.get(varying._number, (-_UNBOUNDED, _UNBOUNDED))
            low, high = self._ranges[varying._number] = max(old_low, low - constant), min(old_high, high - constant)
            # fixing a mere remainder ties nothing
            if low == high and old_low < old_high and limits(x)[1] == _UNBOUNDED:
                self._tied |= self._sources_of(x)


def _split(size: Size) -> tuple[Size, int]:
    """Split a size into a varying part and a constant, so that n and n + 1 share their conditions."""
    constant = size._polynomial.get((), 0)
    varying = size - constant if constant in INT64 else None
    return (varying, constant) if isinstance(varying, Size) else (size, 0)


def _trace_of(*values: object) -> Trace | None:
    for x in values:
        if isinstance(x, Size) and x._trace._is_running:
            return x._trace
    return None


def _operand(x: int) -> int:
    return x if is_open(x) else int(x)


def _polynomial(x: int) -> Polynomial:
    return x._polynomial if isinstance(x, Size) else {(): x} if x else {}


def is_open(*values: object) -> bool:
    """Whether any of them may be different in another run."""
    return _trace_of(*values) is not None


def example(x: int) -> int:
    """The value in the example that is being compiled. This records no condition."""
    return x._example if isinstance(x, Size) else x


def assume(condition: bool) -> None:
    """Record a comparison of sizes as a condition. It must hold for the example."""
    if not condition:
        raise AssertionError("the example breaks an assumption")


def for_the_general_case(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Decorate a function that tests sizes for equality only to take short cuts, as for an extent of 1.

    While it runs, "not equal" records no condition. So its code for unequal sizes must also be correct for equal ones.
    """

    @functools.wraps(function)
    def run(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        token = _IS_GENERAL.set(True)
        try:
            return function(*args, **kwargs)
        finally:
            _IS_GENERAL.reset(token)

    return run


def times_in(a: int, b: int) -> int:
    """The simplest formula that equals `a // b` in the example. For other sizes it may differ from `a // b`.

    This splits row * width + column back into row and column, even if the width may become smaller than that column.
    """
    if not isinstance(b, Size) or not is_open(b):
        return a // b
    quotient = b._trace._from_polynomial(polynomials.divide(_polynomial(a), b._polynomial)[0])
    rest = a - quotient * b
    is_near = not is_open(rest) or -example(b) <= example(rest) < example(b)
    return quotient + (example(rest) // example(b) if is_near else rest // b)


def known_factor(x: int) -> int:
    """The greatest number that is known to divide `x` in every run."""
    return math.gcd(*_polynomial(x).values())


def nonzero(count: int) -> int:
    """1 if `count` is positive and otherwise 0, without recording a condition."""
    return least(greatest(count, 0), 1)


def greatest(a: int, b: int) -> int:
    """`max`, without recording a condition."""
    if not (trace := _trace_of(a, b)):
        return max(a, b)
    low, high = limits(a - b)
    return a if low >= 0 else b if high <= 0 else trace._apply("max", _operand(a), _operand(b))


def computed(operation: str, a: int, b: int = 0) -> int:
    """Apply one of the operations of `floats` to sizes."""
    trace = _trace_of(a, b)
    return trace._apply(operation, _operand(a), _operand(b)) if trace else OPERATIONS[operation](int(a), int(b))


def least(a: int, b: int) -> int:
    """`min`, without recording a condition."""
    return -greatest(-a, -b)


def limits(x: int) -> tuple[int, int]:
    """Bounds on `x` over all runs. They are finite only if the unknowns cancel, as in n - 2 * (n // 2)."""
    if not isinstance(x, Size) or not is_open(x):
        return example(x), example(x)
    from fractions import Fraction  # it is slow to import, and a start with fixed shapes does not need it

    terms = {monomial: Fraction(coefficient) for monomial, coefficient in x._polynomial.items()}
    below = above = Fraction(0)
    while any(terms):
        monomial = max(terms)
        step, factor = x._trace._sizes[monomial[0]]._step, terms.pop(monomial)
        if not factor:
            continue
        if len(monomial) > 1 or not step or step[0] != "//" or is_open(step[2]) or step[2] < 0:
            return -_UNBOUNDED, _UNBOUNDED
        _, dividend, divisor = step  # the floor is dividend / divisor, minus at most (divisor - 1) / divisor
        for inner, coefficient in _polynomial(dividend).items():
            terms[inner] = terms.get(inner, Fraction(0)) + factor * coefficient / divisor
        loss = factor * (divisor - 1) / divisor
        below, above = below + max(loss, Fraction(0)), above - min(loss, Fraction(0))
    constant = terms.get((), Fraction(0))
    return math.ceil(constant - below), math.floor(constant + above)
