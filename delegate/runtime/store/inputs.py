"""The input shapes and values that compiled code is specific to, and which other inputs suit code with open sizes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ...records import fields_of, integers, integers_of, record
from ...sizes import Formulas

if TYPE_CHECKING:
    from ...graph import Array

PartT = TypeVar("PartT")
LONGEST_SHAPE = 64  # a longer vector of integers is assumed to be data, not a shape
FIXED = -1


class Inputs(NamedTuple):
    """Everything about a run's inputs that selects a variant."""

    shapes: Sequence[tuple[int, ...]]
    values: Sequence[bytes | tuple[int, ...]]
    """The values of the inputs that decide a shape. Only those that are given as integers can be open."""
    enlargements: int = 0
    """How many times a growing loop has run out of capacity."""

    @property
    def numbers(self) -> list[int]:
        """All the extents and integer values, in one list."""
        return [number for part in (*self.shapes, *self.values) if isinstance(part, tuple) for number in part]

    def with_numbers(self, numbers: Sequence[int]) -> Inputs:
        """A copy with other `numbers`."""
        source = iter(numbers)

        def filled(part: PartT) -> PartT | tuple[int, ...]:
            return tuple(itertools.islice(source, len(part))) if isinstance(part, tuple) else part

        return Inputs(list(map(filled, self.shapes)), list(map(filled, self.values)), self.enlargements)

    def to_fields(self) -> tuple[bytes, bytes]:
        """Encode as two record fields. Each value is a record of its integers and its bytes, one of which is empty."""
        values = (record(integers(x), b"") if isinstance(x, tuple) else record(b"", x) for x in self.values)
        return record(*map(integers, self.shapes)), record(*values)

    @classmethod
    def from_fields(cls, shapes: bytes, values: bytes) -> Inputs:
        """The inverse of `to_fields`."""
        pairs = map(fields_of, fields_of(values))
        return cls(list(map(integers_of, fields_of(shapes))), [integers_of(numbers) or rest for numbers, rest in pairs])


def as_input_value(array: Array) -> bytes | tuple[int, ...]:
    """Convert an array for `Inputs.values`. One that may be a shape becomes integers, so that it can be open."""
    may_be_a_shape = array.dtype.kind == "i" and array.itemsize >= 4 and 0 < array.size <= LONGEST_SHAPE
    return tuple(array.ravel().tolist()) if may_be_a_shape else array.tobytes()


class Opening(NamedTuple):
    """Says which inputs a variant with open sizes accepts. `native/partition.c` makes the same test in C."""

    example: Inputs
    places: Sequence[int]
    """For each of `Inputs.numbers`: which argument of the formulas it is, or FIXED."""
    formulas: Formulas

    def results_for(self, inputs: Inputs) -> list[int] | None:
        """The formulas' results for these inputs, or None if the code does not accept them."""
        numbers = inputs.numbers
        if len(numbers) != len(self.places):
            return None
        arguments = {place: number for place, number in zip(self.places, numbers, strict=True) if place != FIXED}
        expected = [arguments.get(*pair) for pair in zip(self.places, self.example.numbers, strict=True)]
        is_alike = self.example.with_numbers(expected)[:2] == inputs.with_numbers(numbers)[:2]
        return self.formulas.evaluate(list(arguments.values())) if is_alike else None
