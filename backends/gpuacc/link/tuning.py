"""Times each heavy kernel under several schedules, and remembers the fastest for the device."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from delegate.backend import Options

from ..device.device import Device
from ..kernels import ChainKernel, Kernel
from ..runtime.commands import Command, seconds
from ..runtime.tuning_file import TuningFile
from .linker import link
from .memory import Memory

_TRIALS = {1: 4, 2: 16, 3: 64}  # schedules per kernel, by level
_REPEATS = 7
_MARGIN = 0.97  # a schedule must beat the default by more than the noise
_CYCLE = 0.5e-9  # seconds, roughly


class Tuner:
    """Chooses each kernel's schedule from the tuning file, and adds to that file by timing."""

    def __init__(self, device: Device, options: Options) -> None:
        self._device, self._level = device, options.gpu_tuning_level
        self._file = TuningFile(options)
        self._known = self._file.read().get(device.compiler.identity, {})

    def without_slow_chains(self, kernels: Iterable[Kernel[Any, Any]]) -> list[Kernel[Any, Any]]:
        """Replace each chain by its members, if tuning found them faster apart."""
        return [
            each
            for kernel in kernels
            for each in (
                kernel.members if isinstance(kernel, ChainKernel) and self._is_slow_chain(kernel) else [kernel]
            )
        ]

    def choose(self, kernel: Kernel[Any, Any]) -> Any:
        """The tuned schedule, if there is one and the kernel still offers it; otherwise the default."""
        if kernel.is_heavy and (entry := self._known.get(kernel.problem)):
            for schedule in kernel.schedules():
                if dataclasses.asdict(schedule) == entry["schedule"]:
                    return schedule
        return kernel.default()

    def search(self, kernels: Sequence[Kernel[Any, Any]], commands: Sequence[Command], memory: Memory) -> bool:
        """Tune the kernels that have not been tuned at this level, and return whether there were any.

        The program runs once, on zeros, and each kernel is timed when the run reaches it. So its operands come from the
        kernels before it, and it never reads an uninitialised index.
        """
        if not any(map(self._needs_tuning, kernels)):
            return False
        queue = self._device.new_queue(profiling=True)
        for block, buffer in zip(memory.blocks, memory.buffers, strict=True):
            if block.role == "inputs":
                cl.enqueue_copy(queue, buffer, np.zeros(block.nbytes, np.uint8))
        found: dict[str, Any] = {}
        for kernel, command in zip(kernels, commands, strict=True):
            if self._needs_tuning(kernel):
                self._tune(kernel, queue, memory, found)
            command.enqueue(queue)
        queue.finish()
        results = self._file.read()  # read it again, since another process may have added to it
        results.setdefault(self._device.compiler.identity, {}).update(found)
        self._file.write(results)
        return True

    def _needs_tuning(self, kernel: Kernel[Any, Any]) -> bool:
        if not self._level or not kernel.is_heavy:
            return False
        is_new = self._known.get(kernel.problem, {}).get("level", 0) < self._level
        return is_new and (isinstance(kernel, ChainKernel) or len(kernel.schedules()) > 1)

    def _is_slow_chain(self, chain: ChainKernel) -> bool:
        return bool(self._known.get(chain.problem, {}).get("parted"))

    def _tune(self, kernel: Kernel[Any, Any], queue: cl.CommandQueue, memory: Memory, found: dict[str, Any]) -> float:
        """Time one kernel's schedules, add its entry to `found`, and return its best time."""
        schedules = kernel.schedules()[: _TRIALS[self._level]]
        commands = link([kernel.launch(schedule) for schedule in schedules], self._device, memory).commands
        times = [measure(queue, command) if command else np.inf for command in commands]
        times[0] *= _MARGIN
        best = min(times)
        entry = {"level": self._level, "schedule": dataclasses.asdict(schedules[times.index(best)])}
        if isinstance(kernel, ChainKernel):
            launches = (len(kernel.members) - 1) * kernel.target.launch_cycles * _CYCLE
            entry["parted"] = launches + sum(self._tune(x, queue, memory, found) for x in kernel.members) < best
        found[kernel.problem] = self._known[kernel.problem] = entry
        return best


def measure(queue: cl.CommandQueue, command: Command) -> float:
    """The median time of a command, in seconds. The first run, which may compile it, does not count."""
    runs = [command.enqueue(queue) for _ in range(1 + _REPEATS)]
    return float(statistics.median(map(seconds, runs[1:])))
