"""Lets a value share a buffer with its next version: an input and an output, such as a KV cache, or loop state."""

from __future__ import annotations

import dataclasses

from delegate.lowering import Load, Map, Primitive, Program, Scatter, View
from delegate.lowering.passes import Accesses, program_pass
from delegate.lowering.regions import Carried, Part, Region, leaves

from ..kernels.elementwise import CarryOver


@program_pass
def mark_carry_overs(program: Program) -> Program:
    """Mark whole copies from an input to an output as CarryOvers, which are free if the two share a buffer."""
    readers = Accesses(leaves(program.primitives)).readers

    def marked(primitive: Primitive) -> Primitive:
        if (source := _copied_whole(primitive)) is None:
            return primitive
        is_external = source.storage in program.inputs and primitive.output.storage in program.outputs
        if is_external and len(readers[source.storage]) == 1:
            return CarryOver(output=primitive.output, value=primitive.value, source=source, nodes=primitive.nodes)
        return primitive

    return dataclasses.replace(program, primitives=tuple(map(marked, program.primitives)))


def in_place_pairs(program: Program) -> dict[int, int]:
    """The output that each input may share a buffer with, by position. This becomes `Workload.in_place`."""
    copies = (primitive for primitive in program.primitives if isinstance(primitive, CarryOver))
    return {program.inputs.index(x.source.storage): program.outputs.index(x.output.storage) for x in copies}


@program_pass
def carry_in_place(program: Program) -> Program:
    """Have the body of each loop leave its results where the next iteration reads them."""

    def settled(region: Primitive) -> Primitive:
        if not isinstance(region, Region):
            return region
        first, second = (tuple(map(settled, part)) for part in region.parts)
        # Only the primitives after the last nested region store results.
        start = max((index + 1 for index, each in enumerate(second) if isinstance(each, Region)), default=0)
        tail = second[start:]
        for pair in region.carried:
            tail = _carry(tail, pair) if pair.present.size else tail
        return region.replace(parts=(first, second[:start] + tail), carried=())

    return dataclasses.replace(program, primitives=tuple(map(settled, program.primitives)))


def _carry(body: Part, pair: Carried) -> Part:
    """Make the body update a carried value in place if nothing reads the old value later, or else end with a copy."""
    present, following = (view.storage for view in pair)

    def is_first_copy(primitive: Primitive) -> bool:
        source = _copied_whole(primitive)
        return source is not None and source.storage is present and primitive.output.storage is following

    def reads_present(primitive: Primitive) -> bool:
        return any(view.storage is present for view in primitive.reads)

    kept = [primitive for primitive in body if not is_first_copy(primitive)]
    first = next((index for index, each in enumerate(kept) if each.output.storage is following), len(kept))
    if first < len(kept) and isinstance(update := kept[first], Scatter) and reads_present(update):
        rows = View.empty(update.output.shape, update.output.dtype)  # as in x[i] += 1: read the old part beforehand
        kept[first : first + 1] = (
            Map(output=rows, value=update.value, nodes=update.nodes),
            update.replace(value=Load(rows)),
        )
        first += 1
    if first < len(kept) and isinstance(kept[first], Map) and pair.following.size == 1:
        first += 1  # a single element, such as a counter, is read before it is written
    if any(map(reads_present, kept[first:])):
        return (*body, Map(output=pair.present, value=Load(pair.following)))
    return tuple(x.map_views(lambda v: v._replace(storage=present) if v.storage is following else v) for x in kept)


def _copied_whole(primitive: Primitive) -> View | None:
    """The source, if the primitive copies one whole storage to another."""
    value = primitive.value
    if not isinstance(primitive, Map) or not isinstance(value, Load) or value.args:
        return None
    views = value.view, primitive.output
    return value.view if all(x.is_dense and x.size * x.dtype.itemsize == x.storage.nbytes for x in views) else None
