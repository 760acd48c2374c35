"""What a trace leaves behind, as plain data. `native/formulas.c` evaluates it, and numbers these operations."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from ctypes import c_bool, c_char_p, c_int64, c_size_t, c_void_p
from typing import NamedTuple

from .. import native
from ..records import fields_of, integers, record
from . import floats

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,  # a condition rules that divisor out
    "max": max,
    **floats.OPERATIONS,
}
INT64 = range(-(2**63), 2**63)  # a step that leaves it counts as a broken condition
_evaluate = native.declare("evaluate", c_bool, c_char_p, c_size_t, c_void_p, c_size_t, c_void_p)


class Formulas(NamedTuple):
    """A straight program. Its values are numbered: the arguments, then the constants, then the result of each step."""

    content: bytes

    @classmethod
    def of(
        cls,
        constants: Iterable[int],
        steps: Iterable[tuple[str, int, int]],
        ranges: Iterable[tuple[int, int, int]],
        exclusions: Iterable[tuple[int, int]],
        results: Iterable[int],
    ) -> Formulas:
        """A range is a value with the least and the greatest that it may be. An exclusion is what it must not be."""
        coded = [(list(OPERATIONS).index(name), a, b) for name, a, b in steps]
        ranges = [(value, max(low, INT64[0]), min(high, INT64[-1])) for value, low, high in ranges]
        exclusions = [(value, excluded) for value, excluded in exclusions if excluded in INT64]
        tables = (integers(itertools.chain(*rows)) for rows in (coded, ranges, exclusions))
        return cls(record(integers(constants), *tables, integers(results)))

    def evaluate(self, arguments: Sequence[int]) -> list[int] | None:
        """None if these arguments break a condition."""
        content = self.content
        room = c_int64 * (1 << (len(arguments) + len(content) // 8).bit_length())  # few sizes, since each makes a type
        values, results = room(*arguments), room()
        is_valid = _evaluate(content, len(content), values, len(arguments), results)
        return results[: len(fields_of(content)[-1]) // 8] if is_valid else None
