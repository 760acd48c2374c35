"""Ops that find elements."""

from collections.abc import Sequence

from ...graph import Tensor, ops
from ..importer import Source, imports


@imports("ARG_MAX", newest_version=3)
def arg_max(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.ArgMax(node.integer(1, guess=-1), node.output_type().dtype.name), node.input(0))


@imports("ARG_MIN", newest_version=3)
def arg_min(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.ArgMin(node.integer(1, guess=-1), node.output_type().dtype.name), node.input(0))


@imports("TOPK_V2", newest_version=3)
def top_k(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.TopK(node.integer(1, guess=1), node.output_type(1).dtype.name), node.input(0))


@imports("WHERE", newest_version=2)
def where(node: Source) -> Sequence[Tensor]:
    coordinates, count = node.apply(ops.NonZero(), node.input(0))
    node.trim(0, count)
    return [coordinates]
