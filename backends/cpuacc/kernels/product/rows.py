"""The step before a factored product, which copies the inputs of each pixel into one scaled row."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from delegate.fields import dataclass
from delegate.graph import DType
from delegate.lowering import Primitive, View
from delegate.sizes import example

from ...codegen import memory
from ...codegen.vector import FLOAT32, Code, Pointer, Value
from ..loop_nest import Tasks, Work, axes_of, move, spans, start
from ..reduce import fold


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rows(Primitive):
    """Each row of the output has three thirds, then their sum of x₀·x₁, and then the scale that restores the row."""

    input: View
    """[..., *taps, run]"""
    factors: View
    """The scale of each channel."""


def row_length(count: int, dtype: DType) -> int:
    """A row length of an odd number of cache lines, so that rows map to different cache sets."""
    per_line = memory.LINE_BYTES // dtype.itemsize
    return (-(-count // per_line) | 1) * per_line


def write_rows(code: Code, rows: Rows, *phases: Callable[[Pointer, Pointer], None]) -> Work:
    """Call each phase with a pixel's inputs and its row. A phase does all of a task's rows, to overlap latency."""
    views = [rows.output, rows.input]
    axes, cycles = axes_of(views, range(rows.output.rank - 1)), rows.factors.size / code.target.lanes * 4 + 40
    tasks, origin = Tasks.sized([axis.extent for axis in axes], cycles, inner=1), start(code, views)
    with tasks.each(code) as ranges:
        for axis, (index, _) in zip(axes[:-1], ranges, strict=False):
            origin = move(origin, axis, index)
        for phase in phases:
            with code.loop(*(ranges[-1] if axes else (0, 1))) as row:
                cursor = move(origin, axes[-1], row.index) if axes else origin
                phase(cursor[rows.input], cursor[rows.output])
    return Work(tasks.count, cycles * example(math.prod(tasks.counts)))


def copy_row(rows: Rows, source: Pointer, row: Pointer, length: int) -> Value:
    """Multiply each channel by its factor, and fill the row up with zeros. Returns the sum of the squares."""
    code, lead = row.code, rows.output.rank - 1
    for filling in range(rows.factors.size, length):
        row.moved(filling).store(code.constant(0, FLOAT32))
    taps = list(zip(rows.input.shape[lead:], rows.input.strides[lead:], strict=True))
    zeros = code.constant(0, FLOAT32, 2 * code.target.lanes)
    return fold([_copy_taps(source, code.address(rows.factors), row, taps, zeros)], operator.add)


def _copy_taps(source: Pointer, factors: Pointer, row: Pointer, taps: list[tuple[int, int]], squares: Value) -> Value:
    code, lanes, ((extent, stride), *inner) = source.code, squares.lanes, taps
    if inner:
        with code.loop(0, extent, carry=[squares]) as tap:
            done = tap.index * math.prod(count for count, _ in inner)
            here = source.moved(tap.index * code.parameter(stride))
            tap.carried = [_copy_taps(here, factors.moved(done), row.moved(done), inner, tap.carried[0])]
        return tap.carried[0]
    for first, stop, count in spans(extent, lanes):
        with code.loop(first, stop, count, [squares]) as loop:
            x, factor = (memory.load(at.moved(loop.index), count, lanes) for at in (source, factors))
            memory.store(row.moved(loop.index), x := x * factor, count)
            loop.carried = [x.intrinsic("fmuladd", x, loop.carried[0])]
        (squares,) = loop.carried
    return squares
