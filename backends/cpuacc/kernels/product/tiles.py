"""Chooses the register tile of a product, from a model of a core with two multiply units and two load ports."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ...target import Target

STEPS_PER_LOAD = 4  # on Arm, where each of them multiplies by one lane of what was loaded
_MOST_PIXELS = 14
_MOST_NARROW_PIXELS = 8  # without AVX-512: more are bound by loads, and Arm takes 16-bit lanes from half its registers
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
def best_tiles(
    target: Target, extent: int | None, vectors: int, steps: int, epilogue: int, spare_registers: int
) -> tuple[Tile, ...]:
    """The best of each width for `extent` pixels, or a great many, of `vectors` registers, `steps` products deep."""
    best = []
    for wide in range(1, min(vectors, _MOST_VECTORS) + 1):
        # Beside the accumulators, a step holds its weights and one input; with one pixel, only the input.
        most = max((target.registers - spare_registers - wide - 1) // wide, 1)
        if target.is_arm:  # every pixel holds a register with its inputs for several steps
            most = (target.registers - wide - 3) // (wide + 1)
        most = most if target.has_masks else min(most, _MOST_NARROW_PIXELS)
        tiles = []
        for high in range(1, min(most, _MOST_PIXELS, extent or _MOST_PIXELS) + 1):
            streamed = vectors * steps * target.vector_bytes > _L1_BYTES
            loads = wide + (high / STEPS_PER_LOAD if target.is_arm else high)
            step = max(high * wide / 2, loads / 2 + 0.5, _LATENCY) + 0.25 + (0.3 * wide if streamed else 0)
            step += loads / 2 if target.is_arm else 0  # the small cores cannot load and multiply at once
            each = steps * step + high * wide * epilogue / 3 + _TILE_CYCLES
            per_pixel = math.ceil(extent / high) / extent if extent else 1 / high
            tiles.append(Tile(high, wide, each * math.ceil(vectors / wide) * per_pixel))
        best.append(min(tiles, key=lambda tile: tile.cycles))
    return tuple(best)
