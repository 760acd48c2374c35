"""Ops that take their positions from a tensor of indices."""

import math
from collections.abc import Sequence
from ctypes import Structure, c_int

from ...bit_packing import NARROW_INTEGERS
from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ...graph.op import require, require_rank
from ..importer import Source, imports


class GatherOptions(Structure):
    _fields_ = (("axis", c_int), ("batch_dims", c_int))


class OneHotOptions(Structure):
    _fields_ = (("axis", c_int),)


@imports("GATHER", newest_version=8)
def gather(node: Source) -> Sequence[Tensor]:
    options, indices = node.options(GatherOptions), node.input(1)
    batch_dims = options.batch_dims + (indices.rank if options.batch_dims < 0 else 0)
    return node.apply(ops.Gather(options.axis, batch_dims), node.input(0), indices)


@imports("GATHER_ND", newest_version=6)
def gather_nd(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.GatherNd(), *node.inputs())


@imports("EMBEDDING_LOOKUP", newest_version=5)
def embedding_lookup(node: Source) -> Sequence[Tensor]:
    indices = node.input(0)
    require_rank(indices, 1)
    if weights := node.blockwise(1):
        return node.apply(ops.BlockwiseEmbeddingLookup(weights.bits), weights.packed, weights.scales, indices)
    table = node.input(1)
    if math.prod(table.shape[1:]) * NARROW_INTEGERS.get(table.dtype.name, 8) % 8:
        raise UnsupportedError(f"{table.dtype} rows must fill whole bytes")
    return node.apply(
        ops.Gather() if table.dtype == node.output_type().dtype else ops.EmbeddingLookup(), table, indices
    )


@imports("SCATTER_ND", newest_version=1)
def scatter_nd(node: Source) -> Sequence[Tensor]:
    indices, updates = node.input(0), node.input(1)
    require(indices.rank, "the indices cannot be a scalar")
    shape = node.integers(2, guess=lambda: [*[1] * indices.shape[-1], *updates.shape[indices.rank - 1 :]])
    return node.apply(ops.ScatterNd(shape), indices, updates)


@imports("ONE_HOT", newest_version=1)
def one_hot(node: Source) -> Sequence[Tensor]:
    depth = node.integers(1, guess=lambda: 1)
    require(len(depth) == 1, "the depth must be one integer")
    op = ops.OneHot(depth[0], node.options(OneHotOptions).axis)
    return node.apply(op, node.input(0), node.input(2), node.input(3))
