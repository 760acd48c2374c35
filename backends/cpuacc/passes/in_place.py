"""Finds the outputs that begin as a copy of an input, such as an updated cache, so that both can be one buffer."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass

from delegate.lowering import Load, Map, Primitive, Program, View


@dataclass(frozen=True, eq=False, kw_only=True)
class CarryOver(Map):
    """Copies a whole input, which nothing else reads, to an output. It is skipped where they are the same memory."""

    source: View


def mark_carry_overs(program: Program) -> Program:
    readers = Counter(view.storage for primitive in program.primitives for view in primitive.reads)

    def marked(primitive: Primitive) -> Primitive:
        output, value = primitive.output, primitive.value
        if not isinstance(primitive, Map) or not isinstance(value, Load) or value.args:
            return primitive
        source = value.view
        is_whole = all(x.is_dense and x.size * x.dtype.itemsize == x.storage.nbytes for x in (source, output))
        is_external = source.storage in program.inputs and output.storage in program.outputs
        if is_whole and is_external and readers[source.storage] == 1:
            return CarryOver(output=output, value=value, source=source, nodes=primitive.nodes)
        return primitive

    return dataclasses.replace(program, primitives=tuple(map(marked, program.primitives)))


def in_place_pairs(program: Program) -> dict[int, int]:
    """For `Workload.in_place`."""
    copies = (primitive for primitive in program.primitives if isinstance(primitive, CarryOver))
    return {program.inputs.index(x.source.storage): program.outputs.index(x.output.storage) for x in copies}
