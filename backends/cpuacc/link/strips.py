"""Steps that run other steps strip by strip, with their temporaries in the thread's own memory.

The temporaries then stay in the cache. Each thread takes whole strips, so the inner steps need no barriers.

The outer step's arguments are a table of the inner steps. Each inner argument is the sum of a value, a base address (an
"origin", stored in the scratch memory), and multiples of the strip's position. Origin 0 is zero, and origin 1 is the
start of the temporaries.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from delegate.backend import ALIGNMENT
from delegate.lowering import Storage
from delegate.sizes import example, greatest

from ..codegen.vector import (
    INT32,
    INT64,
    Address,
    Argument,
    Code,
    Kernel,
    Value,
    minimum,
)
from ..kernels.depthwise import FIRST_ROW
from ..passes.rows import MovingStorage
from ..target import Target
from .atomics import call, first_argument
from .blocks import Step
from .schedule import plan_open_memory

_LOOPS = 3
FIRST_IMAGE = 2  # the origin of a chain's first intermediate image


@dataclass(frozen=True)
class Walk:
    """One loop over strips: `extent` positions, `size` at a time. The last strip is shifted back, as in `Tiling`."""

    extent: int
    size: int = 1

    @property
    def count(self) -> int:
        """The number of strips."""
        return -(-self.extent // self.size)


def by_walks(steps: Sequence[Step], walks: Sequence[Walk], target: Target, length: Storage | None = None) -> Step:
    """The step for independent strips. `steps` compute the first strip, and the last of them writes the result.

    If there is only one walk, the int32 `length` may say at run time how far it goes.
    """
    calls, strips = Calls([steps], len(walks)), math.prod(walk.count for walk in walks)
    table: list[Argument] = [x for walk in walks for x in (walk.count, walk.size, walk.extent)]
    table += [Address(length, 0)] if length else []
    step = calls.step(_write_walks(target.architecture, len(walks), bool(length)), table, strips, [example(strips)])
    return replace(step, needs=step.needs | {length}) if length else step


class Calls:
    """The call table for groups of steps, and the scratch layout: origins, arguments, images, temporaries, the rest."""

    def __init__(
        self,
        groups: Sequence[Sequence[Step]],
        loops: int,
        images: Sequence[Storage] = (),
        sizes: Sequence[int] = (),
        state_words: int = 0,
    ) -> None:
        """The `state_words` follow the origins, and are reserved for the calling kernel."""
        self._groups, self._origins = groups, {image: slot for slot, image in enumerate(images, FIRST_IMAGE)}
        self._steps = [step for group in groups for step in group]
        self._loops = loops
        """How many axes these strips move along. A MovingStorage with another number belongs to an enclosing chain."""
        self._temporaries: set[Storage] = set()
        self._first_argument = FIRST_IMAGE + len(images) + state_words
        words = self._first_argument + max(len(step.arguments) for step in self._steps)
        self.buffers = [_aligned(words * INT64.itemsize)]
        """The offset of each image's buffer, and then that of the temporaries."""
        for size in sizes:
            self.buffers.append(self.buffers[-1] + _aligned(size) + ALIGNMENT)
        self.table: list[Argument] = []
        self.starts: list[int] = []
        self._inner_scratch = self.buffers[-1] + functools.reduce(greatest, map(self._add, groups))

    def _add(self, steps: Sequence[Step]) -> int:
        """Add a group of steps to the table, and return the size of its temporaries."""
        own = dict.fromkeys(
            step.output for step in steps if self._whole(step.output) is not self._whole(steps[-1].output)
        )
        uses = {x: [index for index, step in enumerate(steps) if x is step.output or x in step.needs] for x in own}
        plan = plan_open_memory(uses)
        self._temporaries.update(own)
        self.starts.append(len(self.table))
        self.table.append(len(steps))
        for step in steps:
            self.table += Kernel(step.kernel), step.tasks, len(step.arguments)
            for argument in step.arguments:
                self.table += self._terms(argument, plan.offsets)
        return _aligned(plan.nbytes)

    def _terms(self, argument: Argument, temporaries: Mapping[Storage, int]) -> list[Argument]:
        strides: Sequence[int] = ()
        origin = 0
        if isinstance(argument, Address):
            storage, nbytes = argument
            if storage is FIRST_ROW:
                return [0, 0, 1, *[0] * (_LOOPS - 1)]
            if isinstance(storage, MovingStorage) and len(storage.strides) == self._loops:
                strides, storage = storage.strides, storage.whole
            origin = 1 if storage in temporaries else self._origins.get(storage, 0)
            argument = temporaries.get(storage, 0) + nbytes if origin else Address(storage, nbytes)
        return [argument, origin, *strides, *[0] * (_LOOPS - len(strides))]

    def _whole(self, storage: Storage) -> Storage:
        return storage.whole if isinstance(storage, MovingStorage) and len(storage.strides) == self._loops else storage

    def step(self, kernel: str, own_table: Sequence[Argument], tasks: int, uses: Sequence[int]) -> Step:
        """The outer step, whose `kernel` reads this table. `uses` says how often each group is called."""
        counted = [(step, count) for group, count in zip(self._groups, uses, strict=True) for step in group]
        needs = {self._whole(storage) for step in self._steps for storage in step.needs}
        output = self._whole(self._steps[-1].output)
        header = self._first_argument, self.buffers[-1], self._inner_scratch
        return Step(
            kernel,
            [*header, *own_table, *self.table],
            tasks,
            sum(step.cycles * count for step, count in counted),
            self._inner_scratch + functools.reduce(greatest, (step.scratch_bytes for step in self._steps)),
            frozenset(needs - self._temporaries - self._origins.keys() - {output}),
            output,
            "",
            (),
            sum(step.macs * count for step, count in counted),
        )


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


class Caller:
    """Generates the code that reads a table of `Calls`."""

    def __init__(self, architecture: str, own_words: int) -> None:
        self.code = code = Code(Target(architecture, frozenset()))
        table, self.origins = first_argument(code), code.scratch(INT64, 0)
        origins, temporaries, inner_scratch, *self.own = (table.moved(word).load() for word in range(3 + own_words))
        self.tables, self._arguments = table.moved(3 + own_words), self.origins.moved(origins)
        self._inner_scratch = self.origins.address() + inner_scratch
        self.origins.store(code.as_index(0))
        self.origins.moved(1).store(self.origins.address() + temporaries)

    def call_group(self, start: Value | int, positions: Sequence[Value]) -> None:
        """Call the group of steps at `start` in the table, for the strip at `positions`."""
        code, group = self.code, self.tables.moved(start)
        with code.loop(0, group.load(), carry=[code.as_index(1)]) as step:
            row = group.moved(step.carried[0])
            kernel, tasks, count = (row.moved(field).load() for field in range(3))
            with code.loop(0, count) as word:
                terms = row.moved(3).moved(word.index * (2 + _LOOPS))
                moves = (terms.moved(field).load() * position for field, position in enumerate(positions, start=2))
                origin = self.origins.moved(terms.moved(1).load()).load()
                self._arguments.moved(word.index).store(sum(moves, terms.load() + origin))
            call(kernel, self._arguments.address(), 0, tasks, self._inner_scratch)
            step.carried = [step.carried[0] + 3 + count * (2 + _LOOPS)]


@functools.cache
def _write_walks(architecture: str, walks: int, has_length: bool) -> str:
    caller = Caller(architecture, 3 * walks + has_length)
    code, end = caller.code, caller.code.end
    if has_length:
        _, size, _, length = caller.own
        end = minimum(end, (length.pointing_to(INT32).load().cast(INT64) + size - 1).apply("divide", size))
    with code.when(code.begin < end), code.loop(code.begin, end) as strip:
        positions, rest = [], code.as_index(strip.index)
        for walk in reversed(range(walks)):
            count, size, extent = caller.own[3 * walk : 3 * walk + 3]
            positions.append(minimum(rest.apply("remainder", count) * size, extent - size))
            rest = rest.apply("divide", count)
        caller.call_group(0, positions[::-1])
    return code.source()
