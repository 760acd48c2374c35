"""Map and Scatter."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

from delegate.fields import dataclass
from delegate.lowering import Load, Map, Scatter, View
from delegate.lowering.optional import CombiningScatter
from delegate.sizes import example, is_open

from ..codegen.memory import MAX_SHUFFLED_STRIDE
from ..codegen.vector import Code
from ..target import Target
from .evaluator import Evaluator, Formula
from .loop_nest import SINGLE, Axis, Tasks, Tiling, Work, axes_of, move, start
from .transposing import find_crossing, write_transposing

_PREFETCHING_INSTRUCTIONS = 7  # with fewer, out-of-order execution reads far enough ahead
_LEAST_COPY_BYTES = 256 << 10  # a smaller copy is likely to stay in L2, where a loop is as fast
_LEAST_RUN_BYTES, _MOST_RUN_BYTES = 4 << 10, 128 << 10


def write_map(code: Code, primitive: Map | Scatter) -> Work:
    output, target = primitive.output, code.target
    scatter = primitive if isinstance(primitive, Scatter) else None
    if scatter and scatter.add:
        return _write_in_order(code, scatter)
    value = Formula(primitive.value, target)
    offset = Formula(scatter.offset, target) if scatter else None
    views = [output, *value.views, *(offset.views if offset else ())]
    order = sorted(range(output.rank), key=lambda axis: -abs(example(output.strides[axis])))
    axes = axes_of(views, order)
    if not scatter and (crossing := find_crossing(code, axes, value, output)):
        return write_transposing(code, axes, value, output, crossing)
    if not scatter and axes and _is_long_copy(value, axes[-1], output):
        return _write_copy(code, axes, value, output)

    # A vector is stored contiguously, so the scatter's offset must not vary along its axis.
    possible = [axis for axis in axes if not (offset and offset.root in offset.varying(axis))]
    along = min(reversed(possible), key=lambda axis: cycles_along(axis, [value], output, target), default=SINGLE)
    *outer, rows = [SINGLE, *(axis for axis in axes if axis is not along)]
    tiling = Tiling(along, tile_size(code, along, [value], output))
    cycles = cycles_along(along, [value], output, target)
    tasks = Tasks.sized([*(axis.extent for axis in outer), rows.extent, tiling.count], cycles * tiling.size)
    varying, by_row = value.varying(along), value.varying(rows)

    origin = start(code, views)
    with tasks.each(code) as (*outer_ranges, row_range, tile_range):
        for axis, (index, _) in zip(outer, outer_ranges, strict=True):
            origin = move(origin, axis, index)
        for_all_rows = Evaluator(code, [origin], along, tiling.size)
        for_all_rows.compute(expr for expr in value.order if expr not in varying and expr not in by_row)
        with code.loop(*row_range) as row:
            at_row = move(origin, rows, row.index)
            fixed = Evaluator(code, [at_row], along, tiling.size)
            fixed.known.update(for_all_rows.known)
            fixed.compute(expr for expr in value.order if expr not in varying)
            shift = Evaluator(code, [at_row], SINGLE, 1).run(offset) if offset else None
            with code.loop(*tile_range) as tile:
                evaluator = Evaluator(code, [move(at_row, along, tiling.first(code, tile.index))], along, tiling.size)
                evaluator.known.update(fixed.known)
                if value.instructions >= _PREFETCHING_INSTRUCTIONS:
                    evaluator.prefetch(value)
                evaluator.store(output, evaluator.run(value), shift)
    return Work(tasks.count, cycles * example(output.size))


def _is_long_copy(value: Formula, along: Axis, output: View) -> bool:
    if (
        type(value.root) is not Load
        or not value.varying(along).isdisjoint(value.root.args)
        or is_open(along.extent)
        or output.dtype == bool
    ):
        return False
    run, whole = (example(count) * output.dtype.itemsize for count in (along.extent, output.size))
    return (
        run >= _LEAST_RUN_BYTES
        and whole >= _LEAST_COPY_BYTES
        and along.stride(output) == along.stride(value.root.view) == 1
    )


def _write_copy(code: Code, axes: list[Axis], value: Formula, output: View) -> Work:
    """Copy with `memmove`, which knows the CPU's best method and can avoid reading the lines that it overwrites."""
    assert isinstance(value.root, Load)
    *outer, along = axes
    width = output.dtype.itemsize
    tiling = Tiling(along, -(-along.extent // -(-along.extent * width // _MOST_RUN_BYTES)))
    tasks = Tasks.sized([*(axis.extent for axis in outer), tiling.count], tiling.size * width / 16, inner=0)
    here = start(code, [*value.views, output])
    with tasks.each(code) as (*outer_ranges, (tile, _)):
        for axis, (index, _) in zip(outer, outer_ranges, strict=True):
            here = move(here, axis, index)
        here = move(here, along, tiling.first(code, tile))
        source = here[value.root.view]
        for offset in value.root.args:  # a gather of whole rows
            source = source.moved(Evaluator(code, [here], SINGLE, 1).run(Formula(offset, code.target)).index())
        code.perform("llvm.memmove.p0.p0.i64", here[output], source, code.parameter(tiling.size * width), "i1 0")
    return Work(tasks.count, example(output.size) * width / 16)


def _write_in_order(code: Code, scatter: Scatter) -> Work:
    """A scatter whose positions may collide. It runs as a single task, and its tiles do not overlap."""
    output, target = scatter.output, code.target
    before = Load(output, scatter.offset)
    after = scatter.combined(before) if isinstance(scatter, CombiningScatter) else scatter.value + before
    value, offset = Formula(after, target), Formula(scatter.offset, target)
    views = [output, *value.views, *offset.views]
    axes = axes_of(views, range(output.rank))
    along = next((a for a in axes if a.stride(output) == 1 and offset.root not in offset.varying(a)), SINGLE)
    extent = int(along.extent)
    size = min(extent, 4 * target.lanes)
    whole = extent - extent % size
    row = start(code, views)
    with contextlib.ExitStack() as loops:
        for axis in (axis for axis in axes if axis is not along):
            row = move(row, axis, loops.enter_context(code.loop(0, code.parameter(axis.extent))).index)
        shift = Evaluator(code, [row], SINGLE, 1).run(offset)
        for first, end, count in (0, whole, size), (whole, extent, extent - whole):
            if count:
                with code.loop(first, end, count) as tile:
                    evaluator = Evaluator(code, [move(row, along, tile.index)], along, count)
                    evaluator.store(output, evaluator.run(value), shift)
    return Work(1, 0)


def cycles_along(
    axis: Axis, formulas: Sequence[Formula], output: View | None, target: Target, setup: float = 3
) -> float:
    """Estimate the cycles per element if vectors run along this axis. Each row adds `setup` cycles."""
    stride = axis.stride(output) if output else 0
    shuffled = target.has_masks and 1 < example(stride) <= MAX_SHUFFLED_STRIDE
    lanewise = sum(formula.lanewise_steps(axis) for formula in formulas) + (stride not in (0, 1) and not shuffled)
    skipping = sum(step for step in map(abs, map(example, axis.strides.values())) if 1 < step <= MAX_SHUFFLED_STRIDE)
    instructions = sum(formula.instructions for formula in formulas) + 2 * skipping + 2
    extent = max(example(axis.extent), 1)
    return lanewise * 1.2 + (instructions * math.ceil(extent / target.lanes) / 2.5 + setup) / extent


def tile_size(code: Code, axis: Axis, formulas: Sequence[Formula], output: View | None) -> int:
    """Elements per tile. It is several registers: four pack into one of bytes, and two or more hide latency."""
    target = code.target
    awkward = any(formula.lanewise_steps(axis) for formula in formulas) or (
        output and axis.stride(output) not in (0, 1)
    )
    light = sum(formula.instructions for formula in formulas) < 40
    most = target.lanes * (1 if awkward else 4 if light or any(formula.has_bytes for formula in formulas) else 2)
    if light and not awkward and target.has_masks and example(axis.extent) >= 16 * most:
        most *= 1 + any(formula.has_long_chains for formula in formulas)
    if is_open(axis.extent) or not most < axis.extent <= 4 * most:
        return code.tiles.length(axis.extent, most)
    sizes = range(most, 0, -target.lanes)
    return min(sizes, key=lambda size: math.ceil(axis.extent / size) * (size + target.lanes / 2))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CarryOver(Map):
    """Copies a whole input, which nothing else reads, to an output. It is skipped where they are the same memory."""

    source: View


def write_carry_over(code: Code, copy: CarryOver) -> Work:
    source, output = (code.address(view).address() for view in (copy.source, copy.output))
    with code.when(source.apply("not_equal", output)):
        return write_map(code, copy)
