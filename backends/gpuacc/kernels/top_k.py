"""The kernels for TopK."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from delegate.lowering import Load, Primitive, TopK, View

from ..codegen.expressions import define_store, define_value
from ..codegen.functions import type_name
from ..codegen.source import Launch, Source
from ..target import Target, ceil_power_of_two, powers_of_two
from .kernel import Kernel

_FEW = 32  # up to this k, passing over the row k times is cheaper than sorting it


@dataclass(frozen=True)
class Schedule:
    """The work-group size."""

    group_size: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Merge(TopK):
    """One pass of a merge sort: it joins pairs of the sorted runs in `order`, each `run` indices long."""

    order: View
    run: int


def rewrite(top: TopK, target: Target) -> Iterator[Primitive]:
    """Keep a small k for repeated selection, and turn a large one into the passes of a merge sort."""
    places = top.output.shape[-1]
    if places <= _FEW and places * top.input.shape[-1] <= target.step_limit * _sharers(top, target):
        yield top
        return
    runs = powers_of_two(top.input.shape[-1] - 1)
    order = View.constant(0, np.int32).broadcast_to(top.input.shape)  # a placeholder: the first pass does not read it
    for run in runs:
        output = top.output if run == runs[-1] else View.empty(top.input.shape, np.int32)
        yield Merge(output=output, value=top.value, nodes=top.nodes, input=top.input, order=order, run=run)
        order = output


def _sharers(top: TopK, target: Target) -> int:
    """The number of work-items that scan one row together."""
    return 1 if target.is_cpu else min(ceil_power_of_two(top.input.shape[-1] // 4), target.group_limit)


def _define_rows(source: Source, top: TopK) -> None:
    indices = {"row": top.input.rank - 1, "column": 1}
    define_value(source, "INPUT", Load(top.input), indices)
    define_store(source, top.output, top.value, indices)
    length, places = source.argument(top.input.shape[-1]), source.argument(top.output.shape[-1])
    source.define(KEY=type_name(top.input.dtype), LENGTH=length, PLACES=places)


class SelectionKernel(Kernel[TopK, Schedule]):
    """Runs a TopK with a small k, with top_k_select.cl."""

    name = "top-k"

    def default(self) -> Schedule:
        return Schedule(_sharers(self.primitive, self.target))

    def write(self, source: Source, schedule: Schedule) -> Launch:
        _define_rows(source, self.primitive)
        rows = self.primitive.input.size // self.primitive.input.shape[-1]
        return source.launch("top_k_select", rows * schedule.group_size, schedule.group_size)


class MergeKernel(Kernel[Merge, Schedule]):
    """Runs one pass of the merge sort, with top_k_merge.cl."""

    name = "sort"

    def default(self) -> Schedule:
        return Schedule(min(64, self.target.group_limit))

    def write(self, source: Source, schedule: Schedule) -> Launch:
        merge = self.primitive
        _define_rows(source, merge)
        define_value(source, "ORDER", Load(merge.order), {"row": merge.input.rank - 1, "column": 1})
        source.define(RUN=source.argument(merge.run), ITEMS=source.argument(merge.input.size))
        return source.launch("top_k_merge", merge.input.size, schedule.group_size)
