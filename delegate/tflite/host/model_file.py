"""Reads from the model's flatbuffer what TFLite does not tell a delegate. `native/model_file.c` does the work."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_int, c_uint32, c_void_p, string_at
from typing import NamedTuple

from ... import native


class Outline(NamedTuple):
    """A subgraph as it was before any delegate changed it."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    node_count: int


class ModelFile(Structure):
    """The location of the model's flatbuffer in memory. `count`, the number of subgraphs, is 0 if it was not found."""

    _fields_ = (*((name, c_void_p) for name in ("start", "end", "subgraphs", "codes")), ("count", c_uint32))

    def outline(self, number: int) -> Outline | None:
        """The outline of a subgraph, or None if there is no such subgraph."""
        if not 0 <= number < self.count:
            return None
        found = _outline(self, number)
        return Outline(found.inputs.read(), found.outputs.read(), found.node_count)

    def version(self, number: int, index: int) -> int | None:
        """The version of a node's op, or None for a node that TFLite added after loading."""
        return _op_version(self, number, index) or None

    def quant_spec(self, number: int, index: int) -> bytes:
        """The encoded `quant_spec` of a FULLY_CONNECTED node."""
        found = _quant_spec(self, number, index)
        return string_at(found.start, found.count)


class _Vector(Structure):
    _fields_ = (("start", POINTER(c_int)), ("count", c_uint32))

    def read(self) -> tuple[int, ...]:
        return tuple(self.start[: self.count])


class _Outline(Structure):
    _fields_ = (("inputs", _Vector), ("outputs", _Vector), ("node_count", c_uint32))


_outline = native.declare("outline", _Outline, POINTER(ModelFile), c_uint32)
_quant_spec = native.declare("quant_spec", _Vector, POINTER(ModelFile), c_uint32, c_uint32)
_op_version = native.declare("op_version", c_int, POINTER(ModelFile), c_uint32, c_uint32)
