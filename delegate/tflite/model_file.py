"""Reads from the model's flatbuffer what the host does not tell: a subgraph's inputs and outputs in order.

The host does not hand out the flatbuffer either, but a composite's name points into it. `native/model_file.c` does the
same in C. The host has checked the model, so its offsets are trusted.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Iterator
from typing import NamedTuple

from . import abi

_IDENTIFIER = b"TFL3"  # a model's second word; the first is the offset of its root table
_FURTHEST_ROOT = 4096  # builders write the root last, which puts it right behind those words
# The numbers of fields in their tables, and of a member of a union, from the schema.
_SUBGRAPHS, _INPUTS, _OUTPUTS, _OPERATORS, _OPTIONS_TYPE, _OPTIONS, _NAME = 2, 1, 2, 3, 11, 12, 0
_COMPOSITE_OPTIONS = 21


class Outline(NamedTuple):
    """A subgraph as it was before any delegate changed it."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    node_count: int


class ModelFile:
    def __init__(self, start: int) -> None:
        self._subgraphs = _follow(_field(_follow(start), _SUBGRAPHS))

    @classmethod
    def around(cls, name: int, number: int) -> ModelFile:
        """From the address of the name of a composite that is most likely in subgraph `number`."""
        # Weights can hold another model, so each start is checked.
        return next(model for start in _starts_before(name) if (model := cls(start))._has_composite(name, number))

    def outline(self, number: int) -> Outline | None:
        """None if there is no such subgraph."""
        if not 0 <= number < _length(self._subgraphs):
            return None
        inputs, outputs, nodes = (self._vector(number, field) for field in (_INPUTS, _OUTPUTS, _OPERATORS))
        return Outline(abi.read_ints(inputs), abi.read_ints(outputs), _length(nodes))

    def _vector(self, number: int, field: int) -> int:
        return _follow(_field(_element(self._subgraphs, number), field))

    def _has_composite(self, name: int, first: int) -> bool:
        count = _length(self._subgraphs)
        for step in range(count):
            operators = self._vector((first + step) % count, _OPERATORS)
            if any(_composite_name(_element(operators, index)) == name for index in range(_length(operators))):
                return True
        return False


def _starts_before(name: int) -> Iterator[int]:
    """Backwards and a page at a time, since the page before the model's first may not be readable."""
    end = name
    while True:
        page = (end - 1) // mmap.PAGESIZE * mmap.PAGESIZE
        content = ctypes.string_at(page, end - page + len(_IDENTIFIER) - 1)
        while (position := content.rfind(_IDENTIFIER)) >= 0:
            start, content = page + position - 4, content[:position]
            if (name - start) % 4 == 0 and 8 <= _word(start) < min(_FURTHEST_ROOT, name - start):
                yield start
        end = page


def _composite_name(operator: int) -> int:
    kind = _field(operator, _OPTIONS_TYPE)
    if not kind or ctypes.c_uint8.from_address(kind).value != _COMPOSITE_OPTIONS:
        return 0
    string = _follow(_field(_follow(_field(operator, _OPTIONS)), _NAME))
    return string and string + 4  # past its length


# Each of these takes the address 0 for something that the model leaves out.


def _word(address: int) -> int:
    return ctypes.c_uint32.from_address(address).value


def _follow(address: int) -> int:
    return address and address + _word(address)


def _length(vector: int) -> int:
    return vector and _word(vector)


def _element(vector: int, index: int) -> int:
    return _follow(vector + 4 + 4 * index)


def _field(table: int, number: int) -> int:
    """A table begins with its distance from a list: that list's size, the table's size, and each field's offset."""
    if not table:
        return 0
    offsets, entry = table - ctypes.c_int32.from_address(table).value, 4 + 2 * number
    if entry >= ctypes.c_uint16.from_address(offsets).value:
        return 0
    offset = ctypes.c_uint16.from_address(offsets + entry).value
    return offset and table + offset
