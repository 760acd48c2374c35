"""A step that runs several others on one strip after another, with their temporaries in the thread's own memory.

What lies between them then stays in the cache, and threads share out whole strips, and so do not meet in between.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from delegate.backend import Lifetime, plan_memory
from delegate.lowering import Storage, View
from delegate.sizes import example, room_for

from ..codegen.vector import INT64, Address, Argument, Code, Kernel, minimum
from ..target import Target
from .atomics import call, first_argument
from .step import Step

LOOPS = 3


@dataclass(frozen=True)
class Walk:
    """One of the loops over strips: `extent` positions, `size` at a time. The last strip moves back, as in `Tiling`."""

    extent: int = 1
    size: int = 1

    @property
    def count(self) -> int:
        return -(-self.extent // self.size)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MovingStorage(Storage):
    """Stands for `whole` in the first strip, and for what lies further on in the others."""

    whole: Storage
    strides: tuple[int, ...]
    """Bytes for each position of each walk."""


def moving(view: View, strides: Sequence[int]) -> View:
    """The view, moved by these elements for each position of the walks."""
    if not any(map(example, strides)):
        return view
    width = view.dtype.itemsize
    span = 1 + sum((extent - 1) * abs(stride) for extent, stride in zip(view.shape, view.strides, strict=True))
    steps = tuple(stride * width for stride in strides)
    return view._replace(storage=MovingStorage(span * width, whole=view.storage, strides=steps))


def by_strips(steps: Sequence[Step], walks: Sequence[Walk], local: Collection[Storage], target: Target) -> Step:
    """The steps are those of the first strip. Of all that is not `local`, only the last one's output is written."""
    uses = {
        storage: [index for index, step in enumerate(steps) if storage is step.output or storage in step.needs]
        for storage in local
    }
    plan = plan_memory({x: Lifetime(room_for(x.nbytes), at[0], at[-1]) for x, at in uses.items() if at})
    spare = LOOPS - len(walks)
    table: list[Argument] = [x for walk in (*walks, *[Walk()] * spare) for x in (walk.count, walk.size, walk.extent)]
    words = -(-max(len(step.arguments) for step in steps) // 8) * 8
    first_local = words * INT64.itemsize
    table += first_local + plan.nbytes, len(steps)
    for step in steps:
        table += Kernel(step.kernel), step.tasks, len(step.arguments)
        for argument in step.arguments:
            storage = argument.storage if isinstance(argument, Address) else None
            if isinstance(argument, Address) and isinstance(storage, MovingStorage):
                table += Address(storage.whole, argument.nbytes), 0, *storage.strides, *[0] * spare
            elif isinstance(argument, Address) and storage in plan.offsets:
                table += first_local + plan.offsets[argument.storage] + argument.nbytes, 1, *[0] * LOOPS
            else:
                table += argument, 0, *[0] * LOOPS
    strips, output = math.prod(walk.count for walk in walks), _whole(steps[-1].output)
    return Step(
        _write_strips(target.architecture),
        table,
        strips,
        example(strips) * sum(step.cycles for step in steps),
        first_local + plan.nbytes + max(room_for(step.scratch_bytes) for step in steps),
        frozenset(_whole(storage) for step in steps for storage in step.needs if storage not in local),
        output,
        " + ".join(dict.fromkeys(step.label.split()[0] for step in steps)) + " in strips",
        tuple(dict.fromkeys(name for step in steps for name in step.nodes)),
        example(strips) * sum(step.macs for step in steps),
    )


def _whole(storage: Storage) -> Storage:
    return storage.whole if isinstance(storage, MovingStorage) else storage


@functools.cache
def _write_strips(architecture: str) -> str:
    """It reads the table of `by_strips`. An argument is a value, plus multiples of the scratch and of the positions."""
    code = Code(Target(architecture, frozenset()))
    table, arguments = first_argument(code), code.scratch(INT64, 0)
    inner_scratch, steps = (table.moved(3 * LOOPS + field).load() for field in range(2))
    with code.loop(code.begin, code.end) as strip:
        factors, rest = [], code.as_index(strip.index)
        for walk in reversed(range(LOOPS)):
            count, size, extent = (table.moved(3 * walk + field).load() for field in range(3))
            factors.append(minimum(rest.apply("remainder", count) * size, extent - size))
            rest = rest.apply("divide", count)
        factors = [arguments.address(), *factors[::-1]]
        with code.loop(0, steps, carry=[code.as_index(3 * LOOPS + 2)]) as step:
            row = table.moved(step.carried[0])
            kernel, tasks, count = (row.moved(field).load() for field in range(3))
            with code.loop(0, count) as word:
                terms = row.moved(3).moved(word.index * (1 + len(factors)))
                moves = (terms.moved(field).load() * factor for field, factor in enumerate(factors, start=1))
                arguments.moved(word.index).store(sum(moves, terms.load()))
            call(kernel, arguments.address(), 0, tasks, factors[0] + inner_scratch)
            step.carried = [step.carried[0] + 3 + count * (1 + len(factors))]
    return code.source()
