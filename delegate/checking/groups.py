"""Groups of nodes that are checked together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..backend import Timing
from ..graph import Node, Tensor

Unit = tuple[Node[Any], ...]
"""A single node, or the nodes of a pattern that the backend supports only as a whole."""


class Group(NamedTuple):
    """Units that are compiled and run together, and the tensors that are compared afterwards."""

    units: tuple[Unit, ...]
    outputs: tuple[Tensor, ...]

    @classmethod
    def of(cls, units: Sequence[Unit], everything: Iterable[Node[Any]], results: Collection[Tensor]) -> Group:
        """Make a group whose outputs are its tensors that are in `results` or read by other nodes of `everything`."""
        nodes = dict.fromkeys(node for unit in units for node in unit)
        needed = {*results, *(tensor for node in everything if node not in nodes for tensor in node.inputs)}
        return cls(tuple(units), tuple(tensor for node in nodes for tensor in node.outputs if tensor in needed))

    @property
    def nodes(self) -> list[Node[Any]]:
        """The nodes of all the units."""
        return [node for unit in self.units for node in unit]


def fused_units(units: Sequence[Unit], timings: Iterable[Timing]) -> list[list[Unit]]:
    """The sets of units that share a kernel, according to the backend's profile."""
    leaders = {unit: unit for unit in units}

    def leader(unit: Unit) -> Unit:
        while leaders[unit] is not unit:
            unit = leaders[unit] = leaders[leaders[unit]]
        return unit

    named: dict[str, list[Unit]] = defaultdict(list)
    readers: dict[Tensor, list[Unit]] = defaultdict(list)
    for unit in units:
        for node in unit:
            named[node.name].append(unit)
            for tensor in dict.fromkeys(node.inputs):
                readers[tensor].append(unit)
    kernels = [[unit for name in timing.nodes for unit in named[name]] for timing in timings if timing.nodes]
    listed = {unit for kernel in kernels for unit in kernel}
    # A unit that no kernel lists is a view, or part of an op that a pass has fused, so group it with its reader.
    kernels += [[unit, *readers[unit[-1].output][:1]] for unit in units if listed and unit not in listed]
    for kernel in kernels:
        for unit in kernel:
            leaders[leader(unit)] = leader(kernel[0])
    members: dict[Unit, list[Unit]] = defaultdict(list)
    for unit in units:
        members[leader(unit)].append(unit)
    return [each for each in members.values() if len(each) > 1]


def neighbours(units: Sequence[Unit], fused: Iterable[Group], results: Collection[Tensor]) -> Iterator[Group]:
    """Pair each unit with its first reader, to cover fusions that the backend's profile does not report."""
    seen = {*results, *(x for group in fused for node in group.nodes for x in node.outputs if x not in group.outputs)}
    makers = {tensor: unit for unit in units for tensor in unit[-1].outputs}
    for unit in units:
        for tensor in (tensor for node in unit for tensor in node.inputs):
            if tensor in makers and tensor not in seen:
                seen.add(tensor)
                yield Group((makers[tensor], unit), unit[-1].outputs)
