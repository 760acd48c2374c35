"""An Executable as a workload. `native/executable.c` gives it its memory and its addresses, and runs it."""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Sequence
from ctypes import Structure, c_bool, c_char_p, c_int32, c_size_t, c_void_p
from typing import TYPE_CHECKING

import numpy as np

from delegate import native
from delegate.backend import Blob, NativeEntry, Timing
from delegate.backend.contract import ResizableWorkload
from delegate.errors import BackendUnavailableError, ExecutionError
from delegate.records import integers

from .executable import PACKED_WEIGHTS, Executable, KernelFunction
from .team import Team

if TYPE_CHECKING:
    from delegate.graph import Array


class _Loaded(Structure):
    """The leading fields of `executable` in `native/executable.h`."""

    _fields_ = (("data", c_void_p), ("data_size", c_size_t), ("mapped_size", c_size_t), ("run_steps", KernelFunction))


_load = native.declare("load", c_void_p, c_void_p, c_size_t, c_void_p, native.PROBLEM)
_resize = native.declare("resize_executable", c_bool, c_void_p, c_char_p, c_size_t)
_explain = native.declare("explain", None, c_void_p, c_int32, native.PROBLEM)


class CpuWorkload(ResizableWorkload):
    _needs_closing = False
    native: NativeEntry

    def __init__(self, blobs: Sequence[Blob], team: Team) -> None:
        """The first blob is the Executable, and the others are the weights that it refers to."""
        executable, weights = Executable.from_bytes(blobs[0].data.tobytes()), blobs[1:]
        self._blobs, self.in_place = blobs, executable.in_place
        PACKED_WEIGHTS.update({key: weights[position] for key, position in executable.packings.items()})
        if 0 < executable.sizes.least_threads <= team.size:
            from . import numba_loop

            numba_loop.provide()

        address = _loaded(blobs, team)
        native.release_with(self, "unload", address, needed=(blobs, team))
        self.native = NativeEntry(native.address_of("execute"), address, functools.partial(_message, address))
        self._loaded = _Loaded.from_address(address)
        self.native_resize = native.address_of("resize_executable")

    @property
    def memory(self) -> Array:
        """The arena and the threads' blocks, which move when open sizes outgrow them."""
        return self._mapping[self._loaded.data_size :]

    @property
    def _data(self) -> Array:
        return self._mapping[: self._loaded.data_size].view(np.int64)

    @property
    def _mapping(self) -> Array:
        return np.frombuffer(native.memory_at(self._loaded.data, self._loaded.mapped_size), np.uint8)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        entry = self.native
        if status := native.run_on_arrays()(entry.function, entry.context, (*inputs, *outputs)):
            raise ExecutionError(entry.explain(status))

    def profile(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Timing]:
        """Time each kernel once on one thread, and multiply by how often it runs over batch parts and iterations."""
        before = self._data.copy()
        self.run(inputs, outputs)
        steps = json.loads(Executable.from_bytes(self._blobs[0].data.tobytes()).steps)
        run_steps, data, timings = self._loaded.run_steps, self._loaded.data, []
        results = [array.copy() for array in outputs]  # a single pass through a loop leaves other values

        def seconds_for(first: int, end: int) -> float:
            start = time.perf_counter()
            run_steps(data, first, end, 0)
            return time.perf_counter() - start

        call = min(seconds_for(0, 0) for _ in range(3))  # the call overhead, counted only once
        for index, (label, nodes, macs, word) in enumerate(steps):
            if runs := int(self._data[word] - before[word]):
                once = seconds_for(index, index + 1)
                timings.append(Timing(label, once + max(once - call, 0) * (runs - 1), tuple(nodes), macs * runs))
        for array, result in zip(outputs, results, strict=True):
            array[...] = result
        return timings

    def save(self) -> Sequence[Blob]:
        return self._blobs

    def resize(self, results: Sequence[int]) -> None:
        if not _resize(self.native.context, integers(results), len(results)):
            raise MemoryError("for a workload")


def _loaded(blobs: Sequence[Blob], team: Team) -> int:
    spans, problem = np.array([(blob.data.ctypes.data, blob.data.size) for blob in blobs], np.int64), native.Problem()
    if address := _load(spans.ctypes.data, len(blobs), team.address, problem):
        return int(address)
    raise MemoryError("for a workload") if str(problem) == "out of memory" else BackendUnavailableError(str(problem))


def _message(address: int, status: int) -> str:
    _explain(address, status, problem := native.Problem())
    return str(problem)
