"""The result of a trace, as plain data. `native/formulas.c` evaluates it, with the operations in the same order."""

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
    "//": lambda a, b: a // b if b else 0,  # a separate condition excludes a divisor of 0
    "max": max,
    **floats.OPERATIONS,
}
INT64 = range(-(2**63), 2**63)  # a step that overflows counts as a failed condition
_evaluate = native.declare("evaluate", c_bool, c_char_p, c_size_t, c_void_p, c_size_t, c_void_p)


class Formulas(NamedTuple):
    """A straight-line program. Values are numbered: the arguments, then the constants, then each step's result."""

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
        """Encode a program. A range is (value, minimum, maximum), and an exclusion is (value, forbidden number)."""
        coded = [(list(OPERATIONS).index(name), a, b) for name, a, b in steps]
        ranges = [(value, max(low, INT64[0]), min(high, INT64[-1])) for value, low, high in ranges]
        exclusions = [(value, excluded) for value, excluded in exclusions if excluded in INT64]
        tables = (integers(itertools.chain(*rows)) for rows in (coded, ranges, exclusions))
        return cls(record(integers(constants), *tables, integers(results)))

    def evaluate(self, arguments: Sequence[int]) -> list[int] | None:
        """The results for these arguments, or None if they fail a condition."""
        content = self.content
        # Round up to a power of two, since ctypes makes a new type for each length.
        room = c_int64 * (1 << (len(arguments) + len(content) // 8).bit_length())
        values, results = room(*arguments), room()
        is_valid = _evaluate(content, len(content), values, len(arguments), results)
        return results[: len(fields_of(content)[-1]) // 8] if is_valid else None
