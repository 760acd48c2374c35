"""The loader: it gives an Executable its memory and its addresses, and calls it."""

from __future__ import annotations

import json
import time
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from delegate.backend import Blob, NativeEntry, Timing, Workload, aligned_bytes
from delegate.backend.machine_code import MappedCode
from delegate.errors import ExecutionError

from .executable import PACKED_WEIGHTS, TEAM_WORD, THREADS_WORD, Executable, KernelFunction
from .team import Team

if TYPE_CHECKING:
    from delegate.graph import Array

_LONG_RUN_CYCLES = 10**9  # a first run of this length gains from helpers that join it half a second late
_BACK_TO_BACK_SECONDS = 0.002


class CpuWorkload(Workload):
    def __init__(self, blobs: Sequence[Blob], team: Team) -> None:
        """The first blob is the Executable, and the others are the weights that it refers to."""
        executable, weights = Executable.from_bytes(blobs[0].data.tobytes()), blobs[1:]
        self._blobs, self._functions, self._sizes = blobs, executable.functions, executable.sizes
        self.in_place = executable.in_place
        PACKED_WEIGHTS.update({key: weights[position] for key, position in executable.packings.items()})

        threads = team.size if 0 < self._sizes.least_threads <= team.size else 1
        self._code = MappedCode(executable.image)
        self.memory = aligned_bytes(self._sizes.arena_bytes + threads * self._sizes.thread_bytes)
        self._data = aligned_bytes(len(executable.data)).view(np.int64)
        self._data[:] = np.frombuffer(executable.data, np.int64)
        bases = [self._data.ctypes.data, self._code.address, self.memory.ctypes.data]
        bases += [blob.data.ctypes.data for blob in weights]
        words, regions = np.frombuffer(executable.relocations, np.int64).reshape(-1, 2).T
        self._data[words] += np.array(bases)[regions]
        self._holes, self._hole_sizes = np.frombuffer(executable.holes, np.int64).reshape(-1, 2).T
        self._hole_bases = self._data[self._holes]

        messages = executable.messages
        self._entry = NativeEntry(
            self._code.address + self._functions.run, bases[0], lambda status: messages[status - 1]
        )
        self._team = team if threads > 1 else None
        self._last_run_ended: float | None = None
        if self._team:
            self._data[TEAM_WORD], self._data[THREADS_WORD] = team.address, threads
            weakref.finalize(self, team.retire, bases[0], (self._code, self._data, self.memory)).atexit = False
            if team.starts_quickly:
                team.start(self._code, self._functions)

    @property
    def native(self) -> NativeEntry | None:  # type: ignore[override]
        """None until the helper threads have started, since it is `run` that starts them."""
        return self._entry if self._team is None or self._team.is_complete else None

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        if self._team and not self._team.is_complete:
            self._call_helpers(self._team)
        tensors = np.array([array.ctypes.data for array in (*inputs, *outputs)], np.int64)
        status = KernelFunction(self._entry.function)(self._entry.context, tensors.ctypes.data, 0, 0)
        self._last_run_ended = time.perf_counter()
        if status:
            raise ExecutionError(self._entry.explain(status))

    def profile(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Timing]:
        """Times each kernel once on one thread, and counts that for each part of a batch and each turn of a loop."""
        if self._team:  # while Numba loads, each timed call would wait for the GIL
            self._team.start(self._code, self._functions)
            self._team.wait()
        before = self._data.copy()
        self.run(inputs, outputs)
        steps = json.loads(Executable.from_bytes(self._blobs[0].data.tobytes()).steps)
        run_steps, timings = KernelFunction(self._code.address + self._functions.run_steps), []
        results = [array.copy() for array in outputs]  # a single pass through a loop leaves other values

        def seconds_for(first: int, end: int) -> float:
            start = time.perf_counter()
            run_steps(self._entry.context, first, end, 0)
            return time.perf_counter() - start

        call = min(seconds_for(0, 0) for _ in range(3))  # it must not count again for each turn
        for index, (label, nodes, macs, word) in enumerate(steps):
            if runs := int(self._data[word] - before[word]):
                once = seconds_for(index, index + 1)
                timings.append(Timing(label, once + max(once - call, 0) * (runs - 1), tuple(nodes), macs * runs))
        for array, result in zip(outputs, results, strict=True):
            array[...] = result
        return timings

    def save(self) -> Sequence[Blob]:
        return self._blobs

    def _resize(self, results: Sequence[int]) -> None:
        """A helper that is still in the last run reads none of these words."""
        self._data[self._holes] = self._hole_bases + np.array(results, np.int64)[self._hole_sizes]

    def _call_helpers(self, team: Team) -> None:
        """Loading Numba takes half a second, which a program that wants one answer should not spend."""
        if self._last_run_ended is not None or self._sizes.cycles > _LONG_RUN_CYCLES:
            is_loop = self._last_run_ended and time.perf_counter() - self._last_run_ended < _BACK_TO_BACK_SECONDS
            team.start(self._code, self._functions)
            if is_loop:  # it would otherwise take turns with the import at the GIL, and both would crawl
                team.wait()
