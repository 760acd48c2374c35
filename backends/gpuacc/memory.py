"""Where each storage of a program lies on the device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from delegate.backend import Lifetime, MemoryPlan, plan_memory
from delegate.errors import BackendUnavailableError
from delegate.graph import Array
from delegate.lowering import Program, Storage

from .device import MEMORY_CURE, Device
from .source import STATUS

_ALIGNMENT = 128  # of the widest vector
_INDEX_LIMIT = 2**31 - 1  # kernels count elements from the start of a buffer in an int


@dataclass(frozen=True)
class Block:
    """One OpenCL buffer, and the byte offsets of what it holds."""

    buffer: cl.Buffer
    offsets: Mapping[Storage, int]


class Memory:
    """Four buffers as a rule: the constants, the temporaries by their memory plan, the inputs and the outputs.

    Where one of them would be larger than the device allows, its contents get a buffer each.
    """

    def __init__(self, program: Program, halves: frozenset[Storage], device: Device, queue: cl.CommandQueue) -> None:
        self._device, self._halves = device, halves
        reads = (view for primitive in program.primitives for view in primitive.reads)
        constants = dict.fromkeys(view.storage for view in reads if view.is_constant)
        lifetimes = {
            storage: Lifetime(self._size(storage), life.first, life.last)
            for storage, life in program.temporaries().items()
        }
        plans = [
            self._plan(self._for_ever(constants)),
            self._plan(lifetimes),
            self._plan(self._for_ever(program.inputs)),
            self._plan(self._for_ever((*program.outputs, STATUS))),
        ]
        self._check_room([plan for group in plans for plan in group])
        flags = cl.mem_flags
        shared = flags.ALLOC_HOST_PTR if device.shares_host_memory else 0
        fixed = self._allocate(plans[0], flags.READ_ONLY)
        temporaries = self._allocate(plans[1], flags.READ_WRITE)
        self.inputs = self._allocate(plans[2], flags.READ_ONLY | shared)
        self.outputs = self._allocate(plans[3], flags.READ_WRITE | shared)
        for block in fixed:
            cl.enqueue_copy(queue, block.buffer, self._contents(block))
        blocks = (*fixed, *temporaries, *self.inputs, *self.outputs)
        self._blocks = {storage: block for block in blocks for storage in block.offsets}

    def locate(self, storage: Storage) -> tuple[cl.Buffer, int]:
        """The buffer, and the offset in bytes."""
        block = self._blocks[storage]
        return block.buffer, block.offsets[storage]

    def _size(self, storage: Storage) -> int:
        return storage.nbytes // 2 if storage in self._halves else storage.nbytes

    def _for_ever(self, storages: Iterable[Storage]) -> dict[Storage, Lifetime]:
        return {storage: Lifetime(self._size(storage), 0, 0) for storage in storages}

    def _plan(self, lifetimes: Mapping[Storage, Lifetime]) -> list[MemoryPlan[Storage]]:
        plan = plan_memory(lifetimes, _ALIGNMENT)
        if 0 < plan.nbytes <= min(self._device.buffer_limit, _INDEX_LIMIT) and not self._device.checks_bounds:
            return [plan]
        return [MemoryPlan({storage: 0}, max(life.nbytes, 1)) for storage, life in lifetimes.items()]

    def _check_room(self, plans: Sequence[MemoryPlan[Storage]]) -> None:
        sizes, device = [plan.nbytes for plan in plans], self._device
        for what, needed, limit in (
            ("in one buffer", max(sizes), device.buffer_limit),
            ("in all", sum(sizes), device.memory_bytes),
        ):
            if needed > limit:
                raise BackendUnavailableError(
                    f"it needs {needed:,} bytes {what}, and {device.name} allows {limit:,}; {MEMORY_CURE}"
                )

    def _allocate(self, plans: Sequence[MemoryPlan[Storage]], flags: int) -> list[Block]:
        return [Block(cl.Buffer(self._device.context, flags, plan.nbytes), plan.offsets) for plan in plans]

    def _contents(self, block: Block) -> Array:
        contents = np.zeros(block.buffer.size, np.uint8)
        for storage, offset in block.offsets.items():
            assert storage.data is not None
            data = storage.data.view(np.float32).astype(np.float16) if storage in self._halves else storage.data
            contents[offset : offset + data.nbytes] = data.view(np.uint8)
        return contents
