"""Ops that find elements."""

from collections.abc import Sequence

from ....graph import Tensor, ops
from ...host.abi import ELEMENT_TYPES
from ...host.option_layouts import ArgOptions
from ..registry import imports
from ..source import Source


@imports("ARG_MAX", newest_version=3)
@imports("ARG_MIN", newest_version=3)
def arg_extremum(node: Source) -> Sequence[Tensor]:
    op = ops.ArgMax if node.host.op == "ARG_MAX" else ops.ArgMin
    dtype = ELEMENT_TYPES.get(node.options(ArgOptions).output_type, "unknown")
    return node.apply(op(node.integer(1, guess=-1), dtype), node.input(0))


@imports("TOPK_V2", newest_version=3)
def top_k(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.TopK(node.integer(1, guess=1), node.output_type(1).dtype.name), node.input(0))


@imports("WHERE", newest_version=2)
def where(node: Source) -> Sequence[Tensor]:
    coordinates, count = node.apply(ops.NonZero(), node.input(0))
    node.trim(0, count)
    return [coordinates]
