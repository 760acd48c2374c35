"""Running sums."""

from __future__ import annotations

from delegate.lowering import Scan
from delegate.sizes import example

from ..codegen import memory
from ..codegen.vector import Code
from .evaluator import lanes_for
from .loop_nest import SINGLE, Tasks, Tiling, Work, axes_of, axis_at, move, start


def write_scan(code: Code, scan: Scan) -> Work:
    """The sums are in order, so vectors can only run across rows."""
    x, output = views = scan.input, scan.output
    axes = axes_of(views, range(output.rank - 1))
    across = next((axis for axis in axes if axis.stride(x) == axis.stride(output) == 1), SINGLE)
    outer = [axis for axis in axes if axis is not across]
    along = axis_at(views, -1)
    tiling = Tiling(across, code.tiles.length(across.extent, 8 * code.target.lanes))
    tasks = Tasks.sized([*(axis.extent for axis in outer), tiling.count], 4 * example(along.extent), inner=1)
    lanes = lanes_for(tiling.size, code.target)

    origin = start(code, views)
    with tasks.each(code) as (*outer_ranges, tile_range):
        for axis, (index, _) in zip(outer, outer_ranges, strict=True):
            origin = move(origin, axis, index)
        with code.loop(*tile_range) as tile:
            row = move(origin, across, tiling.first(code, tile.index))
            with code.loop(0, code.parameter(along.extent), carry=[code.constant(0, x.dtype, lanes)]) as loop:
                here = move(row, along, loop.index)
                loop.carried = [loop.carried[0] + memory.load(here[x], tiling.size, lanes)]
                memory.store(here[output], loop.carried[0], tiling.size)
    return Work(tasks.count, 4 * example(output.size) / tiling.size)
