"""Makes `vpmaddubsw` exact. Using it takes a third fewer instructions than 16-bit products do.

It adds two neighbouring products in an int16, which saturates only if the sum of their weights exceeds 128 in
magnitude. That is rare. In such a pair, the larger weight is stored 128 closer to zero and gets a correction. A tile
first sums the inputs that its corrections refer to, and starts from 128 times that sum.
"""

from __future__ import annotations

import numpy as np

from delegate.graph import Array

from ...codegen.instructions import pair_products, sum_of_halves
from ...codegen.vector import INT8, INT16, Pointer, Value

_EXCESS = 128
_MOST_CORRECTIONS = 128  # per channel, since the corrections' inputs are summed in int16 too
_MOST_DEPTH = 2**17  # so that a uint16 can number the groups of four inputs
# As measured on a Zen 3: how much faster a step is than with 16-bit products, and what corrections cost, in steps.
_GAIN, _STEPS_PER_CORRECTION, _STEPS_PER_TILE = 1.37, 8, 3
_WIDEST = 64  # the widest vector, in bytes

SIGNS = np.zeros(4 * _WIDEST, np.int8)
"""A vector loaded from `_PLUS - n` has 1 in byte n, one from `_MINUS - n` has -1, and all other bytes are 0."""
_PLUS, _NEITHER, _MINUS = _WIDEST - 1, _WIDEST, 3 * _WIDEST - 1
SIGNS[[_PLUS, _MINUS]] = 1, -1


def _saturates(weights: Array) -> Array:
    """Whether each pair of weights along the last axis can saturate."""
    return np.asarray(np.abs(np.add(weights[..., ::2], weights[..., 1::2], dtype=np.int16)) > _EXCESS)


def corrections_pay(weights: Array, lanes: int) -> bool:
    """Whether `vpmaddubsw` with corrections beats 16-bit products, for int8 weights [channels, depth]."""
    counts, steps = _saturates(weights).sum(-1), weights.shape[1] / 4
    extra = counts.any() * _STEPS_PER_TILE + counts.mean() * _STEPS_PER_CORRECTION * lanes / 8
    return bool(counts.max() <= _MOST_CORRECTIONS and weights.shape[1] <= _MOST_DEPTH and steps + extra < _GAIN * steps)


def take_corrections(packed: Array, folds: int) -> tuple[Array, Array] | None:
    """Change int8 weights [blocks, steps, vectors, bytes] in place so that no pair saturates. None if none did.

    Each vector of each block gets a list of at least one correction. Returns the boundaries of these lists, and the
    corrections. A correction is the number of a group of four inputs, and a position in SIGNS.
    """
    block, vector, step, pair = np.nonzero(_saturates(packed).swapaxes(1, 2))
    if not block.size:
        return None
    first, second = (packed[block, step, vector, 2 * pair + side].astype(np.int16) for side in range(2))
    byte = 2 * pair + (abs(second) > abs(first))
    packed[block, step, vector, byte] ^= np.int8(-_EXCESS)
    corrections = np.stack([step * folds + byte // 4 % folds, np.where(first > 0, _PLUS, _MINUS) - byte], axis=1)
    counts = np.bincount(block * packed.shape[2] + vector, minlength=packed.shape[0] * packed.shape[2])
    corrections = np.insert(corrections, counts.cumsum()[counts == 0], (0, _NEITHER), axis=0)
    return np.append(0, np.maximum(counts, 1).cumsum()).astype(np.int32), corrections.astype(np.uint16)


def corrected(
    starts: list[Value], inputs: list[Pointer], bounds: Pointer, corrections: Pointer, offsets: Pointer, signs: Pointer
) -> list[Value]:
    """The corrected initial sums of one vector, for each pixel. `offsets` locates each group of inputs."""
    code, lanes = bounds.code, starts[0].lanes
    first, end = (bounds.moved(side).load().index() for side in range(2))
    with code.loop(first, end, carry=[code.constant(0, INT16, 2 * lanes)] * len(inputs)) as loop:
        group, sign = (corrections.moved(loop.index * 2).moved(field).load().index() for field in range(2))
        offset, factors = offsets.moved(group).load().index(), signs.cast(INT8).moved(sign).load(4 * lanes)
        quads = (x.moved(offset).cast("i4").load(1).spread(lanes).bitcast(x.dtype) for x in inputs)
        loop.carried = [total + pair_products(x, factors) for total, x in zip(loop.carried, quads, strict=True)]
    return [start + sum_of_halves(total, _EXCESS) for start, total in zip(starts, loop.carried, strict=True)]
