"""The ways to divide attention among work-items, and the rules that choose among them without running any."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from ..target import Target, ceil_divide, ceil_power_of_two, powers_of_two

_MANY_ROWS = 8  # with fewer, most of a tile would be idle
_REGISTER_VECTORS = 16  # the vectors of sums that a GPU work-item can hold in registers
_CPU_VECTORS = 256  # a CPU spills sums to its cache, so this only bounds the unrolled code


@dataclass(frozen=True)
class Problem:
    """The extents of one attention."""

    batches: int
    rows: int
    depth: int
    width: int
    keys_transposed: bool
    """Whether successive keys are closer in memory than successive elements of one key."""


@dataclass(frozen=True)
class Tiled:
    """A schedule for attention_tiled.cl."""

    lanes: int
    group_rows: int
    group_columns: int
    item_keys: int
    staged: bool
    """Whether keys and values go through local memory."""

    @property
    def group_size(self) -> int:
        """The work-items in a group."""
        return self.group_rows * self.group_columns

    @property
    def height(self) -> int:
        """The query rows in a tile."""
        return self.group_rows * self.lanes

    @property
    def keys(self) -> int:
        """The keys in a tile."""
        return self.group_columns * self.item_keys

    def item_columns(self, problem: Problem) -> int:
        """The output columns of each work-item."""
        return ceil_divide(problem.width, self.group_columns)

    def stage_width(self, problem: Problem) -> int:
        """The row length in local memory: an odd multiple of 4, so that keys are aligned but avoid bank conflicts."""
        needed = max(problem.depth, self.item_columns(problem) * self.group_columns)
        return 4 * (ceil_divide(needed, 4) | 1) if self.staged else 0

    def groups(self, problem: Problem) -> int:
        """The number of work-groups."""
        return problem.batches * ceil_divide(problem.rows, self.height)

    def local_bytes(self, problem: Problem) -> int:
        """The local memory that a group needs."""
        per_row = problem.depth + self.keys + self.group_columns
        return 4 * (self.height * per_row + self.keys * self.stage_width(problem))


@dataclass(frozen=True)
class Split:
    """A schedule for attention_split.cl."""

    group_size: int
    depth_lanes: int
    sharers: int
    lanes: int
    group_columns: int
    item_vectors: int

    def groups(self, problem: Problem) -> int:
        """The number of work-groups."""
        columns = self.group_columns * self.item_vectors * self.lanes
        return problem.batches * problem.rows * ceil_divide(problem.width, columns)

    def local_bytes(self, problem: Problem) -> int:
        """The local memory that a group needs."""
        per_item = (self.sharers | 1) + 1 + self.item_vectors * self.lanes
        return 4 * (self.group_size * per_item + 2 * self.group_size // self.group_columns)


Schedule = Tiled | Split


def simplest(problem: Problem, target: Target) -> Split:
    """One schedule for all extents, for work so small that compile time matters more than run time."""
    sizes = powers_of_two(1 if target.is_cpu else min(64, target.group_limit))
    splits = (Split(size, 1, 1, 1, min(size, 16), 8 if size == 1 else 2) for size in reversed(sizes))
    return next(split for split in splits if _fits(split, problem, target))


def candidates(problem: Problem, target: Target) -> list[Schedule]:
    """The valid schedules, most promising first. If no tile fits, as for a huge depth, they are all splits."""
    tiles = sorted(_tiles(problem, target), key=lambda tile: _cost(tile, problem, target))
    splits = [_split(problem, target, size) for size in powers_of_two(1 if target.is_cpu else target.group_limit)]
    fitting = [split for split in reversed(splits) if _fits(split, problem, target)]
    return [*tiles, *(fitting[:3] or [simplest(problem, target)])]


def _split(problem: Problem, target: Target, size: int) -> Split:
    depth_lanes, lanes = math.gcd(problem.depth, target.lanes), math.gcd(problem.width, target.lanes)
    sharers = 1 if problem.keys_transposed else min(ceil_power_of_two(problem.depth // depth_lanes), 8, size)
    vectors = problem.width // lanes
    # A single work-item merges each column's slices, so keep the number of slices small.
    group_columns = min(max(ceil_power_of_two(vectors), 4), 16, size)
    item_vectors = min(ceil_divide(vectors, group_columns), _REGISTER_VECTORS)
    return Split(size, depth_lanes, sharers, lanes, group_columns, item_vectors)


def _tiles(problem: Problem, target: Target) -> list[Tiled]:
    if problem.rows < _MANY_ROWS:
        return []
    if target.is_cpu:
        tiles, most = [Tiled(target.lanes, 1, 1, keys, False) for keys in (8, 4)], _CPU_VECTORS
    else:
        shapes = itertools.product((2, 4, 8, 16), (8, 16, 32), (1, 2, 4, 8))
        tiles, most = [Tiled(target.lanes, *shape, target.has_fast_local_memory) for shape in shapes], _REGISTER_VECTORS
    return [tile for tile in tiles if tile.item_columns(problem) <= most and _fits(tile, problem, target)]


def _fits(schedule: Schedule, problem: Problem, target: Target) -> bool:
    spare = min(1024, target.local_bytes // 8)  # the OpenCL compiler may reserve some local memory
    return schedule.group_size <= target.group_limit and schedule.local_bytes(problem) <= target.local_bytes - spare


def _cost(tile: Tiled, problem: Problem, target: Target) -> float:
    """Estimated cycles per key."""
    columns = tile.item_columns(problem)
    products = tile.lanes * (problem.depth * tile.item_keys + tile.keys * columns)
    loads = problem.depth * (1 + tile.item_keys / 4) + tile.keys * (1 + columns / 4) + tile.group_columns
    fetches = tile.keys * (problem.depth + problem.width) / tile.group_size
    groups, warps = ceil_divide(tile.groups(problem), target.compute_units), ceil_divide(tile.group_size, 32)
    # A compute unit needs about eight warps to hide latency, and is assumed to hold two of the largest groups.
    at_once = min(groups, 2 * target.local_bytes // tile.local_bytes(problem))
    return groups * max(warps, 8 / at_once) * (products / 4 + 2 * loads + 4 * fetches + 100) / tile.keys
