"""Ops that take their positions from a tensor of indices."""

import math
from collections.abc import Sequence

from ....bit_packing import NARROW_INTEGERS
from ....errors import UnsupportedError
from ....graph import Tensor, ops
from ....graph.op import require, require_rank
from ...host.option_layouts import GatherOptions, OneHotOptions, StablehloGatherOptions
from ..registry import imports
from ..source import Source
from .blockwise import look_up_blocks
from .shape import counting
from .stablehlo import listed, other_axes, rows_of_indices


@imports("GATHER", newest_version=8)
def gather(node: Source) -> Sequence[Tensor]:
    options, indices = node.options(GatherOptions), node.input(1)
    batch_dims = options.batch_dims + (indices.rank if options.batch_dims < 0 else 0)
    return node.apply(ops.Gather(options.axis, batch_dims), node.input(0), indices)


@imports("GATHER_ND", newest_version=6)
def gather_nd(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.GatherNd(), *node.inputs())


@imports("STABLEHLO_GATHER", newest_version=1)
def stablehlo_gather(node: Source) -> Sequence[Tensor]:
    """Each index vector is the start of a window. Starts are clamped so that the window fits."""
    options, x = node.options(StablehloGatherOptions), node.input(0)
    sizes, indexed = listed(options.sizes, options.size_count), listed(options.indexed_axes, options.indexed_count)
    fits = len(sizes) == x.rank and all(0 <= size <= extent for size, extent in zip(sizes, x.shape, strict=True))
    require(fits, f"a window of {list(sizes)} does not fit {x}")
    order = (*indexed, *other_axes(indexed, x.rank, rising=False))
    starts = rows_of_indices(node, node.input(1), options.vector_axis, len(indexed))
    batch, room = starts.shape[:-1], [x.shape[axis] - sizes[axis] for axis in indexed]
    starts = node.step(ops.Minimum(), node.step(ops.Clamp(0), starts), node.constant(room, starts.dtype))
    # The window's extents along the indexed axes become axes of the indices, so that GatherNd reads all of it.
    places = node.step(ops.Cast("int32"), node.step(ops.Reshape((*batch, *[1] * len(indexed), len(indexed))), starts))
    for column, axis in enumerate(indexed):
        if sizes[axis] != 1:
            unit = node.constant([other == axis for other in indexed], "int32")
            steps = node.step(ops.Mul(), counting(node, sizes[axis], len(indexed) - column), unit)
            places = node.step(ops.Add(), places, steps)
    extents = tuple(x.shape[axis] if axis in indexed else sizes[axis] for axis in range(x.rank))
    table = node.step(ops.Transpose(order), node.step(ops.Slice((0,) * x.rank, extents), x))
    windows = node.step(ops.GatherNd(), table, places)

    kept = other_axes(listed(options.collapsed_axes, options.collapsed_count), x.rank)
    window_axes = listed(options.window_axes, options.window_count)
    require(len(window_axes) == len(kept), f"the result needs {len(kept)} axes for the window")
    gathered = [axis for axis in order if axis in kept]
    windows = node.step(ops.Reshape((*batch, *(sizes[axis] for axis in gathered))), windows)
    destinations = [*other_axes(window_axes, windows.rank), *(window_axes[kept.index(axis)] for axis in gathered)]
    return node.apply(ops.Transpose(tuple(map(destinations.index, range(windows.rank)))), windows)


@imports("EMBEDDING_LOOKUP", newest_version=6)
def embedding_lookup(node: Source) -> Sequence[Tensor]:
    indices = node.input(0)
    require_rank(indices, 1)

    def as_output(real: Tensor) -> Sequence[Tensor]:
        return node.apply(ops.Cast("float16"), real) if node.output_type().dtype == "float16" else [real]

    if blocks := node.shaped_blocks(1):
        return as_output(look_up_blocks(node, blocks, indices))
    if weights := node.blockwise(1):
        return as_output(node.step(ops.BlockwiseEmbeddingLookup(weights.bits), weights.packed, weights.scales, indices))
    table = node.input(1)
    if math.prod(table.shape[1:]) * NARROW_INTEGERS.get(table.dtype.name, 8) % 8:
        raise UnsupportedError(f"{table.dtype} rows must fill whole bytes")
    if table.dtype == node.output_type().dtype:
        return node.apply(ops.Gather(), table, indices)
    return as_output(node.step(ops.EmbeddingLookup(), table, indices))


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
