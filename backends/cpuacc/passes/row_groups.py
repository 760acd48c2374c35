"""Gathers the steps of a softmax or a normalisation, so that they run on a few rows at a time.

Each step is a pass over the rows. Without this, a large tensor would leave the cache between steps, and threads would
have to synchronise after each.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator

from delegate.fields import dataclass
from delegate.graph.rewriting import MismatchError, need
from delegate.lowering import Accumulator, Map, Primitive, Program, Reduce, Storage, View, loads, walk
from delegate.lowering.passes import Accesses, block_pass
from delegate.sizes import is_open

from ..expressions.recognizers import is_call, is_fixed
from ..expressions.simplify import Meanwhile, Upcoming
from ..target import StripSizes
from .rows import first_strip

_MOST_STEPS = 8
_FEWEST_STRIPS = 8  # for threads to share them evenly
_ROWS_AT_ONCE = 16  # a Reduce of short rows has one in each lane


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RowGroup(Primitive):
    """Primitives that run strip by strip. Only the last part's output is read from outside the group."""

    parts: tuple[Primitive, ...]
    """The primitives for the first strip."""
    rows: int
    height: int


@block_pass
def with_row_groups(program: Program, sizes: StripSizes) -> Program:
    """Replace each run of primitives that work row by row, and pass on only their last result, by a RowGroup."""
    accesses, result, place = Accesses(program.primitives), list[Primitive](), 0
    while place < len(program.primitives):
        group = _group_from(place, accesses, program, sizes)
        result.append(group or program.primitives[place])
        place += len(group.parts) if group else 1
    return dataclasses.replace(program, primitives=tuple(result))


def _group_from(start: int, accesses: Accesses, program: Program, sizes: StripSizes) -> RowGroup | None:
    """The longest group that begins with a Reduce, whose outputs are then the rows."""
    first = program.primitives[start]
    if type(first) is not Reduce or is_open(first.output.size, *first.extents):
        return None
    rows, row_bytes = first.output.size, math.prod(first.extents) * 4
    if rows * row_bytes < sizes.least_rows_bytes or rows < _FEWEST_STRIPS:
        return None
    parts, count = list[Primitive](), 0
    for place, primitive in enumerate(program.primitives[start : start + _MOST_STEPS], start):
        try:
            parts.append(_by_rows(primitive, rows, {part.output.storage for part in parts}))
        except MismatchError:
            break
        inner = [part.output.storage for part in parts[:-1]]
        is_read_outside = any(x in program.outputs or max(accesses.readers[x], default=place) > place for x in inner)
        if not is_read_outside and all(len(accesses.writers[x]) == 1 for x in inner):
            count = len(parts)
    parts = parts[:count]
    if count < 2 or any(view.storage is parts[-1].output.storage for part in parts for view in part.reads):
        return None
    touched = {
        view.storage: view.strides[0] * view.dtype.itemsize for part in parts for view in (part.output, *part.reads)
    }
    height = min(max(sizes.rows_bytes // (sum(touched.values()) + row_bytes), 1), rows // _FEWEST_STRIPS)
    height -= height % _ROWS_AT_ONCE if height > _ROWS_AT_ONCE else 0
    own = {
        part.output.storage: Storage(part.output.strides[0] * height * part.output.dtype.itemsize)
        for part in parts[:-1]
    }

    def cut(view: View) -> View:
        if view.storage in own:
            return view.slice(0, 0, height)._replace(storage=own[view.storage])
        return first_strip(view, {0: height})

    output = program.primitives[start + count - 1].output
    return RowGroup(
        output=output,
        value=Accumulator(output.dtype),
        nodes=tuple(dict.fromkeys(name for part in parts for name in part.nodes)),
        parts=_with_prefetches([part.map_views(cut) for part in parts], height),
        rows=rows,
        height=height,
    )


def _with_prefetches(parts: list[Primitive], height: int) -> tuple[Primitive, ...]:
    """Make the step with the most arithmetic prefetch the next strip's rows, and this strip's output."""

    def main_field(part: Primitive) -> str:
        return "body" if isinstance(part, Reduce) else "value"

    def has_exp(part: Primitive) -> bool:
        return any(is_call(expr, "exp") for expr in walk(getattr(part, main_field(part))))

    busiest = max(parts[1:], key=has_exp)
    value, shape = getattr(busiest, main_field(busiest)), (*busiest.output.shape, *getattr(busiest, "extents", ()))
    views = [*(view.slice(0, height, height) for view in parts[0].reads), parts[-1].output]
    upcoming = (Upcoming(view) for view in views if view.shape == shape and view.is_dense and view != busiest.output)
    changed = busiest.replace(**{main_field(busiest): Meanwhile(value.dtype, value, *upcoming)})
    return tuple(changed if part is busiest else part for part in parts)


def _by_rows(primitive: Primitive, rows: int, written: set[Storage]) -> Primitive:
    """The primitive with the rows as its first axis. In what the group writes, no row may touch another's bytes."""
    need(type(primitive) in (Map, Reduce))
    need(all(is_fixed(load) for load in loads(*primitive.expressions) if load.args))
    views = [primitive.output, *primitive.reads]
    need(not any(is_open(*view.shape, *view.strides, view.offset, view.storage.nbytes) for view in views))
    ends = list(itertools.accumulate(primitive.output.shape, operator.mul))
    need(rows in ends)

    def merged(view: View) -> View:
        result = view.reshape((rows, *view.shape[ends.index(rows) + 1 :]))
        if result is None or min(result.strides) < 0:
            raise MismatchError
        if view.storage in written or view is primitive.output:
            reach = sum(
                (extent - 1) * stride for extent, stride in zip(result.shape[1:], result.strides[1:], strict=True)
            )
            need(result.offset + reach < result.strides[0])
            need(result.strides[0] * rows * view.dtype.itemsize == view.storage.nbytes)
        return result

    return primitive.map_views(merged)
