"""Joins successive kernels into one launch, if each reads from the others only the pixel that it is computing.

In a MobileNet that is a depthwise convolution, its projection and the next block's expansion.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from delegate.caching import cached_property
from delegate.lowering import Primitive, View, loads

from ..codegen.source import Launch, Source
from ..target import PARAMETER_LIMIT, ceil_divide
from .kernel import ChainableKernel, Kernel, StripPlan

_MOST_MEMBERS = 4  # each member is compiled anew, while equal layers outside chains share a kernel
_MOST_VIEWS = PARAMETER_LIMIT // 20  # each takes 16 bytes, and the rest is for numbers
_CACHED_PIXELS = 128  # about as many as stay in a CPU's cache from one member to the next


@dataclass(frozen=True, eq=False, kw_only=True)
class Chain(Primitive):
    """Several primitives as one. Work-groups are not synchronised, so all their tensors stay live throughout."""

    members: tuple[Primitive, ...]

    @cached_property
    def reads(self) -> list[View]:
        return [view for member in self.members for view in (*member.reads, member.output)]

    @property
    def macs(self) -> int:
        return sum(member.macs for member in self.members)


@dataclass(frozen=True)
class Schedule:
    """How a chain's pixels are divided among work-groups."""

    strip: int
    """The number of pixels that each group takes."""
    group_size: int


class ChainKernel(Kernel[Chain, Schedule]):
    """Runs its members in one launch; see chain.cl."""

    name = "chain"

    def __init__(self, members: Sequence[ChainableKernel[Any, Any]]) -> None:
        self.members, last = members, members[-1].primitive
        nodes = tuple(dict.fromkeys(node for member in members for node in member.primitive.nodes))
        chain = Chain(output=last.output, value=last.value, nodes=nodes, members=tuple(x.primitive for x in members))
        super().__init__(chain, members[0].target, members[0].halves)
        self._pixels = _pixels(last.output)

    def work(self) -> int:
        return sum(member.work() for member in self.members)

    @property
    def problem(self) -> str:
        return " then ".join(member.problem for member in self.members)

    def default(self) -> Schedule:
        size = 1 if self.target.is_cpu else self.target.group_limit
        return min((Schedule(strip, size) for strip in self._strips()), key=self.cycles)

    def alternatives(self) -> Iterator[Schedule]:
        sizes = {1} if self.target.is_cpu else {min(size, self.target.group_limit) for size in (64, 128, 256)}
        schedules = (Schedule(strip, size) for strip in self._strips() for size in sorted(sizes))
        return (schedule for schedule in schedules if self.cycles(schedule) < math.inf)

    def rank(self, schedule: Schedule, default: Schedule) -> float:
        return self.cycles(schedule)

    def cycles(self, schedule: Schedule) -> float:
        """Estimated cycles; infinite if a member cannot use the schedule, or a work-item would take too many steps."""
        plans = self._plans(schedule)
        if len(plans) < len(self.members) or sum(plan.steps for plan in plans) > self.target.step_limit:
            return math.inf
        rounds = ceil_divide(ceil_divide(self._pixels, schedule.strip), self.target.compute_units)
        return rounds * sum(plan.cycles for plan in plans)

    def saving(self) -> float:
        """The cycles saved by chaining. A margin covers the estimate's error, which grows with the kernels."""
        apart = sum(member.cycles() for member in self.members) + (len(self.members) - 1) * self.target.launch_cycles
        return apart - self.cycles(self.default()) * (1.02 if self.target.is_cpu else 1.2)

    def write(self, source: Source, schedule: Schedule) -> Launch:
        for member, plan in zip(self.members, self._plans(schedule), strict=True):
            member.define(source, plan.schedule)
            source.end_member(member.template)
        each = " ".join(f"what({index})" for index in range(len(self.members)))
        source.define(**{"EACH_MEMBER(what)": each}, STRIP=schedule.strip)
        items = ceil_divide(self._pixels, schedule.strip) * schedule.group_size
        return source.launch("chain", items, schedule.group_size)

    def _plans(self, schedule: Schedule) -> list[StripPlan]:
        return [plan for member in self.members if (plan := member.plan(schedule.strip, schedule.group_size))]

    def _strips(self) -> list[int]:
        """Candidate strip lengths: an equal number of groups per compute unit, rounded up to suit the tiles."""
        share = ceil_divide(self._pixels, self.target.compute_units)
        groups = ceil_divide(share, _CACHED_PIXELS) if self.target.is_cpu else 1
        strips = (ceil_divide(share, groups * more * unit) * unit for more in (1, 2) for unit in (1, 4, 7, 24))
        return sorted({min(strip, self._pixels) for strip in strips})


def chained(kernels: Sequence[Kernel[Any, Any]]) -> Iterator[Kernel[Any, Any]]:
    """The kernels, with a chain replacing each sequence that the cost model finds faster as one launch."""
    start = 0
    while start < len(kernels):
        members = _longest_chain(kernels[start : start + _MOST_MEMBERS])
        chains = (ChainKernel(members[:count]) for count in range(2, len(members) + 1))
        best = max(chains, key=ChainKernel.saving, default=None)
        if best and best.saving() > 0:
            yield best
            start += len(best.members)
        else:
            yield kernels[start]
            start += 1


def _longest_chain(kernels: Sequence[Kernel[Any, Any]]) -> list[ChainableKernel[Any, Any]]:
    members: list[ChainableKernel[Any, Any]] = []
    views: set[View] = set()
    for kernel in kernels:
        views.update(kernel.primitive.reads, [kernel.primitive.output])
        if not (isinstance(kernel, ChainableKernel) and kernel.can_be_chained and kernel.target.runs_chains):
            break
        if len(views) > _MOST_VIEWS or not all(_may_follow(kernel, earlier.primitive.output) for earlier in members):
            break
        members.append(kernel)
    return members


def _may_follow(member: ChainableKernel[Any, Any], written: View) -> bool:
    if _pixels(member.primitive.output) != _pixels(written):
        return False
    gathered = [load.view for load in loads(member.primitive.value) if load.args]
    if any(view.storage is written.storage for view in (*member.shared_views, *gathered)):
        return False
    own = (view for view in member.primitive.reads if view.storage is written.storage)
    return all(_rows(view) == _rows(written) is not None for view in own)


def _pixels(view: View) -> int:
    return math.prod(view.shape[:-1])


def _rows(view: View) -> tuple[int, int, int] | None:
    """(bytes per row, first row, row count), if each pixel lies within its own row of a matrix over the storage."""
    pixels, channels = _pixels(view), view.shape[-1]
    if pixels == 1:
        return 0, 0, 1
    matrix = view.reshape((pixels, channels))
    if not matrix or matrix.strides[0] <= 0 or matrix.strides[1] < 0:
        return None
    first, start = divmod(matrix.offset, matrix.strides[0])
    is_within = start + (channels - 1) * matrix.strides[1] < matrix.strides[0]
    return (matrix.strides[0] * view.dtype.itemsize, first, pixels) if is_within else None
