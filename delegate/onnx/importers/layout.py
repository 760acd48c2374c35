"""Ops that put the same elements in another order, and join or repeat tensors."""

import itertools

from ...graph import Shape, Tensor, ops
from ...graph.op import require, require_rank
from ..source import Source, imports

# For each mode, where the axes [batch, channel, row, row in block, column, column in block] go in the deep tensor.
_BLOCK_ORDERS = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}


@imports("Transpose")
def transpose(node: Source) -> Tensor:
    x = node.input(0)
    return node.apply(ops.Transpose(node.attribute("perm", tuple(reversed(range(x.rank))))), x)


@imports("Concat", since=4)
def concatenate(node: Source) -> Tensor:
    return node.apply(ops.Concatenate(node.attribute("axis")), *node.inputs())


@imports("Tile", since=6)
def tile(node: Source) -> Tensor:
    x, repeats = node.input(0), node.integers(1)
    require(len(repeats) == x.rank, "there must be one count for each axis")
    spaced = node.reshape(x, [each for extent in x.shape for each in (1, extent)])
    pairs = list(zip(repeats, x.shape, strict=True))
    repeated = node.apply(ops.BroadcastTo(tuple(itertools.chain(*pairs))), spaced)
    return node.reshape(repeated, [count * extent for count, extent in pairs])


@imports("SpaceToDepth")
def space_to_depth(node: Source) -> Tensor:
    (batch, channels, height, width), block, order = _blocks(node)
    blocks = node.reshape(node.input(0), (batch, channels, height // block, block, width // block, block))
    deep = node.apply(ops.Transpose(order), blocks)
    return node.reshape(deep, (batch, channels * block**2, height // block, width // block))


@imports("DepthToSpace")
def depth_to_space(node: Source) -> Tensor:
    (batch, channels, height, width), block, order = _blocks(node)
    extents = (batch, channels // block**2, height, block, width, block)
    deep = node.reshape(node.input(0), [extents[axis] for axis in order])
    blocks = node.apply(ops.Transpose(tuple(map(order.index, range(6)))), deep)
    return node.reshape(blocks, (*extents[:2], height * block, width * block))


def _blocks(node: Source) -> tuple[Shape, int, tuple[int, ...]]:
    require_rank(node.input(0), 4)
    return node.input(0).shape, node.attribute("blocksize"), node.choice("mode", "DCR", _BLOCK_ORDERS)
