"""Loops and branches: optional primitives that hold other primitives.

A loop overwrites its carried values, which breaks the single-assignment rule that passes rely on. So most passes never
see a region: `map_blocks` hands them each straight-line block as a separate program.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..fields import dataclass
from .primitives import Primitive, Program
from .view import Storage, View

Part = tuple[Primitive, ...]


class Carried(NamedTuple):
    """Two dense views of separate storages. After each iteration, `present` gets the elements of `following`."""

    present: View
    following: View


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Region(Primitive):
    """A loop or a branch. It stores nothing itself: `output` is its bool condition, and `value` a load of that."""

    parts: tuple[Part, Part]
    carried: tuple[Carried, ...] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Loop(Region):
    """Runs its first part, which sets the condition. While that is true, it runs the second part and repeats."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Branch(Region):
    """Runs its first part if the condition is true, and otherwise its second."""


def leaves(primitives: Iterable[Primitive]) -> Iterator[Primitive]:
    """The primitives, with each region replaced by the primitives inside it."""
    for primitive in primitives:
        if isinstance(primitive, Region):
            yield from leaves(itertools.chain(*primitive.parts))
        else:
            yield primitive


def has_regions(program: Program) -> bool:
    """Whether the program has a loop or a branch."""
    return any(isinstance(primitive, Region) for primitive in program.primitives)


def map_blocks(program: Program, change: Callable[[Program], Program]) -> Program:
    """Apply `change` to each straight-line block. Storage shared with the rest forms its inputs and outputs."""
    if not has_regions(program):
        return change(program)
    users = Counter([*program.inputs, *program.outputs, *_uses(program.primitives)])

    def changed(primitives: Part) -> Iterator[Primitive]:
        for run in _runs(primitives):
            if isinstance(run, Region):
                yield run.replace(parts=tuple(tuple(changed(part)) for part in run.parts))
                continue
            shared, written = [x for x in _storages(run) if users[x] > 1], {each.output.storage for each in run}
            inputs, outputs = (tuple(x for x in shared if (x in written) == side) for side in (False, True))
            yield from change(Program(inputs, outputs, run)).primitives

    return dataclasses.replace(program, primitives=tuple(changed(program.primitives)))


def _runs(primitives: Part) -> Iterator[Region | Part]:
    for is_region, group in itertools.groupby(primitives, lambda primitive: isinstance(primitive, Region)):
        run = tuple(group)
        yield from (each for each in run if isinstance(each, Region)) if is_region else [run]


def _uses(primitives: Part) -> Iterator[Storage]:
    """Each storage, once for each straight-line block and each region that touches it."""
    for run in _runs(primitives):
        if isinstance(run, Region):
            yield from (view.storage for view in (run.output, *itertools.chain(*run.carried)))
            yield from itertools.chain(*map(_uses, run.parts))
        else:
            yield from _storages(run)


def _storages(run: Part) -> list[Storage]:
    views = (view for primitive in run for view in (primitive.output, *primitive.reads))
    return list(dict.fromkeys(view.storage for view in views if not view.is_constant))
