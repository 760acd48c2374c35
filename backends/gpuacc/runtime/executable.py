"""A compiled graph as plain data, and the buffers that are made from it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

import pyopencl as cl

from delegate.backend import Blob

from ..device.device import Device

ALIGNMENT = 128  # of each tensor in a block, for the widest vector
Role = Literal["constants", "temporaries", "inputs", "outputs"]


class Block(NamedTuple):
    """One OpenCL buffer."""

    role: Role
    nbytes: int


class Location(NamedTuple):
    """Where a tensor lies in a block."""

    block: int
    offset: int
    nbytes: int


class BoundLaunch(NamedTuple):
    """A kernel's name, its arguments and its size."""

    kernel: str
    arguments: Sequence[int | Sequence[int]]
    """Each is a number, or for a buffer, a list that holds the index of its block."""
    items: int
    group_size: int
    work: int


class Executable(NamedTuple):
    """Everything that is needed to rebuild a workload, except its constants."""

    source: str
    launches: Sequence[BoundLaunch]
    blocks: Sequence[Block]
    inputs: Sequence[Location]
    outputs: Sequence[Location]
    status: Location
    messages: Sequence[str]
    """The error message of each status, from 1 on."""
    steps: Sequence[tuple[str, Sequence[str], int]]
    """For profiles: the label, the nodes and the multiply-accumulates of each launch."""

    def to_blob(self) -> Blob:
        """Serialise as JSON."""
        return Blob.of(json.dumps(self).encode())

    @classmethod
    def from_blob(cls, blob: Blob) -> Executable:
        """The inverse of `to_blob`."""
        source, launches, blocks, inputs, outputs, status, messages, steps = json.loads(blob.data.tobytes())
        return cls(
            source,
            [BoundLaunch(*fields) for fields in launches],
            [Block(*fields) for fields in blocks],
            [Location(*fields) for fields in inputs],
            [Location(*fields) for fields in outputs],
            Location(*status),
            messages,
            steps,
        )


def allocate(blocks: Sequence[Block], constants: Sequence[Blob], device: Device) -> list[cl.Buffer]:
    """A buffer for each block. The first blocks are filled from `constants`, and shared with other workloads."""
    flags, queue = cl.mem_flags, device.new_queue(profiling=False)
    by_role = {
        "constants": flags.READ_ONLY,
        "temporaries": flags.READ_WRITE,
        "inputs": flags.READ_ONLY,
        "outputs": flags.READ_WRITE,
    }

    def create(block: Block) -> cl.Buffer:
        return cl.Buffer(device.context, by_role[block.role], block.nbytes)

    for block, blob in zip(blocks, constants, strict=False):
        if blob not in device.constants:
            buffer = create(block)
            cl.enqueue_copy(queue, buffer, blob.data)
            queue.finish()  # finish the upload before another thread can find the buffer
            device.constants.setdefault(blob, buffer)
    return [*(device.constants[blob] for blob in constants), *map(create, blocks[len(constants) :])]
