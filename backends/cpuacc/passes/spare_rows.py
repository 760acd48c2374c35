"""Skips the work on unused rows, in tensors whose number of rows depends on the data.

A primitive is shortened if it writes such a tensor, or if all readers of its rows are shortened to the same length.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from delegate.caching import cached_property
from delegate.fields import dataclass
from delegate.graph import Graph, Tensor
from delegate.lowering import Accumulator, Map, Primitive, Program, Reduce, Storage, View
from delegate.lowering.passes import block_pass, program_pass
from delegate.sizes import is_open

from ..codegen.vector import INT32
from ..kernels.product import Product
from .rows import Reach, Rows

_STRIP_ROWS, _MOST_STRIPS = 64, 256
_FEWEST_ROWS = 4 * _STRIP_ROWS


class Bound(NamedTuple):
    """The number of rows that a tensor has room for, and where its actual row count is stored."""

    rows: int
    length: Storage
    """An int32 that holds the number of rows in use."""

    @property
    def height(self) -> int:
        """The rows per strip. All primitives use the same height, so that none reads a row that was skipped."""
        return max(_STRIP_ROWS, self.rows // _MOST_STRIPS)

    def is_row_by_row(self, reach: Reach) -> bool:
        """Whether each row of the primitive touches only the matching row of the storage."""
        return reach.stride * self.rows == reach.storage.nbytes and reach.low >= 0 and reach.high <= reach.stride


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shortened(Primitive):
    """Runs `whole` strip by strip, and stops after the last row that is in use."""

    whole: Rows
    bound: Bound

    @cached_property
    def reads(self) -> list[View]:
        return [*self.whole.primitive.reads, View(self.bound.length, INT32, (), ())]


def with_bounds_as_outputs(graph: Graph) -> Graph:
    """Add each large bounded tensor and its length to the outputs, so that the program has storage for them."""
    tensors = dict.fromkeys(x for pair in _large_bounds(graph).items() for x in pair if x not in graph.outputs.values())
    outputs = [*graph.outputs.values(), *tensors]
    return Graph.of(graph.inputs, graph.nodes, {str(position): x for position, x in enumerate(outputs)})


@program_pass
def without_spare_rows(program: Program, graph: Graph) -> Program:
    """Shorten the program of `with_bounds_as_outputs(graph)`, and drop the outputs that were added."""
    outputs = list(zip(with_bounds_as_outputs(graph).outputs.values(), program.outputs, strict=True))
    lengths, storages = _large_bounds(graph), dict(outputs)
    bounds = {storage: Bound(x.shape[0], storages[lengths[x]]) for x, storage in outputs if x in lengths}
    primitives = (_shortened(program, bounds) if bounds else program).primitives
    return dataclasses.replace(program, outputs=program.outputs[: len(graph.outputs)], primitives=primitives)


def _large_bounds(graph: Graph) -> dict[Tensor, Tensor]:
    large = {x: n for x, n in graph._bounds.items() if not is_open(*x.shape) and x.shape[0] >= _FEWEST_ROWS}
    return {x: length for x, length in large.items() if length.dtype == INT32}


@block_pass
def _shortened(program: Program, bounds: Mapping[Storage, Bound]) -> Program:
    # A length that another block computes may not be known yet.
    bounds = {storage: bound for storage, bound in bounds.items() if bound.length in program.outputs}
    order = list(program.primitives)
    for length in dict.fromkeys(bound.length for bound in bounds.values()):
        _hoist_writer(order, length)
    needed: dict[Storage, Bound | None] = dict.fromkeys(program.outputs)  # None stands for all of it
    result: list[Primitive] = []
    known = {bound.length for bound in bounds.values()}
    for primitive in reversed(order):
        storage = primitive.output.storage
        known.discard(storage)
        bound = bounds.get(storage) or needed.get(storage)
        rows = Rows(primitive) if isinstance(primitive, Map | Reduce | Product) and Rows.exist_in(primitive) else None
        if bound and bound.length in known and rows and rows.count == bound.rows and bound.is_row_by_row(rows.written):
            for reach in rows.reads:
                is_alike = bound.is_row_by_row(reach) and needed.get(reach.storage, bound) == bound
                needed[reach.storage] = bound if is_alike else None
            output, value = primitive.output, Accumulator(primitive.output.dtype)
            result.append(Shortened(output=output, value=value, nodes=primitive.nodes, whole=rows, bound=bound))
        else:
            needed.update(dict.fromkeys(view.storage for view in (primitive.output, *primitive.reads)))
            result.append(primitive)
    return dataclasses.replace(program, primitives=tuple(reversed(result)))


def _hoist_writer(order: list[Primitive], length: Storage) -> None:
    writer = next(primitive for primitive in reversed(order) if primitive.output.storage is length)
    place, sources = order.index(writer), {length, *(view.storage for view in writer.reads)}
    earliest = max((at + 1 for at, x in enumerate(order[:place]) if x.output.storage in sources), default=0)
    order.insert(earliest, order.pop(place))
