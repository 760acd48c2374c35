"""Decides which steps are shared among threads, where those wait for each other, and where buffers lie.

On some CPUs a cache line takes a quarter of a microsecond from one core to another. So the aims are few barriers,
and that each line stays with the core that wrote it.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

from delegate.backend import Lifetime, MemoryPlan, plan_memory
from delegate.lowering import Storage

from .codegen.vector import STATUS, Address
from .steps import Step

_CYCLES_PER_WORKER = 1000  # a share of a step must be worth its barrier
_CYCLES_PER_CHUNK = 16_000
_CHUNKS_PER_WORKER = 8
_BARRIER_CYCLES = 2000  # with the lines that cross between cores after it, if those share a cache
_REGION_CYCLES = 10_000
_LEAST_GAIN = 1.2


@dataclass(frozen=True)
class Job:
    """One step that is shared out, or several small ones that one worker runs in order."""

    steps: range
    workers: int
    chunks: int
    """For each of those workers."""
    barrier: bool
    """Whether everything up to here must be done before the next job starts."""


@dataclass(frozen=True)
class Schedule:
    phases: list[int]
    """For each step. Those of one phase may run at the same time."""
    jobs: list[Job]
    """Empty if the steps simply run in order, on one thread."""


def schedule(steps: Sequence[Step], workers: int) -> Schedule:
    alone = Schedule(list(range(len(steps))), [])
    if workers == 1:
        return alone
    phases = _phases(steps)
    shares = [max(min(workers, step.tasks, int(step.cycles / _CYCLES_PER_WORKER)), 1) for step in steps]
    groups: list[range] = []
    for shared, run in itertools.groupby(range(len(steps)), lambda index: shares[index] > 1):
        indices = list(run)
        groups += [range(i, i + 1) for i in indices] if shared else [range(indices[0], indices[-1] + 1)]
    jobs = []
    for group, following in zip(groups, [*groups[1:], None], strict=True):
        step, count = steps[group.start], shares[group.start]
        chunks = min(min(int(step.cycles / _CYCLES_PER_CHUNK), step.tasks) // count, _CHUNKS_PER_WORKER)
        barrier = following is None or phases[group.start] != phases[following[-1]]
        jobs.append(Job(group, count, max(chunks, 1) if count > 1 else 1, barrier))
    waiting = _REGION_CYCLES + _BARRIER_CYCLES * sum(job.barrier for job in jobs)
    together = waiting + sum(step.cycles / count for step, count in zip(steps, shares, strict=True))
    return Schedule(phases, jobs) if together * _LEAST_GAIN < sum(step.cycles for step in steps) else alone


def _phases(steps: Sequence[Step]) -> list[int]:
    phases, phase, written = [], 0, set[Storage]()
    for step in steps:
        if not written.isdisjoint(step.needs):
            phase, written = phase + 1, set()
        written.add(step.output)
        phases.append(phase)
    return phases


def place(steps: Sequence[Step], plan: Schedule, external: Container[Storage]) -> MemoryPlan[Storage]:
    """With threads, a buffer takes the place only of one of its own size, which was split among them likewise."""
    uses: dict[Storage, list[int]] = {STATUS: [0, len(steps)]}
    for step, phase in zip(steps, plan.phases, strict=True):
        for argument in step.arguments:
            if isinstance(argument, Address) and argument.storage.data is None and argument.storage not in external:
                uses.setdefault(argument.storage, []).append(phase)
    classes: dict[int, dict[Storage, Lifetime]] = defaultdict(dict)
    for storage, at in uses.items():
        classes[storage.nbytes if plan.jobs else 0][storage] = Lifetime(storage.nbytes, min(at), max(at))
    offsets: dict[Storage, int] = {}
    total = 0
    for part in map(plan_memory, classes.values()):
        offsets.update({storage: total + offset for storage, offset in part.offsets.items()})
        total += part.nbytes
    return MemoryPlan(offsets, total)
