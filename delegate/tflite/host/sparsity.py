"""Reads the sparse format of TFLite's constants."""

from __future__ import annotations

import math

import numpy as np

from ...errors import GraphError
from ...graph import Array, Shape
from . import abi

_DENSE = 0


def stored_positions(address: int, shape: Shape) -> Array:
    """For each stored element, its row-major position in the whole tensor.

    The elements are the leaves of a tree with one level per axis, in the traversal order, and then one per axis of
    the blocks. A branch has either every index of the next level or a segment of that level's list of indices.
    """
    sparsity = abi.Sparsity.from_address(address)
    order, block_axes = abi.read_ints(sparsity.order), abi.read_ints(sparsity.block_axes)
    axes = [*range(len(shape)), *block_axes]
    try:
        if sorted(order) != list(range(len(axes))) or sparsity.count != len(order):
            raise ValueError("the traversal order must name each axis once")
        levels = dict(zip(order, sparsity.levels[: sparsity.count], strict=True))
        steps = [1] * len(axes)
        for inner, axis in enumerate(block_axes, len(shape)):
            steps[axis] = levels[inner].extent
        branches = np.zeros((1, len(shape)), np.int64)
        for number, level in levels.items():
            if level.format == _DENSE:
                if level.extent * max(len(branches), 1) > math.prod(shape):
                    raise ValueError("a level has more branches than the tensor has elements")
                counts, indices = np.full(len(branches), level.extent), np.tile(np.arange(level.extent), len(branches))
            else:
                first, *ends = abi.read_ints(level.segments)
                counts = np.diff(np.array([first, *ends], np.int64))
                indices = np.array(abi.read_ints(level.indices), np.int64)
                if first or counts.min(initial=0) < 0 or counts.sum() != len(indices):
                    raise ValueError("the segments of a level do not add up to its indices")
            branches = np.repeat(branches, counts, axis=0)
            branches[:, axes[number]] += indices * steps[number]
        positions = np.asarray(np.ravel_multi_index(tuple(branches.T), shape))
        if not np.diff(np.sort(positions)).all():
            raise ValueError("an element is stored twice")
        return positions
    except (ValueError, IndexError) as error:
        raise GraphError(f"the layout of a sparse constant {list(shape)} is broken: {error}") from None
