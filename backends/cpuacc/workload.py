"""Places a program's memory, loads its kernels, and runs them."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from delegate.backend import DiskCache, Lifetime, NativeEntry, Timing, Workload, aligned_bytes, plan_memory
from delegate.errors import ExecutionError
from delegate.graph import Array
from delegate.lowering import Program, Storage, View

from . import driver
from .codegen.compiler import Kernel, load_kernel
from .codegen.target import Target
from .codegen.vector import INT64, STATUS, UINT8, Address, Argument, Code, Failure
from .driver import LINE_WORDS, Patch, Row, Team
from .kernels.packing import aligned_constant
from .steps import Step

_CYCLES_PER_WORKER = 4000  # less than this is not worth a barrier and the trip between caches
_CYCLES_PER_CHUNK = 12_000
_CYCLES_PER_REGION = 60_000  # what threads must save before waking them pays
_Function = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 4)


class _Pool:
    """Whether Numba's threads may be used. A run that finds no vacancy does all its work on the calling thread."""

    def __init__(self) -> None:
        self.vacancies = aligned_constant((1,), INT64)
        self._state = "unopened"
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def open(self, wanted: int) -> tuple[int, int]:
        """The address of the region function, and how many workers there can be."""
        if self._state == "lost":
            return 0, 1
        from . import threads

        region = threads.region_function().address
        if self._state == "unopened":
            self._state, self.vacancies.array()[0] = "open", 2**30 if threads.is_reentrant() else 1
        return region, min(wanted, threads.pool_size())

    def _after_fork(self) -> None:
        """Threads do not survive a fork, and GNU OpenMP kills a child that calls on them."""
        if getattr(sys.modules.get("numba.np.ufunc.parallel"), "_is_initialized", False):
            self._state, self.vacancies.array()[0] = "lost", -(2**30)


_pool = _Pool()


class CpuWorkload(Workload):
    def __init__(self, program: Program, steps: Sequence[Step], target: Target, threads: int, cache: DiskCache) -> None:
        self._target, self._cache = target, cache
        self._alive: list[Array | Kernel] = []
        self._messages: list[str] = []
        self._patches: list[Patch] = []
        self._tensors = {storage: index for index, storage in enumerate((*program.inputs, *program.outputs))}
        self._descriptions = [(step.label, step.nodes, step.macs) for step in steps]
        self._addresses = self._place(steps)
        self._functions: dict[str, int] = {}
        if not steps:  # every output is empty
            return

        rows = [Row(self._load(step.kernel), self._bind(step.arguments), 0, step.tasks) for step in steps]
        code = Code(target)
        driver.write_sequence(code, View.constant(rows, INT64))
        self._sequence = Row(self._load(code.source()), self._bind(code.arguments), 0, len(rows))
        region, workers = (
            _pool.open(threads) if threads > 1 and _saving(steps, threads) > _CYCLES_PER_REGION else (0, 1)
        )
        self._scratch = aligned_constant((workers, max(step.scratch_bytes for step in steps) + 128), UINT8)
        team = self._team(steps, rows, region, workers) if workers > 1 else None
        code = Code(target)
        result = driver.write_entry(code, View.constant(self._patches, INT64), self._sequence, self._scratch, team)
        self.native = NativeEntry(
            self._load(code.source(result)), self._bind(code.arguments), _explainer(self._messages)
        )
        self._functions.clear()

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        if self.native is not None:
            tensors = np.array([array.ctypes.data for array in (*inputs, *outputs)], np.int64)
            if status := _Function(self.native.function)(self.native.context, tensors.ctypes.data, 0, 0):
                raise ExecutionError(self.native.explain(status))

    def profile(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Timing]:
        """Times each kernel on one thread."""
        self.run(inputs, outputs)
        timings = []
        for index, (label, nodes, macs) in enumerate(self._descriptions):
            sequence, scratch = _Function(self._sequence.function), self._scratch.array().ctypes.data
            start = time.perf_counter()
            sequence(self._sequence.arguments, index, index + 1, scratch)
            timings.append(Timing(label, time.perf_counter() - start, nodes, macs))
        return timings

    def _place(self, steps: Sequence[Step]) -> dict[Storage, int]:
        uses: dict[Storage, list[int]] = {STATUS: [0, len(steps)]}
        for index, step in enumerate(steps):
            for argument in step.arguments:
                if isinstance(argument, Address) and argument.storage.data is None:
                    uses.setdefault(argument.storage, []).append(index)
        plan = plan_memory(
            {s: Lifetime(s.nbytes, min(at), max(at)) for s, at in uses.items() if s not in self._tensors}
        )
        self.arena = aligned_bytes(plan.nbytes)
        return {storage: self.arena.ctypes.data + offset for storage, offset in plan.offsets.items()}

    def _load(self, kernel: str | int) -> int:
        if isinstance(kernel, int):
            return kernel
        if kernel not in self._functions:
            loaded = load_kernel(kernel, self._target, self._cache)
            self._alive.append(loaded)
            self._functions[kernel] = loaded.address
        return self._functions[kernel]

    def _bind(self, arguments: Sequence[Argument]) -> int:
        """The address of a list of arguments that lasts as long as we do."""
        words = np.zeros(len(arguments) + 1, np.int64)
        self._alive.append(words)
        address: int = words.ctypes.data
        for index, argument in enumerate(arguments):
            if isinstance(argument, Failure):
                self._messages.append(argument.message)
                words[index] = len(self._messages)
            elif not isinstance(argument, Address):
                words[index] = argument
            elif argument.storage.data is not None:
                self._alive.append(argument.storage.data)
                words[index] = argument.storage.data.ctypes.data + argument.nbytes
            elif argument.storage in self._tensors:
                self._patches.append(Patch(address + 8 * index, self._tensors[argument.storage], argument.nbytes))
            else:
                words[index] = self._addresses[argument.storage] + argument.nbytes
        return address

    def _team(self, steps: Sequence[Step], rows: Sequence[Row], region: int, workers: int) -> Team:
        schedule: list[Row] = []
        for shared, run in itertools.groupby(range(len(steps)), lambda index: _workers(steps[index], workers) > 1):
            indices = list(run)
            if not shared:  # a run of small steps needs no barriers within it
                schedule.append(self._sequence._replace(first=indices[0], tasks=len(indices)))
                continue
            for index in indices:
                step, count = steps[index], _workers(steps[index], workers)
                chunks = max(min(int(step.cycles / _CYCLES_PER_CHUNK), step.tasks, 8 * count) // count, 1)
                schedule.append(rows[index]._replace(workers=count, chunks=chunks))
        totals = itertools.accumulate(row.workers * row.chunks for row in schedule)
        table = View.constant([row._replace(done=done) for row, done in zip(schedule, totals, strict=True)], INT64)
        counters, code = aligned_constant((workers + 1, LINE_WORDS), INT64), Code(self._target)
        driver.write_worker(code, table, counters, self._scratch)
        return Team(region, self._load(code.source()), self._bind(code.arguments), workers, counters, _pool.vacancies)


def _workers(step: Step, available: int) -> int:
    return max(min(available, step.tasks, int(step.cycles / _CYCLES_PER_WORKER)), 1)


def _saving(steps: Sequence[Step], workers: int) -> float:
    return sum(step.cycles * (1 - 1 / _workers(step, workers)) for step in steps)


def _explainer(messages: list[str]) -> Callable[[int], str]:
    return lambda status: messages[status - 1]
