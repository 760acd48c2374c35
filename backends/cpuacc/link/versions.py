"""A step with open sizes has a few versions of its kernel. The sizes of each run select at most one of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from delegate.sizes import example, greatest, is_open

from ..codegen.vector import Argument, Code, Kernel
from ..target import Target
from .atomics import call, first_argument
from .blocks import Step


class Version(NamedTuple):
    """One version of a step, and the condition under which it runs."""

    step: Step
    is_chosen: int
    """A size that is 1 or 0. No two versions are chosen at once."""


def one_of(versions: Sequence[Version], target: Target) -> Step:
    """A step that dispatches to the chosen version.

    Its first argument is the position of the chosen kernel among its arguments. That kernel's own arguments follow it.
    """
    first = versions[0]
    if not any(is_open(version.is_chosen) for version in versions):
        return first.step
    table: list[Argument] = []
    start = 0
    for step, is_chosen in versions:
        start += is_chosen * (len(table) + 1)
        table += Kernel(step.kernel), *step.arguments
    steps = [version.step for version in versions]
    return replace(
        first.step,
        kernel=_write_choice(target.architecture),
        arguments=[start, *table],
        tasks=sum(is_chosen * step.tasks for step, is_chosen in versions),
        cycles=first.step.cycles if example(first.is_chosen) else min(step.cycles for step in steps),
        scratch_bytes=functools.reduce(greatest, (step.scratch_bytes for step in steps)),
        needs=frozenset().union(*(step.needs for step in steps)),
    )


@functools.cache
def _write_choice(architecture: str) -> str:
    code = Code(Target(architecture, frozenset()))
    with code.when(code.begin < code.end):
        row = first_argument(code).moved(first_argument(code).load())
        call(row.load(), row.moved(1), code.begin, code.end, code.scratch("u1", 0))
    return code.source()
