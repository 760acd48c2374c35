"""The tiles of contraction.cl, and a rough cost model that chooses among them without running any."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, replace

from ..target import Target, ceil_divide, ceil_power_of_two, powers_of_two
from .kernel import StripPlan

_GPU_SHAPES = (1, 1), (2, 1), (4, 1), (8, 1), (4, 2), (8, 2)  # rows and vectors
_COMPILERS_SHARE = 1024  # bytes of local memory that the compiler may keep for itself


@dataclass(frozen=True)
class Problem:
    """The extents of one product."""

    batches: int
    rows: int
    columns: int
    taps: int
    channels: int
    step: int
    """Channels that are read at once."""
    panel: int
    sum_bytes: int
    block_steps: int = 0
    """The steps that share one scale, if the weights are blockwise."""
    run: int = 1
    """The consecutive steps that a slice takes, if the tile's `stage` is 0."""
    row_sums: bool = False
    """Whether each row takes one more vector of sums."""
    operand_registers: int = 1
    """The registers needed for each vector of weights, and for an input."""

    @property
    def steps(self) -> int:
        """The steps in one whole sum."""
        return self.taps * self.channels // self.step


@dataclass(frozen=True)
class Tile:
    """A schedule for contraction.cl."""

    lanes: int
    rows: int = 1
    vectors: int = 1
    """A work-item holds `rows` by `vectors` vectors of `lanes` columns."""
    group_rows: int = 1
    group_columns: int = 1
    slices: int = 1
    """Work-items that share the depth of one sum."""
    stage: int = 0
    """Steps per slice that go through local memory at a time; 0 reads operands from global memory."""

    @property
    def group_size(self) -> int:
        """The work-items in a group."""
        return self.group_rows * self.group_columns * self.slices

    @property
    def height(self) -> int:
        """The rows that a group computes."""
        return self.rows * self.group_rows

    @property
    def width(self) -> int:
        """The columns that a group computes."""
        return self.lanes * self.vectors * self.group_columns

    def groups(self, problem: Problem) -> int:
        """The number of work-groups."""
        return problem.batches * ceil_divide(problem.rows, self.height) * ceil_divide(problem.columns, self.width)

    def local_bytes(self, problem: Problem) -> int:
        """The local memory that a group needs."""
        steps = self.slices * self.stage
        staged = problem.step * (self.height * (steps + 1) + steps * self.width) if steps else 0
        return problem.sum_bytes * max(staged, self.slices * self.height * self.width if self.slices > 1 else 0)


def simplest(problem: Problem, target: Target) -> Tile:
    """The tile for work so small that compile time matters more than run time."""
    lanes = min(target.lanes, problem.panel)
    if target.is_cpu:
        return Tile(lanes)
    return Tile(lanes, group_columns=min(4, target.group_limit), slices=min(8, ceil_divide(target.group_limit, 4)))


@functools.lru_cache(1024)
def default(problem: Problem, target: Target) -> Tile:
    """The candidate with the lowest estimated cost."""
    return min(candidates(problem, target), key=lambda tile: cost(tile, problem, target))


def candidates(problem: Problem, target: Target) -> list[Tile]:
    """The tiles that suit this product on this device."""
    lanes = min(target.lanes, problem.panel)
    if target.is_cpu:
        registers = (32 if target.lanes == 16 else 16) * 4 // problem.sum_bytes
        shapes = itertools.product(range(1, 9), range(1, 5))  # more rows would spill their pointers
        return [
            Tile(lanes, rows, vectors)
            for rows, vectors in shapes
            if rows * (vectors + problem.row_sums) + (vectors + 2) * problem.operand_registers <= registers
        ]
    tiles = [simplest(problem, target)]
    size_choices = {min(size, target.group_limit) for size in (64, 128, 256)}
    for (rows, vectors), group_columns, slices, size in itertools.product(
        _GPU_SHAPES, (1, 2, 4, 8, 16), (1, 2, 4, 8, 16, 32, 64), size_choices
    ):
        if group_rows := size // (group_columns * slices):
            for stage in (0, 2, 4, 8) if target.has_fast_local_memory and problem.rows > 4 else (0,):
                tiles.append(Tile(lanes, rows, vectors, group_rows, group_columns, slices, stage))
    return [tile for tile in tiles if tile == tiles[0] or _suits(tile, problem, target)]


@functools.lru_cache(4096)
def plan_strip(strip: Problem, group_size: int, target: Target) -> StripPlan | None:
    """The best tile for one group to loop over a whole strip. With so few rows, local memory would gain nothing."""
    if target.is_cpu:
        tiles = candidates(strip, target)
    else:
        lanes, sides, depth = min(target.lanes, strip.panel), powers_of_two(group_size), strip.channels // strip.step
        tiles = [
            Tile(lanes, rows, vectors, group_size // (columns * slices), columns, slices)
            for (rows, vectors), columns, slices in itertools.product(_GPU_SHAPES, sides, sides)
            if columns * slices <= group_size and rows <= ceil_power_of_two(strip.rows) and slices <= depth
        ]
        tiles = [tile for tile in tiles if tile.local_bytes(strip) <= target.local_bytes - _COMPILERS_SHARE]
    one_tile, plans = replace(strip, rows=1, columns=1), []
    for tile in tiles:
        iterations = tile.groups(strip)
        steps = strip.taps * ceil_divide(strip.channels // strip.step, tile.slices) + tile.rows * tile.vectors
        plans.append(StripPlan(tile, iterations * cost(tile, one_tile, target), iterations * steps))
    return min(plans, key=lambda plan: plan.cycles, default=None)


def _suits(tile: Tile, problem: Problem, target: Target) -> bool:
    columns = ceil_power_of_two(problem.columns)
    if tile.height > ceil_power_of_two(problem.rows) or not min(columns, 16) <= tile.width <= columns:
        return False
    if tile.local_bytes(problem) > target.local_bytes - _COMPILERS_SHARE:
        return False
    if problem.block_steps and tile.rows * tile.vectors > 8:  # sums and totals both take registers
        return False
    if not tile.stage:
        return tile.slices <= problem.channels // (problem.step * problem.run)
    if problem.block_steps % tile.stage:  # the steps that a slice stages must share one scale
        return False
    steps = tile.slices * tile.stage
    return (
        tile.rows > 1
        and steps <= min(tile.group_size, problem.steps)
        and tile.vectors * tile.group_columns <= tile.group_size
    )


def cost(tile: Tile, problem: Problem, target: Target) -> float:
    """Estimated cycles."""
    return _cpu_cost(tile, problem, target) if target.is_cpu else _gpu_cost(tile, problem, target)


def _cpu_cost(tile: Tile, problem: Problem, target: Target) -> float:
    """Assumes two multiply-adds per cycle with a latency of four, plus the loads of their operands."""
    per_step = max(tile.rows * (tile.vectors + problem.row_sums) / 2, 4) + (tile.rows + 2 * tile.vectors) / 4
    return ceil_divide(tile.groups(problem), target.compute_units) * (per_step * problem.steps + 20)


def _gpu_cost(tile: Tile, problem: Problem, target: Target) -> float:
    groups = ceil_divide(tile.groups(problem), target.compute_units)
    warps = groups * ceil_divide(tile.group_size, 32)
    steps = ceil_divide(problem.steps, tile.slices * problem.run) * problem.run
    products = tile.rows * tile.vectors * tile.lanes * problem.step
    loads = tile.rows + tile.vectors * problem.step
    if problem.block_steps and not tile.stage:  # each work-item converts its own operands to floats
        loads += tile.rows * problem.step // 2
    traffic = groups * (tile.height + tile.width) * problem.steps * problem.step * 4 / 32
    throughput = warps * steps * (products / 4 + loads * (2 if tile.stage else 4))
    latency = steps * (products + (600 / tile.stage if tile.stage else 300))
    return throughput + latency + traffic + 30 * tile.slices
