"""Ops that read or replace a regular part of a tensor."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....errors import UnsupportedError
from ....graph import Array, Shape, Tensor, TensorType, ops
from ....graph.op import normalize_axis, require
from ....graph.ops.slicing import clamped_index
from ....runtime.shapes.size_folding import holds_sizes
from ....sizes import is_open
from ...host.option_layouts import ReverseSequenceOptions, StridedSliceOptions, UnpackOptions
from ..idioms import SET_ITEM
from ..registry import imports
from ..source import Source


class _Cut(NamedTuple):
    """A slice's sizes, steps and result shape: everything except its start."""

    size: Shape
    step: tuple[int, ...]
    result: Shape


@imports("SLICE", newest_version=8)
def slice_(node: Source) -> Sequence[Tensor]:
    x, begin, size = node.input(0), node.input(1), node.input(2)
    _require_vectors(x.rank, begin, size)
    if _takes_chosen_boxes(node):
        return _first_rows(node)
    if node.is_model_constant(2) and -1 not in (fixed := node.integers(2, guess=list)):
        return _apply_cut(node, x, _Cut(fixed, (), fixed), begin)
    return _apply_cut(node, x, *node.measure(functools.partial(_locate, x.shape), {1: 0, 2: -1}))


def _locate(shape: Shape, begin: Array, size: Array) -> tuple[_Cut, list[int]]:
    start = begin.tolist()
    sizes = tuple(
        extent - first if n == -1 else n for extent, first, n in zip(shape, start, size.tolist(), strict=True)
    )
    return _Cut(sizes, (), sizes), start


@imports("STRIDED_SLICE", newest_version=8)
def strided_slice(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    _require_vectors(node.input(1).size, node.input(1), node.input(2), node.input(3))
    options = node.options(StridedSliceOptions)
    is_plain = not (options.end_mask | options.ellipsis_mask | options.new_axis_mask | options.shrink_axis_mask)
    if is_plain and _takes_chosen_boxes(node) and _holds(node, 3, 1):
        return _first_rows(node)
    locate = functools.partial(_locate_strided, x.shape, options)
    if not node.is_model_constant(1) and node.is_model_constant(3) and _only_picks(options, node.input(1).size):
        steps = np.array(node.integers(3, guess=list))
        cut, starts = locate(np.zeros_like(steps), np.ones_like(steps), steps)
        return _apply_cut(node, x, cut, _picked(node, x, options.shrink_axis_mask, starts))
    return _apply_cut(node, x, *node.measure(locate, {1: 0, 2: 1, 3: 1}))


def _only_picks(options: StridedSliceOptions, count: int) -> bool:
    """Whether each entry is an index or a colon, as in x[:, i], so that no value can change the result's shape."""
    entries, whole = (1 << count) - 1, options.begin_mask & options.end_mask
    is_plain = not (options.ellipsis_mask | options.new_axis_mask | options.shrink_axis_mask & options.begin_mask)
    return is_plain and not options.end_is_size and (whole | options.shrink_axis_mask) & entries == entries


def _picked(node: Source, x: Tensor, picked_axes: int, starts: Sequence[int]) -> Tensor:
    """The start offsets of a slice that passes `_only_picks`. A negative index counts from the end."""
    dtype, count = node.input(1).dtype, node.input(1).size
    begin, zero = node.step(ops.Pad(((0, x.rank - count),)), node.input(1)), node.constant(0, dtype)
    from_the_end = node.step(ops.Maximum(), node.step(ops.Add(), begin, node.sizes(x.shape, dtype)), zero)
    index = node.step(ops.Select(), node.step(ops.Less(), begin, zero), from_the_end, begin)
    is_picked = node.constant([axis < count and bool(picked_axes >> axis & 1) for axis in range(x.rank)], bool)
    return node.step(ops.Select(), is_picked, index, node.sizes(starts, dtype))


def _locate_strided(shape: Shape, options: StridedSliceOptions, *vectors: Array) -> tuple[_Cut, list[int]]:
    """Resolve a STRIDED_SLICE into a cut and its start. Its masks encode a Python index, with one bit per entry."""
    entries = list(zip(*(vector.tolist() for vector in vectors), strict=True))
    ellipses = options.ellipsis_mask & (1 << len(entries)) - 1
    new_axes = options.new_axis_mask & ~ellipses & (1 << len(entries)) - 1
    unnamed = len(shape) - len(entries) + (ellipses | new_axes).bit_count()
    require(unnamed >= 0 and ellipses.bit_count() <= 1, f"the slice does not suit the shape {list(shape)}")
    if not unnamed and 0 < ellipses.bit_length() < len(entries):
        raise UnsupportedError("TFLite has a reading of its own for an ellipsis that stands for no axis")
    if options.end_is_size and (unnamed or ellipses or new_axes):
        raise UnsupportedError("TFLite takes sizes only for a slice that names each axis in turn")
    if not ellipses:
        ellipses = 1 << len(entries)
        entries.append((0, 0, 1))
    taken: list[tuple[int, int, int]] = []  # a start, a size and a step
    result: list[int] = []
    for position, (begin, end, step) in enumerate(entries):
        bit, rest = 1 << position, shape[len(taken) :]
        if ellipses & bit:
            taken += [(0, extent, 1) for extent in rest[:unnamed]]
            result += rest[:unnamed]
        elif new_axes & bit:
            result.append(1)
        else:
            require(step, "a stride cannot be 0")
            ends = (0, rest[0]) if step > 0 else (rest[0] - 1, -1)
            start = ends[0] if options.begin_mask & bit else clamped_index(begin, rest[0], step)
            if options.shrink_axis_mask & bit:
                require(step > 0, "an axis that is dropped must have a positive stride")
                taken.append((start, 1, 1))
                continue
            stop = ends[1] if options.end_mask & bit else clamped_index(end, rest[0], step)
            stop = start + end if options.end_is_size else stop
            taken.append((start, max(-((start - stop) // step), 0), step))
            result.append(taken[-1][1])
    starts, sizes, steps = zip(*taken, strict=True) if taken else ((), (), ())
    return _Cut(sizes, steps, tuple(result)), list(starts)


def _takes_chosen_boxes(node: Source) -> bool:
    """Whether the node is `x[:count]` of a non-max suppression. Only such a slice gets a bounded result.

    Other slices mostly feed ops that need the real shape.
    """
    suppression, vector = node.producer(0), node.producer(2)
    if not suppression or not suppression.op.startswith("NON_MAX_SUPPRESSION") or node.input(0).rank != 1:
        return False
    if not vector or vector.op not in ("RESHAPE", "EXPAND_DIMS", "PACK"):
        return False
    is_count = vector.inputs[:1] == suppression.outputs[-1:]
    return is_count and node.input(2).type == TensorType([1], np.int32) and _holds(node, 1, 0)


def _first_rows(node: Source) -> Sequence[Tensor]:
    node.trim(0, node.step(ops.Reshape(()), node.input(2)))
    return node.apply(ops.Reshape(node.input(0).shape), node.input(0))


def _holds(node: Source, position: int, value: int) -> bool:
    return node.is_model_constant(position) and node.integers(position, guess=list) == (value,)


def _require_vectors(length: int, *vectors: Tensor) -> None:
    for vector in vectors:
        require(vector.dtype.kind == "i" and vector.shape == (length,), f"{vector} must be {length} integers")


def _apply_cut(node: Source, x: Tensor, cut: _Cut, offsets: Tensor) -> Sequence[Tensor]:
    # A slice of a constant at a size-dependent offset would be constant-folded, and so recompiled for each offset.
    if offsets.data is None or (holds_sizes(offsets) and x.data is not None and not is_open(*cut.size)):
        op, inputs = ops.Slice((0,) * x.rank, cut.size, cut.step), [x, offsets]
    else:
        op, inputs = ops.Slice(tuple(offsets.data.tolist()), cut.size, cut.step), [x]
    if cut.result == cut.size:
        return node.apply(op, *inputs)
    return node.apply(ops.Reshape(cut.result), node.step(op, *inputs))


@imports("SPLIT", newest_version=5)
def split(node: Source) -> Sequence[Tensor]:
    x, count = node.input(1), len(node.host.outputs)
    axis = _axis(node, 0, x, fits=lambda extent: extent % count == 0)
    require(count and x.shape[axis] % count == 0, f"axis {axis} of {x} does not divide into {count} parts")
    return _split(node, x, axis, [x.shape[axis] // count] * count)


@imports("SPLIT_V", newest_version=3)
def split_v(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    sizes = list(node.integers(1, guess=lambda: [-1, *[0] * (len(node.host.outputs) - 1)]))
    axis = _axis(node, 2, x, fits=lambda extent: extent > sum(sizes) if -1 in sizes else extent == sum(sizes))
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    require(sum(sizes) == x.shape[axis], f"the sizes {sizes} do not add up to axis {axis} of {x}")
    return _split(node, x, axis, sizes)


def _axis(node: Source, position: int, x: Tensor, fits: Callable[[int], bool]) -> int:
    axes = node.integers(position, guess=lambda: next((axis for axis, n in enumerate(x.shape) if fits(n)), 0))
    require(len(axes) == 1, f"input {position} of {node.host.op} must be one axis")
    return normalize_axis(axes[0], x.rank)


def _split(node: Source, x: Tensor, axis: int, sizes: Sequence[int]) -> Sequence[Tensor]:
    parts = enumerate(zip(itertools.accumulate(sizes, initial=0), sizes, strict=False))
    return [node.apply(_along(x, axis, start, size), x, only_output=output)[0] for output, (start, size) in parts]


@imports("UNPACK", newest_version=6)
def unpack(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    axis = normalize_axis(node.options(UnpackOptions).axis, x.rank)
    require(x.shape[axis] == len(node.host.outputs), f"axis {axis} of {x} must have one index per output")
    squeeze = ops.Reshape((*x.shape[:axis], *x.shape[axis + 1 :]))
    parts = (node.step(_along(x, axis, index, 1), x) for index in range(x.shape[axis]))
    return [node.apply(squeeze, part, only_output=output)[0] for output, part in enumerate(parts)]


def _along(x: Tensor, axis: int, start: int, size: int) -> ops.Slice:
    starts = tuple(start if other == axis else 0 for other in range(x.rank))
    return ops.Slice(starts, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


@imports("REVERSE_V2", newest_version=4)
def reverse(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    axes = {normalize_axis(axis, x.rank) for axis in node.integers(1, guess=lambda: np.arange(node.input(1).size))}
    start = tuple(extent - 1 if axis in axes else 0 for axis, extent in enumerate(x.shape))
    return node.apply(ops.Slice(start, x.shape, tuple(-1 if axis in axes else 1 for axis in range(x.rank))), x)


@imports("REVERSE_SEQUENCE", newest_version=1)
def reverse_sequence(node: Source) -> Sequence[Tensor]:
    options = node.options(ReverseSequenceOptions)
    x, lengths = node.input(0), node.input(1)
    lengths = node.step(ops.Maximum(), lengths, node.constant(0, lengths.dtype))  # a negative one reverses nothing
    return node.apply(ops.ReverseSequence(options.axis, options.batch_axis), x, lengths)


@imports("DYNAMIC_UPDATE_SLICE", newest_version=6)
def dynamic_update_slice(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.UpdateSlice(clamp=True), *node.inputs())


@imports(SET_ITEM, newest_version=1)
def set_item(node: Source) -> Sequence[Tensor]:
    x, item, sizes = node.inputs()
    require(item.shape == (1, *x.shape[1:]), f"{item} is not a row of {x}")
    offsets = node.step(ops.Pad(((0, x.rank - 1),)), node.step(ops.Slice((0,), (1,)), sizes))
    return node.apply(ops.UpdateSlice(), x, item, offsets)
