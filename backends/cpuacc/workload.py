"""Places a program's memory, loads its kernels, and runs them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import numpy as np

from delegate.backend import DiskCache, NativeEntry, Timing, Workload, aligned_bytes
from delegate.errors import ExecutionError
from delegate.graph import Array
from delegate.lowering import Program, View

from . import driver
from .codegen.compiler import Kernel, KernelFunction, load_kernel
from .codegen.target import Target
from .codegen.vector import INT64, UINT8, Address, Argument, Code, Failure
from .driver import LINE_WORDS, Call, Patch, Team
from .kernels.packing import aligned_constant
from .pool import POOL
from .schedule import Job, place, schedule
from .steps import Step


class CpuWorkload(Workload):
    def __init__(
        self, program: Program, steps: Sequence[Step], target: Target, threads: int, cache: DiskCache, rounds: int = 1
    ) -> None:
        """The program runs `rounds` times, each on the next part of every input and output."""
        self._rounds = rounds
        self._target, self._cache = target, cache
        self._alive: list[Array | Kernel] = []
        self._messages: list[str] = []
        self._patches: list[Patch] = []
        self._tensors = {storage: index for index, storage in enumerate((*program.inputs, *program.outputs))}
        self._descriptions = [(step.label, step.nodes, step.macs) for step in steps]
        region, workers = POOL.open(threads) if schedule(steps, threads).jobs else (0, 1)
        plan = schedule(steps, workers)
        memory = place(steps, plan, self._tensors)
        self.arena = aligned_bytes(memory.nbytes)
        self._addresses = {storage: self.arena.ctypes.data + offset for storage, offset in memory.offsets.items()}
        self._functions: dict[str, int] = {}
        if not steps:  # every output is empty
            return

        calls = [Call(self._load(step.kernel), self._bind(step.arguments), 0, step.tasks) for step in steps]
        code = Code(target)
        driver.write_sequence(code, View.constant(calls, INT64))
        self._sequence = Call(self._load(code.source()), self._bind(code.arguments), 0, len(calls))
        self._scratch = aligned_constant((workers, max(step.scratch_bytes for step in steps) + 128), UINT8)
        team = self._team(plan.jobs, calls, region, workers) if plan.jobs else None
        code = Code(target)
        result = driver.write_entry(
            code, View.constant(self._patches, INT64), self._sequence, self._scratch, team, rounds
        )
        self.native = NativeEntry(
            self._load(code.source(result)), self._bind(code.arguments), _explainer(self._messages)
        )
        self._functions.clear()

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        if self.native is not None:
            tensors = np.array([array.ctypes.data for array in (*inputs, *outputs)], np.int64)
            if status := KernelFunction(self.native.function)(self.native.context, tensors.ctypes.data, 0, 0):
                raise ExecutionError(self.native.explain(status))

    def profile(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Timing]:
        """Times each kernel on one thread, in the last round."""
        self.run(inputs, outputs)
        timings = []
        for index, (label, nodes, macs) in enumerate(self._descriptions):
            sequence, scratch = KernelFunction(self._sequence.function), self._scratch.array().ctypes.data
            start = time.perf_counter()
            sequence(self._sequence.arguments, index, index + 1, scratch)
            timings.append(Timing(label, (time.perf_counter() - start) * self._rounds, nodes, macs * self._rounds))
        return timings

    def _load(self, kernel: str) -> int:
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
                storage = argument.storage
                self._patches.append(
                    Patch(address + 8 * index, self._tensors[storage], argument.nbytes, storage.nbytes)
                )
            else:
                words[index] = self._addresses[argument.storage] + argument.nbytes
        return address

    def _team(self, jobs: Sequence[Job], calls: Sequence[Call], region: int, workers: int) -> Team:
        rows, since = [], 0
        for index, job in enumerate(jobs):
            several = self._sequence._replace(first=job.steps.start, tasks=len(job.steps))
            call = calls[job.steps.start] if job.workers > 1 else several
            rows.append((*call, job.workers, job.chunks, since if job.barrier else index + 1))
            since = index + 1 if job.barrier else since
        queues, runs = aligned_constant((len(jobs) + 1, workers, LINE_WORDS), INT64), aligned_constant((1,), INT64)
        code = Code(self._target)
        driver.write_worker(code, View.constant(rows, INT64), queues, runs, self._scratch)
        return Team(region, self._load(code.source()), self._bind(code.arguments), workers, runs, POOL.vacancies)


def _explainer(messages: list[str]) -> Callable[[int], str]:
    return lambda status: messages[status - 1]
