"""Lays out weights and per-channel tables in the order in which a kernel reads them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from delegate.backend import Blob, aligned_bytes
from delegate.fields import dataclass
from delegate.graph import Array, DType, Shape
from delegate.lowering import Storage, View
from delegate.lowering.view import dense_strides
from delegate.sizes import is_open

LEAST_BLOB_BYTES = 8 << 10  # a smaller constant is not worth a file of its own, and stays in its executable
UNCACHED_BYTES = 1 << 20  # weights above this size do not fit a core's private cache
UNCACHED_BYTES_PER_CYCLE = 12  # how fast such weights reach one core, whatever the kernel


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BlobStorage(Storage):
    """Packed weights that are already in their blob."""

    blob: Blob
    packing: str
    """Their key in PACKED_WEIGHTS."""


def aligned_constant(shape: Shape, dtype: DType) -> View:
    """A constant of zeros, to be filled through its `array()`."""
    nbytes = int(np.prod(shape)) * dtype.itemsize
    return View(Storage(nbytes, aligned_bytes(nbytes)), dtype, shape, dense_strides(shape))


def pack_tables(tables: Sequence[Array]) -> View:
    """Arrays [..., registers, lanes] of one type, as [..., registers, tables, lanes]."""
    stacked = np.stack(np.broadcast_arrays(*tables), axis=-2)
    view = aligned_constant(stacked.shape, stacked.dtype)
    view.array()[...] = stacked
    return view


@dataclass(frozen=True)
class Blocks:
    """Output channels in blocks of `size`, padded to `lanes`. The last block is shifted back, as in `Tiling`."""

    channels: int
    size: int
    lanes: int

    @property
    def count(self) -> int:
        """The number of blocks."""
        return -(-self.channels // self.size)

    def spread(self, values: Array) -> Array:
        """Rearrange [..., channels] into [..., blocks, lanes]. Spare lanes repeat the block's last channel."""
        first = np.minimum(np.arange(self.count) * self.size, self.channels - self.size)
        picks = first[:, None] + np.minimum(np.arange(self.lanes), self.size - 1)
        return np.asarray(np.broadcast_to(values, (*values.shape[:-1], self.channels))[..., picks])


def weight_copies(
    weights: View, packed: View, blocks: Blocks, tail_overlaps: bool
) -> Iterator[tuple[View, View | None]]:
    """The (destination, source) copies that pack weights. A source of None means zeros. No copies overlap.

    `weights` is [..., run, channels], and `packed` is [..., blocks, steps, lanes, group], where the run is cut into
    steps of `group`. A last step that is not full has its zeros first if `tail_overlaps`, and otherwise last.
    """
    run, group = weights.shape[-2], packed.shape[-1]
    whole_steps, tail = divmod(run, group)
    yield packed.slice(-2, blocks.size, blocks.lanes - blocks.size), None
    packed = packed.slice(-2, 0, blocks.size)
    whole = blocks.count - 1 if is_open(blocks.channels) else blocks.channels // blocks.size
    for first_block, count, first_channel in (
        (0, whole, 0),
        (whole, blocks.count - whole, blocks.channels - blocks.size),
    ):
        destination = packed.slice(-4, first_block, count)
        source = weights.slice(-1, first_channel, count * blocks.size).split_axis(-1, count, blocks.size)
        source = source.move_axis(-2, -3)  # [..., blocks, run, size]
        body = source.slice(-2, 0, whole_steps * group).split_axis(-2, whole_steps, group)
        yield destination.slice(-3, 0, whole_steps), body.move_axis(-2, -1)
        if tail:
            last = destination.take(-3, whole_steps)
            filled, empty = (group - tail, 0) if tail_overlaps else (0, tail)
            yield last.slice(-1, filled, tail), source.slice(-2, run - tail, tail).move_axis(-2, -1)
            yield last.slice(-1, empty, group - tail), None
