"""Decides where buffers lie, which steps are shared among threads, and where those wait for each other.

None of it depends on the number of threads. On some CPUs a cache line takes a quarter of a microsecond from one core
to another, so the aim is few barriers.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from delegate.backend import Lifetime, MemoryPlan, plan_memory
from delegate.lowering import Storage

from ..codegen.vector import STATUS, Address
from .steps import Step

_CYCLES_PER_WORKER = 1000  # a share of a step must be worth its barrier
_CYCLES_PER_CHUNK = 16_000
_BARRIER_CYCLES = 2000  # with the lines that cross between cores after it, if those share a cache
_START_CYCLES = 10_000
_LEAST_GAIN = 1.2
_THREAD_COUNTS = (2, 3, 4, 6, 8, 16)


class Job(NamedTuple):
    """One step that is shared out, or several small ones that one worker runs in order."""

    steps: range
    most_workers: int
    most_chunks: int
    barrier: bool
    """Whether everything up to here must be done before the next job starts."""


class Schedule(NamedTuple):
    memory: MemoryPlan[Storage]
    jobs: list[Job]
    least_threads: int
    """The fewest with which the jobs gain. If none do, it is 0 and there are no jobs."""


def schedule(steps: Sequence[Step], external: Container[Storage]) -> Schedule:
    phases = _phases(steps)
    jobs = list(_jobs(steps, phases))
    least_threads = next((count for count in _THREAD_COUNTS if _gains(steps, jobs, count)), 0)
    if not least_threads:
        phases, jobs = list(range(len(steps))), []
    return Schedule(_place(steps, phases, external), jobs, least_threads)


def _phases(steps: Sequence[Step]) -> list[int]:
    """A number for each step. Those with the same number may run at the same time."""
    phases, phase, written = [], 0, set[Storage]()
    for step in steps:
        if not written.isdisjoint(step.needs):
            phase, written = phase + 1, set()
        written.add(step.output)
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
        chunks = min(int(step.cycles / _CYCLES_PER_CHUNK), step.tasks) if workers > 1 else 1
        yield Job(group, workers, chunks, following is None or phases[group.start] != phases[following[-1]])


def _gains(steps: Sequence[Step], jobs: Sequence[Job], threads: int) -> bool:
    waiting = _START_CYCLES + _BARRIER_CYCLES * sum(job.barrier for job in jobs)
    working = sum(steps[index].cycles / min(job.most_workers, threads) for job in jobs for index in job.steps)
    return (waiting + working) * _LEAST_GAIN < sum(step.cycles for step in steps)


def _place(steps: Sequence[Step], phases: Sequence[int], external: Container[Storage]) -> MemoryPlan[Storage]:
    uses: dict[Storage, list[int]] = {}
    for step, phase in zip(steps, phases, strict=True):
        for argument in step.arguments:
            if isinstance(argument, Address) and argument.storage.data is None and argument.storage not in external:
                uses.setdefault(argument.storage, []).append(phase)
    uses.pop(STATUS, None)
    return plan_memory({storage: Lifetime(storage.nbytes, min(at), max(at)) for storage, at in uses.items()})
