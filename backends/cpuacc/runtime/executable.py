"""A compiled graph as plain data. `native/executable.c` loads it. Cached networks store these fields."""

from __future__ import annotations

import ctypes
import enum
import json
import weakref
from typing import NamedTuple

from delegate.backend import Blob
from delegate.backend.machine_code import Image
from delegate.records import fields_of, integers, integers_of, record, texts_of

KernelFunction = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 4)
"""Makes a function of the code callable from Python."""

PACKED_WEIGHTS: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()
"""The packed weights in use, by a hash of their source and layout, so that a new shape can reuse them."""


class Region(enum.IntEnum):
    """What a word of the data may point into."""

    THREAD_BLOCKS = -1
    """One for each thread: its queues, and then its scratch memory."""
    DATA = 0
    CODE = 1
    MEMORY = 2
    """The arena."""
    FIRST_BLOB = 3


ARENA_HOLE, THREAD_HOLE = -1, -2
"""Used in place of a word's index in `holes`, for the open size of the arena or of a thread's block."""


class Sizes(NamedTuple):
    arena_bytes: int
    thread_bytes: int
    least_threads: int
    """The fewest threads that are faster than one. 0 if one thread is always fastest."""


class Functions(NamedTuple):
    """Offsets in the code; `link/driver.py` says what each does."""

    run: int
    run_steps: int


class Executable(NamedTuple):
    target: str
    """The target's name, for messages."""
    architecture: str
    required_cpu_bits: list[int]
    image: Image
    functions: Functions
    sizes: Sizes
    data: bytes
    """The driver's tables, the kernels' arguments and the small constants. Each loaded copy has its own."""
    relocations: bytes
    """Pairs of a word of the data and a Region, whose address the loader adds to that word."""
    messages: tuple[str, ...]
    """The error message for each status from 1 on."""
    steps: bytes
    """JSON, for profiles: each step's label, nodes and multiply-accumulates, and the word that counts its runs."""
    packings: dict[str, int]
    """The keys of PACKED_WEIGHTS, with the positions of their blobs."""
    in_place: dict[int, int]
    """As in `Workload`."""
    holes: bytes
    """Pairs of a word of the data and an open size, which the loader adds to it."""

    def to_bytes(self) -> bytes:
        return record(
            self.target,
            self.architecture,
            integers(self.required_cpu_bits),
            self.image.code,
            record(*self.image.imports),
            integers(self.functions),
            integers(self.sizes),
            self.data,
            self.relocations,
            record(*self.messages),
            self.steps,
            json.dumps(self.packings),
            json.dumps(list(self.in_place.items())),
            self.holes,
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> Executable:
        target, architecture, bits, code, imports, functions, sizes, data, relocations, *rest = fields_of(content)
        messages, steps, packings, in_place, holes = rest
        return cls(
            target.decode(),
            architecture.decode(),
            list(integers_of(bits)),
            Image(code, texts_of(imports)),
            Functions(*integers_of(functions)),
            Sizes(*integers_of(sizes)),
            data,
            relocations,
            texts_of(messages),
            steps,
            json.loads(packings),
            dict(json.loads(in_place)),
            holes,
        )
