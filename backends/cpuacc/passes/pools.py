"""Pools an image without making a padded copy. Tables say where each window starts, and how many taps it has."""

from __future__ import annotations

import numpy as np

from delegate.lowering import Load, Pool, View
from delegate.lowering.passes import recast
from delegate.sizes import is_open

from ..kernels.reduce import RaggedReduce

_LEAST_CHANNELS = 16  # the kernel vectorises over channels
_LEAST_PIXEL_BYTES = 128  # at a stride of 1, for which each row of a padded copy is one long vector


def suits_ragged_windows(pool: Pool) -> bool:
    """Whether that is possible, and faster than pooling a padded copy."""
    if is_open(*pool.input.shape, *pool.input.strides, *pool.output.shape) or pool.input.shape[3] < _LEAST_CHANNELS:
        return False
    if pool.windows[1].stride == 1 and pool.input.shape[3] * pool.input.dtype.itemsize < _LEAST_PIXEL_BYTES:
        return False
    real = [window.covers(extent) for window, extent in zip(pool.windows, pool.input.shape[1:3], strict=True)]
    return all(taps.any(1).all() for taps in real) and not all(taps.all() for taps in real)


def with_ragged_windows(pool: Pool) -> RaggedReduce:
    """The pool as a reduction over only those taps that lie in the image."""
    image, shape, tables = pool.input, pool.output.shape, {}
    for name, axis, window in zip(("rows", "columns"), (1, 2), pool.windows, strict=True):
        is_real = window.covers(image.shape[axis])
        firsts = np.arange(window.outputs) * window.stride + is_real.argmax(1) * window.dilation - window.before
        table = View.constant(np.stack([firsts * image.strides[axis], is_real.sum(1)], -1), np.int64)
        tables[name] = table.take(1, 0).split_axis(0, window.outputs, *[1] * (3 - axis)).broadcast_to(shape)
    sizes = [
        min(window.size, -(-n // window.dilation)) for window, n in zip(pool.windows, image.shape[1:3], strict=True)
    ]
    steps = [window.dilation * stride for window, stride in zip(pool.windows, image.strides[1:3], strict=True)]
    corner = image.restride((*shape, *sizes), (image.strides[0], 0, 0, image.strides[3], *steps))
    return recast(pool, RaggedReduce, extents=tuple(sizes), body=Load(corner).cast(pool.accumulator_type), **tables)
