"""Sliding windows over the spatial axes of [batch, ..., channels]."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from delegate.graph import Array
from delegate.graph.ops import Window


def taps(x: Array, windows: Sequence[Window], padding: float = 0) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each position within the window, yield that position and the input that every output reads there."""
    widths = [(window.before, window.after(extent)) for window, extent in zip(windows, x.shape[1:-1], strict=True)]
    padded = np.pad(x, [(0, 0), *widths, (0, 0)], constant_values=padding)
    for tap in np.ndindex(*(window.size for window in windows)):
        picks = [
            slice(index * window.dilation, index * window.dilation + window.outputs * window.stride, window.stride)
            for index, window in zip(tap, windows, strict=True)
        ]
        yield tap, padded[(slice(None), *picks)]
