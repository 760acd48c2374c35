"""Ops that take their positions from a tensor of indices.

Indices are checked and turned into offsets in a separate step, so once per index and not once per element moved.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...bit_packing import NARROW_INTEGERS, pack
from ...graph import Node, ops
from ..builder import Builder, constant, lowers, may_have_elements, position
from ..expr import Constant, Expr, Load, call, checked_index, minimum, select
from ..optional import unpacked
from ..view import View


def as_signed(index: Expr) -> Expr:
    """The index as int32 or int64. A huge uint64 is clamped to a value that is still out of range."""
    if index.dtype == np.uint64:
        index = minimum(index, 2**32)
    return index.cast(np.int32 if np.can_cast(index.dtype, np.int32) else np.int64)


def offset_sum(indices: Iterable[Expr], strides: Sequence[int]) -> Expr:
    """The int32 sum of each index times its stride."""
    terms = [index * constant(stride, np.int32) for index, stride in zip(indices, strides, strict=True)]
    return sum(terms[1:], terms[0]) if terms else Constant(0, np.int32)


@lowers(ops.Gather)
def gather(builder: Builder, node: Node[ops.Gather]) -> None:
    x, indices = map(builder.view, node.inputs)
    axis, batch_dims = node.op.axis % x.rank, node.op.batch_dims
    if indices.is_constant and indices.size == 1 and 0 <= (index := indices.array().item()) < x.shape[axis]:
        builder.bind(node.output, x.take(axis, index))
        return
    offsets = _offsets(builder, node, indices.insert_axis(-1), x, axis, node.op.negative_indices)
    table = _insert_axes(x.take(axis, 0), axis, indices.rank - batch_dims)
    offsets = _insert_axes(offsets, batch_dims, axis - batch_dims)
    builder.define(node.output, _gathered(table, offsets))


@lowers(ops.GatherNd)
def gather_nd(builder: Builder, node: Node[ops.GatherNd]) -> None:
    x, indices = map(builder.view, node.inputs)
    batch_dims = node.op.batch_dims
    offsets = _offsets(builder, node, indices, x, batch_dims, node.op.negative_indices)
    table = _insert_axes(_drop_axes(x, batch_dims, indices.shape[-1]), batch_dims, offsets.rank - batch_dims)
    builder.define(node.output, _gathered(table, offsets))


@lowers(ops.GatherElements)
def gather_elements(builder: Builder, node: Node[ops.GatherElements]) -> None:
    x, indices = map(builder.view, node.inputs)
    axis = node.op.axis % x.rank
    offsets = _offsets(builder, node, indices.insert_axis(-1), x, axis, node.op.negative_indices)
    table = x.restride(indices.shape, x.take(axis, 0).insert_axis(axis).strides)
    builder.define(node.output, _gathered(table, offsets))


@lowers(ops.EmbeddingLookup)
def embedding_lookup(builder: Builder, node: Node[ops.EmbeddingLookup]) -> None:
    table, indices = node.inputs
    assert table.quantization is not None
    shape = table.shape[0], math.prod(table.shape[1:])
    scales = View.constant(table.quantization.scales, np.float32).insert_axis(1).broadcast_to((shape[0], 1))
    rows, bits = builder.reshape(builder.view(table), shape), NARROW_INTEGERS.get(table.dtype.name, 8)
    if bits < 8 and rows.is_constant and shape[1] * bits % 8 == 0:
        rows = View.constant(pack(rows.array(), bits))
    else:
        bits = 8
    look_up_packed_rows(builder, node, rows, bits, scales, builder.view(indices))


def look_up_packed_rows(builder: Builder, node: Node[Any], table: View, bits: int, scales: View, indices: View) -> None:
    """Look up and dequantise rows of a packed table [rows, bytes], which has the `scales` [rows, blocks]."""
    blocks = scales.shape[1]
    extents = blocks, table.shape[1] // blocks, 8 // bits

    def rows_of(view: View) -> Expr:
        offsets = _offsets(builder, node, indices.insert_axis(-1), view, 0)
        return _gathered(_insert_axes(view.take(0, 0), 0, indices.rank), offsets)

    values = unpacked(rows_of(table.split_axis(1, *extents[:2], 1)), bits).cast(np.float32)
    real = values * rows_of(scales.split_axis(1, blocks, 1, 1))
    builder.bind(node.output, builder.compute((*indices.shape, *extents), real))


@lowers(ops.ScatterNd)
def scatter_nd(builder: Builder, node: Node[ops.ScatterNd]) -> None:
    indices, updates = map(builder.view, node.inputs)
    logical = updates.dtype == bool  # bools are summed as integers, and then compared with 0
    total = View.empty(node.op.shape, np.int32 if logical else updates.dtype)
    builder.store(total, Constant(0, total.dtype))
    if may_have_elements(updates):
        count = math.prod(indices.shape[:-1])
        targets = _drop_axes(total, 0, indices.shape[-1]).insert_axis(0, count)
        offsets = builder.reshape(_offsets(builder, node, indices, total, 0), (count, *[1] * (targets.rank - 1)))
        builder.scatter(targets, Load(offsets), Load(builder.reshape(updates, targets.shape)).cast(total.dtype), True)
    builder.bind(node.output, builder.compute(total.shape, call("not_equal", Load(total), 0)) if logical else total)


@lowers(ops.OneHot)
def one_hot(builder: Builder, node: Node[ops.OneHot]) -> None:
    indices, on, off = map(builder.view, node.inputs)
    axis = node.op.axis
    hot = call("equal", Load(indices.insert_axis(axis)).cast(np.int32), position(node.output.shape, axis))
    builder.define(node.output, select(hot, Load(builder.reshape(on, ())), Load(builder.reshape(off, ()))))


def _offsets(builder: Builder, node: Node[Any], rows: View, x: View, first: int, negative: bool = False) -> View:
    """The offset that each row of indices selects along the axes of `x` from `first` on. Checks their range."""
    axes = range(first, first + rows.shape[-1])
    message = f"{node}: an index is out of range for the extents {[x.shape[axis] for axis in axes]}"

    def checked(axis: int) -> Expr:
        index, extent = as_signed(Load(rows.take(rows.rank - 1, axis - first))), constant(x.shape[axis], np.int32)
        if negative:
            index = select(index < 0, index + extent.cast(index.dtype), index)
        return checked_index(index, extent, message)

    return builder.compute(rows.shape[:-1], offset_sum(map(checked, axes), [x.strides[axis] for axis in axes]))


def _gathered(table: View, offsets: View) -> Expr:
    """Load from the table at the offsets, whose axes match the table's leading axes."""
    return Load(table, Load(_insert_axes(offsets, offsets.rank, table.rank - offsets.rank)))


def _insert_axes(view: View, axis: int, count: int) -> View:
    for _ in range(count):
        view = view.insert_axis(axis)
    return view


def _drop_axes(view: View, axis: int, count: int) -> View:
    for _ in range(count):
        view = view.take(axis, 0)
    return view
