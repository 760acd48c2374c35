"""Decides the memory layout, which steps are shared among threads, and where the barriers go.

None of this depends on the number of threads. On some CPUs a cache line takes a quarter of a microsecond to move
between cores, so the aim is to have few barriers.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from delegate.backend import ALIGNMENT, Lifetime, MemoryPlan, plan_memory
from delegate.lowering import Storage
from delegate.sizes import example, greatest, is_open, nonzero

from ..codegen.vector import STATUS, Address
from ..kernels.packing import UNCACHED_BYTES, UNCACHED_BYTES_PER_CYCLE
from .blocks import Block, Step

_CYCLES_PER_WORKER = 1000  # the least work that justifies a worker's barrier
_CYCLES_PER_CHUNK = 16_000
_STARTS_PER_CHUNK = 30
_BARRIER_CYCLES = 2000  # including the cache lines that then move between cores, if those share a cache
_START_CYCLES = 10_000
_AMPLE_CYCLES = 2_000_000
_LEAST_GAIN = 1.1
_THREAD_COUNTS = (2, 3, 4, 6, 8, 16)


class Job(NamedTuple):
    """One step that is shared out, or several small ones that one worker runs in order."""

    steps: range
    most_workers: int
    most_chunks: int
    barrier: bool
    """Whether everything up to here must be done before the next job starts."""


class Sharing(NamedTuple):
    """How threads share one block. Its jobs number the steps from the start of that block."""

    jobs: list[Job]
    least_threads: int
    """The fewest threads that make the block faster. If no number does, it is 0 and there are no jobs."""
    is_too_small: int = 0
    """A size that is 1 where open sizes leave too little work to share."""


class Schedule(NamedTuple):
    """The memory plan, and how threads share each block."""

    memory: MemoryPlan[Storage]
    sharings: list[Sharing]


def schedule(blocks: Sequence[Block], external: Collection[Storage]) -> Schedule:
    """Plan the threads and the memory. The `external` storages belong to the caller, and get no memory here."""
    sharings, phases = zip(*(_share(block.steps) for block in blocks), strict=True)
    return Schedule(_place(blocks, phases, external), list(sharings))


def _share(steps: Sequence[Step]) -> tuple[Sharing, list[int]]:
    """Plan a block's jobs. They cannot change between runs, so with open sizes they are planned for large inputs.

    A run with too little work then uses one thread.
    """
    phases, open_steps = _phases(steps), [step for step in steps if is_open(step.tasks)]
    growth = max(_AMPLE_CYCLES / max(sum(step.cycles for step in open_steps), 1), 1)
    jobs = list(_jobs(_grown(steps, growth), phases))

    def gains(growth: float, threads: int) -> bool:
        return _gains(_cycles_with_fetching(_grown(steps, growth)), jobs, threads)

    least_threads = next((count for count in _THREAD_COUNTS if gains(growth, count)), 0)
    if not least_threads:
        return Sharing([], 0), list(range(len(steps)))
    storages = dict.fromkeys(x.storage for step in open_steps for x in step.arguments if isinstance(x, Address))
    nbytes = sum(storage.nbytes for storage in storages if is_open(storage.nbytes))
    while example(nbytes) * growth > 1 and gains(growth / 2, least_threads):
        growth /= 2
    return Sharing(jobs, least_threads, nonzero(int(example(nbytes) * growth) - nbytes)), phases


def _grown(steps: Sequence[Step], growth: float) -> list[Step]:
    """The steps as they would be if the open sizes grew by this factor."""
    return [
        replace(step, tasks=math.ceil(max(example(step.tasks), 1) * growth), cycles=step.cycles * growth)
        if is_open(step.tasks)
        else step
        for step in steps
    ]


def _phases(steps: Sequence[Step]) -> list[int]:
    """A phase number for each step. Steps in the same phase may run at the same time."""
    phases, phase, written, read = [], 0, set[Storage](), set[Storage]()
    for step in steps:
        # In a loop, a step may overwrite what an earlier step has read.
        if not written.isdisjoint(step.needs) or step.output in read:
            phase, written, read = phase + 1, set(), set()
        written.add(step.output)
        read.update(step.needs)
        phases.append(phase)
    return phases


def _jobs(steps: Sequence[Step], phases: Sequence[int]) -> Iterator[Job]:
    shares = [max(min(step.tasks, int(step.cycles / _CYCLES_PER_WORKER)), 1) for step in steps]
    groups: list[range] = []
    for shared, run in itertools.groupby(range(len(steps)), lambda index: shares[index] > 1):
        indices = list(run)
        groups += [range(i, i + 1) for i in indices] if shared else [range(indices[0], indices[-1] + 1)]
    for group, following in itertools.zip_longest(groups, groups[1:]):
        step, workers = steps[group.start], shares[group.start]
        least_cycles = max(_CYCLES_PER_CHUNK, step.start_cycles * _STARTS_PER_CHUNK)
        chunks = min(int(step.cycles / least_cycles), step.tasks) if workers > 1 else 1
        yield Job(group, workers, chunks, following is None or phases[group.start] != phases[following[-1]])


def _cycles_with_fetching(steps: Sequence[Step]) -> list[float]:
    """Each step's cycles, or the time to fetch its weights if that is longer and the weights overflow the cache."""
    sizes = [step.weight_bytes for step in steps]
    cycles_per_byte = 1 / UNCACHED_BYTES_PER_CYCLE if sum(sizes) > UNCACHED_BYTES else 0
    return [max(step.cycles, nbytes * cycles_per_byte) for step, nbytes in zip(steps, sizes, strict=True)]


def _gains(cycles: Sequence[float], jobs: Sequence[Job], threads: int) -> bool:
    waiting = _START_CYCLES + _BARRIER_CYCLES * sum(job.barrier for job in jobs)
    working = sum(cycles[index] / min(job.most_workers, threads) for job in jobs for index in job.steps)
    return (waiting + working) * _LEAST_GAIN < sum(cycles)


def _place(
    blocks: Sequence[Block], phases: Sequence[Sequence[int]], external: Collection[Storage]
) -> MemoryPlan[Storage]:
    starts = [0, *itertools.accumulate(max(own, default=0) + 1 for own in phases)]
    uses: dict[Storage, list[int]] = {}
    for index, block in enumerate(blocks):
        for step, phase in zip(block.steps, phases[index], strict=True):
            for storage in (argument.storage for argument in step.arguments if isinstance(argument, Address)):
                if storage.data is None and storage not in external:
                    uses.setdefault(storage, []).append(starts[index] + phase)
        if block.flag:
            uses[block.flag].append(starts[index + 1] - 1)
    loops = [(starts[x.following], starts[index + 1] - 1) for index, x in enumerate(blocks) if x.following <= index]
    for (start, end), at in itertools.product(loops, uses.values()):
        if any(start <= phase <= end for phase in at) and (min(at) < start or max(at) > end):
            at += start, end  # a buffer that is also used outside the loop must stay live throughout it
    uses.pop(STATUS, None)
    return plan_open_memory(uses)


def plan_open_memory(uses: Mapping[Storage, Sequence[int]]) -> MemoryPlan[Storage]:
    """Assign offsets to buffers, given the times at which each is used.

    With open sizes, buffers keep the order that they have at the example sizes. Each starts at the highest end of the
    buffers that lie below it while it is live.
    """
    lives = {storage: Lifetime(example(storage.nbytes), min(at), max(at)) for storage, at in uses.items()}
    plan = plan_memory(lives)
    if not is_open(*(storage.nbytes for storage in uses)):
        return plan
    # `highest` has, for each time, the number and the end of the topmost buffer so far.
    offsets, highest = {}, dict[int, tuple[int, int]]()
    for number, storage in enumerate(sorted(uses, key=plan.offsets.__getitem__)):
        moments = range(lives[storage].first, lives[storage].last + 1)
        below = dict(highest[moment] for moment in moments if moment in highest)
        offsets[storage] = functools.reduce(greatest, below.values() or [0])
        end = offsets[storage] + -(-greatest(storage.nbytes, 0) // ALIGNMENT) * ALIGNMENT
        highest.update(dict.fromkeys(moments, (number, end)))
    return MemoryPlan(offsets, functools.reduce(greatest, dict(highest.values()).values()))
