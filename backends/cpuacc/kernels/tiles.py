"""Chooses the register tile of a product, from a model of a core with two multiply units and two load ports."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ..codegen.target import Target

_MOST_PIXELS = 14
_MOST_VECTORS = 8
_LATENCY = 4  # cycles until an accumulator can be added to again
_L1_BYTES = 24 << 10  # the part of the first cache that weights can count on
_TILE_CYCLES = 12  # to find a tile's addresses and leave its loops


class Tile(NamedTuple):
    pixels: int
    vectors: int
    cycles: float
    """For each pixel of the axis, over all channels."""


@functools.lru_cache(1024)
def choose_tile(
    target: Target, extent: int | None, vectors: int, steps: int, epilogue: int, spare_registers: int
) -> Tile:
    """The best for `extent` pixels, or for a great many, of `vectors` registers each, and `steps` products deep."""
    tiles = []
    for wide in range(1, min(vectors, _MOST_VECTORS) + 1):
        # Beside the accumulators, a step holds its weights and one input; with one pixel, only the input.
        most = max((target.registers - spare_registers - wide - 1) // wide, 1)
        for high in range(1, min(most, _MOST_PIXELS, extent or _MOST_PIXELS) + 1):
            streamed = vectors * steps * target.vector_bytes > _L1_BYTES
            step = max(high * wide / 2, (high + wide) / 2 + 0.5, _LATENCY) + 0.25 + (0.3 * wide if streamed else 0)
            each = steps * step + high * wide * epilogue / 3 + _TILE_CYCLES
            per_pixel = math.ceil(extent / high) / extent if extent else 1 / high
            tiles.append(Tile(high, wide, each * math.ceil(vectors / wide) * per_pixel))
    return min(tiles, key=lambda tile: tile.cycles)
