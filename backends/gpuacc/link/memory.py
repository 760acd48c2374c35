"""Where each storage of a program lies on the device, and which ones `reduce-fp32-to-fp16` stores as half."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from delegate.backend import Blob, Lifetime, MemoryPlan, plan_memory
from delegate.errors import BackendUnavailableError
from delegate.graph import Array
from delegate.lowering import Attention, DepthwiseConv, Map, Pool, Primitive, Program, Storage

from ..codegen.source import STATUS
from ..device.device import MEMORY_CURE, Device
from ..kernels.blockwise import BlockwiseProduct
from ..kernels.contraction import Product
from ..runtime.executable import ALIGNMENT, Block, Location, Role, allocate

_WORTH_SHARING = 1 << 15  # bytes
_INDEX_LIMIT = 2**31 - 1  # kernels index a buffer's elements with an int
_LARGEST_HALF = float(np.finfo(np.float16).max)


def _worth_sharing(program: Program) -> list[Storage]:
    products = (primitive for primitive in program.primitives if isinstance(primitive, BlockwiseProduct))
    storages = (view.storage for product in products for view in (product.weights, product.scales))
    return [storage for storage in storages if storage.nbytes >= _WORTH_SHARING]


class Memory:
    """Allocates a program's device memory, normally as four buffers: constants, temporaries, inputs and outputs.

    If one of them would exceed the device's limit, each of its tensors gets a buffer. So do large blockwise weights: a
    prefill and a decode can share only whole buffers, and their other constants differ.
    """

    def __init__(self, program: Program, halves: frozenset[Storage], device: Device) -> None:
        self._device, self._halves = device, halves
        reads = (view for primitive in program.primitives for view in primitive.reads)
        constants = dict.fromkeys(view.storage for view in reads if view.is_constant)
        lifetimes = {
            storage: Lifetime(self._size(storage), life.first, life.last)
            for storage, life in program.temporaries().items()
        }
        shared = dict.fromkeys(_worth_sharing(program))
        groups: list[tuple[Role, Mapping[Storage, Lifetime]]] = [
            *(("constants", self._always_live([storage])) for storage in shared),
            ("constants", self._always_live(storage for storage in constants if storage not in shared)),
            ("temporaries", lifetimes),
            ("inputs", self._always_live(program.inputs)),
            ("outputs", self._always_live((*program.outputs, STATUS))),
        ]
        plans = [(role, plan) for role, contents in groups for plan in self._plan(contents)]
        self._check_room([plan for _, plan in plans])
        self.blocks = [Block(role, plan.nbytes) for role, plan in plans]
        self.locations = {
            storage: Location(block, offset, self._size(storage))
            for block, (_, plan) in enumerate(plans)
            for storage, offset in plan.offsets.items()
        }
        self.constants = [Blob.of(self._contents(plan)) for role, plan in plans if role == "constants"]
        self.buffers = allocate(self.blocks, self.constants, device)

    def _size(self, storage: Storage) -> int:
        return storage.nbytes // 2 if storage in self._halves else storage.nbytes

    def _always_live(self, storages: Iterable[Storage]) -> dict[Storage, Lifetime]:
        return {storage: Lifetime(self._size(storage), 0, 0) for storage in storages}

    def _plan(self, lifetimes: Mapping[Storage, Lifetime]) -> list[MemoryPlan[Storage]]:
        plan = plan_memory(lifetimes, ALIGNMENT)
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

    def _contents(self, plan: MemoryPlan[Storage]) -> Array:
        contents = np.zeros(plan.nbytes, np.uint8)
        for storage, offset in plan.offsets.items():
            assert storage.data is not None
            data = storage.data.view(np.float32).astype(np.float16) if storage in self._halves else storage.data
            contents[offset : offset + data.nbytes] = data.view(np.uint8)
        return contents


def half_storages(program: Program) -> frozenset[Storage]:
    """The storages to keep as float16: the operands of convolutions, matrix products and attention.

    These are nearly all of a network's memory traffic. Other values, such as sums, squares, exponentials and masks, can
    be far outside the range of a half. They stay float32, as do inputs, outputs, and constants that would overflow.
    """
    chosen: set[Storage] = set()
    barred = {*program.inputs, *program.outputs}
    for primitive in program.primitives:
        if isinstance(primitive, Product | DepthwiseConv):
            chosen.update((primitive.input.storage, primitive.weights.storage))
        if isinstance(primitive, Attention):
            chosen.update(view.storage for view in (primitive.queries, primitive.keys, primitive.values))
        if _may_be_a_long_sum(primitive):
            barred.add(primitive.output.storage)
        barred.update(view.storage for view in (primitive.output, *primitive.reads) if view.dtype != np.float32)
    return frozenset(filter(_fits_in_half, chosen - barred))


def _may_be_a_long_sum(primitive: Primitive) -> bool:
    return not isinstance(primitive, Map | Product | DepthwiseConv | Pool | Attention)


def _fits_in_half(storage: Storage) -> bool:
    return storage.data is None or bool(np.abs(storage.data.view(np.float32)).max() <= _LARGEST_HALF)
