"""Ops that change the element type."""

from collections.abc import Sequence

from ...graph import Tensor, ops
from ...graph.ops.elementwise import is_float
from ..importer import Source, imports


@imports("QUANTIZE", newest_version=6)
def quantize(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.Quantize(node.output_type().dtype), node.input(0))


@imports("DEQUANTIZE", newest_version=9)
def dequantize(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    return node.apply(ops.Cast("float32") if is_float(x.dtype) else ops.Dequantize(), x)


@imports("CAST", newest_version=9)
def cast(node: Source) -> Sequence[Tensor]:
    x, dtype = node.input(0), node.output_type().dtype
    if x.dtype == "float64" and dtype == "float16":  # TFLite rounds twice
        x = node.step(ops.Cast("float32"), x)
    return node.apply(ops.Cast(dtype), x)


@imports("BITCAST", newest_version=1)
def bitcast(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.Bitcast(node.output_type().dtype), node.input(0))
