"""Elementwise arithmetic."""

from collections.abc import Sequence
from ctypes import Structure, c_int

from ...graph import Tensor, ops
from ..importer import Source, imports
from .attributes import activation


class ArithmeticOptions(Structure):
    _fields_ = (("activation", c_int),)


@imports("ADD", newest_version=6)
def add(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.Add(activation(node.options(ArithmeticOptions).activation)), node.input(0), node.input(1))
