"""Ops that change the element type."""

from collections.abc import Sequence

from ...graph import Tensor, ops
from ..importer import Source, imports


@imports("QUANTIZE", newest_version=6)
def quantize(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.Quantize(node.output_type().dtype), node.input(0))


@imports("DEQUANTIZE", newest_version=9)
def dequantize(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    return node.apply(ops.Cast("float32") if "float" in x.dtype.name else ops.Dequantize(), x)
