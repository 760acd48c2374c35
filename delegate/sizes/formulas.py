"""What a trace leaves behind, as plain data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,  # a condition rules that divisor out
    "max": max,
}


class Formulas(NamedTuple):
    """A straight program. Its values are numbered: the arguments, then the constants, then the result of each step."""

    constants: Sequence[int]
    steps: Sequence[tuple[str, int, int]]
    ranges: Sequence[tuple[int, int, int]]
    """A value, and the least and the greatest that it may be."""
    exclusions: Sequence[tuple[int, int]]
    """A value, and what it must not be."""
    results: Sequence[int]

    def evaluate(self, arguments: Sequence[int]) -> list[int] | None:
        """None if these arguments break a condition."""
        values = [*arguments, *self.constants]
        for operation, a, b in self.steps:
            values.append(OPERATIONS[operation](values[a], values[b]))
        is_in_range = all(low <= values[number] <= high for number, low, high in self.ranges)
        if not is_in_range or any(values[number] == excluded for number, excluded in self.exclusions):
            return None
        return [values[number] for number in self.results]
