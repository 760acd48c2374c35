"""Times each heavy kernel under several schedules, and remembers the fastest for the device."""

from __future__ import annotations

import dataclasses
import json
import os
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from delegate.backend import DiskCache, Options
from delegate.errors import OptionError

from .device import Device
from .kernels import Kernel
from .linker import Command, link
from .memory import Memory

FORMAT_VERSION = 1
_TRIALS = {1: 4, 2: 16, 3: 64}  # schedules per kernel, by level
_REPEATS = 7
_MARGIN = 0.97  # a schedule must beat the default by more than the noise
_CACHE_KEY = "GpuAcc tuning"

Results = dict[str, dict[str, Any]]
"""By device, then by problem: {"level": the level of the search, "schedule": the fields of the winner}."""


class Tuner:
    def __init__(self, device: Device, options: Options) -> None:
        self._device, self._level = device, options.gpu_tuning_level
        self._path = Path(options.gpu_tuning_file) if options.gpu_tuning_file else None
        self._known = self._read().get(device.compiler.identity, {})

    def choose(self, kernel: Kernel[Any, Any]) -> Any:
        """The tuned schedule, if there is one and the kernel still offers it; otherwise the default."""
        if kernel.is_heavy and (entry := self._known.get(kernel.problem)):
            for schedule in kernel.schedules():
                if dataclasses.asdict(schedule) == entry["schedule"]:
                    return schedule
        return kernel.default()

    def search(self, kernels: Sequence[Kernel[Any, Any]], commands: Sequence[Command], memory: Memory) -> bool:
        """Tune what has not been tuned at this level, and say whether there was any such kernel.

        The program runs once, on zeros, and each kernel is tried in its turn. So it sees operands that the kernels
        before it made, and never an index that is left over in memory.
        """
        if not any(map(self._is_wanted, kernels)):
            return False
        queue = self._device.new_queue(profiling=True)
        for block in memory.inputs:
            cl.enqueue_copy(queue, block.buffer, np.zeros(block.buffer.size, np.uint8))
        found = {}
        for kernel, command in zip(kernels, commands, strict=True):
            if self._is_wanted(kernel):
                winner = dataclasses.asdict(self._fastest(kernel, queue, memory))
                found[kernel.problem] = self._known[kernel.problem] = {"level": self._level, "schedule": winner}
            cl.enqueue_nd_range_kernel(queue, *command)
        queue.finish()
        results = self._read()  # again, since another process may have added to it
        results.setdefault(self._device.compiler.identity, {}).update(found)
        self._write(results)
        return True

    def _is_wanted(self, kernel: Kernel[Any, Any]) -> bool:
        if not self._level or not kernel.is_heavy:
            return False
        return self._known.get(kernel.problem, {}).get("level", 0) < self._level and len(kernel.schedules()) > 1

    def _fastest(self, kernel: Kernel[Any, Any], queue: cl.CommandQueue, memory: Memory) -> Any:
        schedules = kernel.schedules()[: _TRIALS[self._level]]
        commands = link([kernel.launch(schedule) for schedule in schedules], self._device, memory)
        times = [measure(queue, command) if command else np.inf for command in commands]
        times[0] *= _MARGIN
        return schedules[times.index(min(times))]

    def _read(self) -> Results:
        try:
            if self._path is None:
                content = DiskCache().get(f"{_CACHE_KEY} {FORMAT_VERSION}")
            else:
                content = self._path.read_bytes() if self._path.exists() or not self._level else None
            return _parse(content) if content else {}
        except (OSError, ValueError) as error:
            raise OptionError(
                f"gpu-tuning-file {self._path} cannot be read: {error}; to make one, name a new file "
                "and set gpu-tuning-level to 1, 2 or 3"
            ) from None

    def _write(self, results: Results) -> None:
        content = json.dumps({"version": FORMAT_VERSION, "devices": results}, indent=1, sort_keys=True).encode()
        if self._path is None:
            DiskCache().put(f"{_CACHE_KEY} {FORMAT_VERSION}", content)
            return
        try:
            with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
                draft = Path(folder, self._path.name)
                draft.write_bytes(content)
                os.replace(draft, self._path)
        except OSError as error:
            raise OptionError(f"gpu-tuning-file {self._path} cannot be written: {error.strerror}") from None


def measure(queue: cl.CommandQueue, command: Command) -> float:
    """The median time of a command, in nanoseconds. The first run, which may compile it, does not count."""
    events = [cl.enqueue_nd_range_kernel(queue, *command) for _ in range(1 + _REPEATS)]
    queue.finish()
    return float(statistics.median(event.profile.end - event.profile.start for event in events[1:]))


def _parse(content: bytes) -> Results:
    def is_entry(entry: object) -> bool:
        return isinstance(entry, dict) and isinstance(entry.get("level"), int) and "schedule" in entry

    match json.loads(content):
        case {"version": version, "devices": dict(devices)} if version == FORMAT_VERSION and all(
            isinstance(entries, dict) and all(map(is_entry, entries.values())) for entries in devices.values()
        ):
            return devices
    raise ValueError(f"it is not a tuning file of version {FORMAT_VERSION}")
