"""Chooses the register tile of a product, from a model of a core with two multiply units and two load ports."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ...codegen.matrices import MOST_ROWS
from ...target import Target

STEPS_PER_LOAD = 4  # on Arm, where each step multiplies by one lane of the load
_MOST_PIXELS = 14
_MOST_NARROW_PIXELS = 8  # without AVX-512: more are bound by loads, and Arm takes 16-bit lanes from half its registers
_MOST_VECTORS = 8
_SHALLOW_STEPS, _MOST_SHALLOW_SUMS = 32, 16  # so that the core overlaps one tile's epilogue with the next one's sums
_LATENCY = 4  # cycles until an accumulator can be added to again
_L1_BYTES = 24 << 10  # the part of the L1 cache that weights can count on
_TILE_CYCLES = 12  # to find a tile's addresses and leave its loops
_SHARE_OF_ZEROS = 0.5  # after a ReLU
_SCATTERED_LOAD_CYCLES = 2.5  # for each vector of weights that is read out of order from L2
DIGITS = 3  # bytes of each input, in `digits.py`
MATRIX_SUMS = 4  # registers, which leaves two each for inputs and weights
_MOST_PAIRS = {2: 4, 4: 4, 8: 2}  # by the width: more would not fit the registers
_MATRIX_TILE_CYCLES, _MATRIX_LOAD_CYCLES = 60, 16


class Tile(NamedTuple):
    pixels: int
    vectors: int
    cycles: float
    """For each pixel of the axis, over all channels."""
    in_pairs: bool = False
    """Whether two pixels share each register, which then has two channels."""
    matrices: int = 0
    """If set, the tile uses this many matrix registers, with a pixel in each row."""


@functools.lru_cache(1024)
def best_tiles(
    target: Target, extent: int | None, vectors: int, steps: int, epilogue: int, spare_registers: int, in_halves: bool
) -> tuple[Tile, ...]:
    """The best tile of each width, for `extent` pixels (None for many), `vectors` registers and depth `steps`."""
    best = []
    for wide in range(1, min(vectors, _MOST_VECTORS) + 1):
        # Beside the accumulators, a step holds its weights and one input; with one pixel, only the input.
        most = max((target.registers - spare_registers - wide - 1) // wide, 1)
        if target.is_arm:  # every pixel holds a register with its inputs for several steps
            most = (target.registers - spare_registers - wide - 3) // (wide + 1)
        most = most if target.has_masks else min(most, _MOST_NARROW_PIXELS)
        if target.is_recent_zen and steps <= _SHALLOW_STEPS:
            most = min(most, _MOST_SHALLOW_SUMS // wide)
        tiles = []
        for high in range(1, min(most, _MOST_PIXELS, extent or _MOST_PIXELS) + 1):
            streamed = vectors * steps * target.vector_bytes > _L1_BYTES
            loads = wide + (high / STEPS_PER_LOAD if target.is_arm else high)
            step = max(high * wide / 2, loads / 2 + 0.5, _LATENCY) + 0.25 + (0.3 * wide if streamed else 0)
            step += loads / 2 if target.is_arm else 0  # the small cores cannot load and multiply at once
            if (
                in_halves
            ):  # two multiplications for each sum, and for each pixel two copies of a lane, which get in their way
                step = max(2 * high * wide + high / 2, 1.5 * high * wide + high, _LATENCY) + loads / 2 + 0.25
            if target.is_arm and wide * steps * target.vector_bytes > _L1_BYTES:
                step += 0.3 * wide  # each tile reads the weights from the second cache
            each = steps * step + high * wide * epilogue / 3 + _TILE_CYCLES
            per_pixel = math.ceil(extent / high) / extent if extent else 1 / high
            tiles.append(Tile(high, wide, each * math.ceil(vectors / wide) * per_pixel))
        best.append(min(tiles, key=lambda tile: tile.cycles))
    return tuple(best)


@functools.lru_cache(1024)
def factored_tiles(target: Target, extent: int | None, vectors: int, steps: int, epilogue: int) -> tuple[Tile, ...]:
    """As `best_tiles`, for `factoring.py`. The registers hold the weights and the inputs of two steps at once."""

    def sum_cycles(high: int, wide: int) -> float:
        return steps * (max(high * wide / 3, _LATENCY) + 0.6 * wide) + high * wide * (epilogue + 3) / 3

    heights = {wide: (target.registers - 4) // wide - 2 for wide in (2, 3, 4, 8)}
    return _best_of_each_width(heights, extent, vectors, sum_cycles)


@functools.lru_cache(1024)
def skipping_tiles(target: Target, extent: int | None, vectors: int, steps: int, epilogue: int) -> tuple[Tile, ...]:
    """As `best_tiles`, for `skipping.py`. A tile with fewer pixels has more channels that are zero in all."""

    def sum_cycles(high: int, wide: int) -> float:
        step = max(high * wide / 2, _SCATTERED_LOAD_CYCLES * wide, (high + wide + 1) / 2, _LATENCY) + 0.25 + 0.3 * wide
        return steps * (step * (1 - _SHARE_OF_ZEROS / math.sqrt(high)) + high / 32) + high * wide * epilogue / 3

    heights = {wide: (target.registers - 1) // wide - 1 for wide in range(1, min(vectors, _MOST_VECTORS) + 1)}
    return _best_of_each_width(heights, extent, vectors, sum_cycles)


@functools.lru_cache(1024)
def digit_tiles(target: Target, extent: int | None, vectors: int, steps: int, epilogue: int) -> tuple[Tile, ...]:
    """As `best_tiles`, for `digits.py`."""

    def sum_cycles(high: int, wide: int) -> float:
        return steps * (max(DIGITS * high * wide / 2, _LATENCY) + 0.25 + 0.3 * wide) + high * wide * (epilogue + 8) / 3

    heights = {wide: ((target.registers - 1) // wide - 1) // DIGITS for wide in (2, 3, 4)}
    return _best_of_each_width(heights, extent, vectors, sum_cycles)


def _best_of_each_width(
    heights: dict[int, int], extent: int | None, vectors: int, cycles: Callable[[int, int], float]
) -> tuple[Tile, ...]:
    """The best tile of each width, given the most pixels that fit at that width and a cost for each tile."""

    def tile(high: int, wide: int) -> Tile:
        per_pixel = math.ceil(extent / high) / extent if extent else 1 / high
        return Tile(high, wide, (cycles(high, wide) + _TILE_CYCLES) * math.ceil(vectors / wide) * per_pixel)

    return tuple(
        min((tile(high, wide) for high in range(1, min(most, extent or _MOST_PIXELS) + 1)), key=lambda x: x.cycles)
        for wide, most in heights.items()
        if most > 0
    )


@functools.lru_cache(1024)
def paired_tiles(extent: int, vectors: int, steps: int, epilogue: int) -> tuple[Tile, ...]:
    """As `best_tiles`, for Arm's products of two pixels by two channels. Each pair takes a step to interleave."""

    def tile(pairs: int, wide: int) -> Tile:
        step = max(pairs * (wide + 1) / 2, _LATENCY) + (wide + pairs) / 2
        each = steps * step + pairs * wide * (epilogue + 1) / 3 + _TILE_CYCLES
        return Tile(2 * pairs, wide, each * math.ceil(vectors / wide) * math.ceil(extent / 2 / pairs) / extent, True)

    return tuple(
        min((tile(pairs, wide) for pairs in range(1, min(most, extent // 2) + 1)), key=lambda tile: tile.cycles)
        for wide, most in _MOST_PAIRS.items()
        if wide <= max(vectors, 2) and extent > 1
    )


@functools.lru_cache(1024)
def matrix_tiles(extent: int, vectors: int, chunks: int, epilogue: int) -> tuple[Tile, ...]:
    """As `best_tiles`, for matrix registers. A chunk is as much of the depth as one of them holds."""
    tiles = []
    for wide in range(1, min(vectors, MATRIX_SUMS) + 1):
        count = math.ceil(extent / (MATRIX_SUMS // wide * MOST_ROWS))
        high = math.ceil(extent / count / MOST_ROWS)
        rows = min(math.ceil(extent / count / high), extent // high)
        chunk = max(high * wide * MOST_ROWS, (high + wide) * _MATRIX_LOAD_CYCLES)
        each = chunks * chunk + high * wide * rows * (epilogue / 3 + 1) + _MATRIX_TILE_CYCLES
        cycles = each * math.ceil(vectors / wide) * math.ceil(extent / (high * rows)) / extent
        tiles.append(Tile(high * rows, wide, cycles, matrices=high))
    return tuple(tiles)
