"""Runs a sequence of workloads, and owns the host memory between them. It does not need the graph."""

from __future__ import annotations

import functools
import math
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import addressof, c_char
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..backend import ALIGNMENT, Backend, DeviceWorkload, Lifetime, Timing, Workload, aligned_bytes, plan_memory
from ..backend.contract import ResizableWorkload
from ..caching import cached_property
from ..dtypes import as_dtype
from ..errors import ExecutionError, blamed
from ..sizes import Size, is_open
from .closing import closing_with
from .diagnostics import Profile, print_tensor

if TYPE_CHECKING:
    from ..graph import Array, DType, Node, Shape, Tensor

_LEAST_ALIGNED_BYTES = 128 << 10


class Slot(NamedTuple):
    """A tensor that passes through host memory. Slots are referred to by their index in the pipeline."""

    shape: Shape
    dtype: str
    nbytes: int

    def array_in(self, memory: Array | memoryview, offset: int = 0) -> Array:
        return np.ndarray(self.shape, as_dtype(self.dtype), memory, offset)

    def maker(self) -> Callable[[], Array]:
        """A function that allocates an array. Large ones are aligned, so that no vector store spans two cache lines."""
        shape, dtype, nbytes = self.shape, as_dtype(self.dtype), self.nbytes

        def aligned() -> Array:
            block = np.empty(nbytes + ALIGNMENT, np.uint8)
            return np.ndarray(shape, dtype, block, -addressof(c_char.from_buffer(block.data)) % ALIGNMENT)

        return aligned if nbytes >= _LEAST_ALIGNED_BYTES else functools.partial(np.empty, shape, dtype)


@dataclass(frozen=True)
class Stage:
    """A compiled partition. Its inputs and outputs are the tensors that cross its boundary."""

    backend: str
    nodes: tuple[Node[Any], ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    workload: Workload


class WorkloadCall(NamedTuple):
    """The part of a Stage that a run needs. Unlike a Stage, it can be restored from the cache."""

    backend: str
    name: str
    """The name of its first node."""
    nodes: str
    """A description of all its nodes, for messages."""
    inputs: Sequence[int]
    outputs: Sequence[int]
    workload: Workload

    def blamed_for(self, error: Exception) -> Exception:
        return blamed(error, f"{self.backend}, running {self.nodes}")


class HasRunLock:
    """Has a lock that serialises runs. A forked child gets a new one, since the parent's may have been held."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _LOCK_OWNERS.add(self)


def _renew_locks() -> None:
    for owner in _LOCK_OWNERS:
        owner.lock = threading.Lock()


_LOCK_OWNERS: weakref.WeakSet[HasRunLock] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


class Pipeline(HasRunLock):
    """The slots are the inputs, then the results, then the tensors between calls. Runs are serialised by a lock."""

    def __init__(
        self,
        slots: Sequence[Slot],
        input_count: int,
        result_count: int,
        calls: Sequence[WorkloadCall],
        copies: Mapping[int, int | Array],
        backends: Sequence[Backend] = (),
        printed: Mapping[int, str] | None = None,
    ) -> None:
        """The pipeline keeps `backends` open for as long as it is open itself."""
        super().__init__()
        self.slots, self.calls = slots, calls
        self.input_count, self.results = input_count, range(input_count, input_count + result_count)
        self.copies = copies
        """For each result that no call writes: the slot to copy it from, or its constant value."""
        self.printed = printed or {}
        """For `debug-data`, the name under which each slot is printed."""
        self.watcher: Callable[[Sequence[Array], Sequence[Array]], None] | None = None
        """If set, it is called with the inputs and the results of each run."""
        self.open_slots: Mapping[int, Sequence[tuple[int, int]]] = {
            position: [(axis, n.keep()) for axis, n in enumerate(slot.shape) if isinstance(n, Size) and is_open(n)]
            for position, slot in enumerate(slots)
            if is_open(*slot.shape)
        }
        """For each slot with open extents: pairs of an open axis and the index of the formula result that sizes it."""
        self._backends, self._is_closed = backends, False
        self._close_workloads = closing_with(self, (call.workload for call in calls), needed=backends)
        self._between = self._allocate_between()
        self._keep_on_devices()

    @property
    def is_observed(self) -> bool:
        """Whether `execute` does more than run the workloads, so that it must not be bypassed."""
        return bool(self.printed or self.watcher)

    @property
    def is_one_call(self) -> bool:
        """Whether there is at most one call and no intermediate slot, so that native code can run the pipeline."""
        return len(self.calls) <= 1 and not self._between

    def with_workloads(self, workloads: Sequence[Workload]) -> Pipeline:
        calls = [call._replace(workload=each) for call, each in zip(self.calls, workloads, strict=True)]
        return Pipeline(self.slots, self.input_count, len(self.results), calls, self.copies)

    def close(self) -> None:
        """Close the workloads now, without waiting for garbage collection."""
        with self.lock:
            self._close_workloads()
            self._backends, self._is_closed = (), True

    def execute(self, inputs: Sequence[Array], results: Sequence[Array], totals: Profile | None = None) -> None:
        """Run once. Like `Workload.run`, it does not check the arrays. Step timings are added to any `totals`."""
        with self.lock:
            arrays = self._arrays(inputs, results)
            for call in self.calls:
                sources, destinations = [arrays[x] for x in call.inputs], [arrays[x] for x in call.outputs]
                try:
                    if totals is None:
                        call.workload.run(sources, destinations)
                    else:
                        totals.add(call.backend, call.name, call.workload.profile(sources, destinations))
                except MemoryError:
                    raise
                except Exception as error:
                    raise call.blamed_for(error) from error
                if self.printed:
                    for slot, array in zip(call.outputs, destinations, strict=True):
                        print_tensor(call.backend, self.printed[slot], array)
            if self.copies:
                self._copy(arrays)
        if self.watcher:
            self.watcher(inputs, results)

    def profile(self, inputs: Sequence[Array], results: Sequence[Array]) -> list[list[Timing]]:
        with self.lock:
            arrays = self._arrays(inputs, results)
            timings = [
                call.workload.profile([arrays[x] for x in call.inputs], [arrays[x] for x in call.outputs])
                for call in self.calls
            ]
            self._copy(arrays)
        return timings

    def resize(self, results: Sequence[int]) -> None:
        """Switch code with open sizes to new shapes, using the results of its formulas."""
        with self.lock:
            self.slots = slots = list(self.slots)
            for position, axes in self.open_slots.items():
                shape, dtype = list(slots[position].shape), slots[position].dtype
                for axis, result in axes:
                    shape[axis] = results[result]
                slots[position] = Slot(tuple(shape), dtype, math.prod(shape) * as_dtype(dtype).itemsize)
            for call in self.calls:
                assert isinstance(call.workload, ResizableWorkload)
                call.workload.resize(results)
            for stale in ("input_types", "_result_makers"):
                vars(self).pop(stale, None)

    @cached_property
    def input_types(self) -> list[tuple[Shape, DType]]:
        return [(tuple(slot.shape), as_dtype(slot.dtype)) for slot in self.slots[: self.input_count]]

    @cached_property
    def _result_makers(self) -> list[Callable[[], Array]]:
        return [self.slots[index].maker() for index in self.results]

    def new_results(self) -> list[Array]:
        return [make() for make in self._result_makers]

    def _arrays(self, inputs: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        """The array for each slot."""
        if self._is_closed:
            raise ExecutionError("the network was closed")
        return [*inputs, *results, *self._between]

    def _copy(self, arrays: Sequence[Array]) -> None:
        for slot, source in self.copies.items():
            np.copyto(arrays[slot], arrays[source] if isinstance(source, int) else source)

    def _keep_on_devices(self) -> None:
        """Offer each tensor to its readers on the same device. It is downloaded only if something else needs it."""
        sources = {
            slot: (call.backend, call.workload.output_buffers[position])
            for call in self.calls
            if isinstance(call.workload, DeviceWorkload) and len(self.calls) > 1
            for position, slot in enumerate(call.outputs)
        }
        on_host = {*self.results, *self.printed}
        shared: set[int] = set()
        for backend, *_, inputs, _, workload in self.calls if sources else ():
            for position, slot in enumerate(inputs):
                is_near = slot in sources and sources[slot][0] == backend
                if (
                    is_near
                    and isinstance(workload, DeviceWorkload)
                    and workload.share_input(position, sources[slot][1])
                ):
                    workload.resident_inputs |= {position}
                    shared.add(slot)
                else:
                    on_host.add(slot)
        resident = shared - on_host
        for *_, outputs, workload in self.calls if resident else ():
            if isinstance(workload, DeviceWorkload):
                workload.resident_outputs = frozenset(i for i, slot in enumerate(outputs) if slot in resident)

    def _allocate_between(self) -> list[Array]:
        """Arrays, in one arena, for the slots that pass from one call to another."""
        last_use = {slot: index for index, call in enumerate(self.calls) for slot in call.inputs}
        plan = plan_memory(
            {
                slot: Lifetime(self.slots[slot].nbytes, index, last_use.get(slot, index))
                for index, call in enumerate(self.calls)
                for slot in call.outputs
                if slot not in self.results
            }
        )
        arena = aligned_bytes(plan.nbytes)
        return [self.slots[slot].array_in(arena, offset) for slot, offset in sorted(plan.offsets.items())]
