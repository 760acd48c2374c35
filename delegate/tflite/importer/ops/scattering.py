"""Ops that scatter rows to positions given by a tensor, combining rows that land on the same position."""

import math
from collections.abc import Sequence

import numpy as np

from ....errors import UnsupportedError
from ....graph import Shape, Tensor, ops
from ....graph.op import require, require_dtype, require_rank, require_same_dtype
from ....graph.ops.scattering import Combination
from ....graph.types import MAX_ELEMENTS
from ...host.option_layouts import SparseLookupOptions, StablehloScatterOptions
from ..registry import imports
from ..source import Source
from .shape import counting
from .stablehlo import as_declared, body_op, listed, other_axes, rows_of_indices, stored

_SEGMENT_KINDS: dict[str, Combination] = {"SUM": "sum", "PROD": "product", "MIN": "minimum", "MAX": "maximum"}
_BODIES: dict[str, Combination] = {
    "": "replace",
    "STABLEHLO_ADD": "sum",
    "STABLEHLO_MULTIPLY": "product",
    "STABLEHLO_MINIMUM": "minimum",
    "STABLEHLO_MAXIMUM": "maximum",
}
_SUM, _MEAN, _ROOT_OF_SQUARES = range(3)


@imports("UNSORTED_SEGMENT_SUM", newest_version=1)
@imports("UNSORTED_SEGMENT_PROD", newest_version=1)
@imports("UNSORTED_SEGMENT_MIN", newest_version=1)
@imports("UNSORTED_SEGMENT_MAX", newest_version=1)
def unsorted_segments(node: Source) -> Sequence[Tensor]:
    x, segments = node.input(0), node.input(1)
    require(x.shape[: segments.rank] == segments.shape, f"the shape of {x} must begin with that of {segments}")
    rows = node.step(ops.Reshape((segments.size, *x.shape[segments.rank :])), x)
    kind = _SEGMENT_KINDS[node.host.op.rpartition("_")[2]]
    return [_by_segment(node, kind, rows, node.step(ops.Reshape((segments.size,)), segments), node.integer(2, guess=1))]


@imports("SEGMENT_SUM", newest_version=1)
def segment_sum(node: Source) -> Sequence[Tensor]:
    """The segment ids must count up from 0 without a gap, so there are at most as many segments as rows."""
    x, segments = node.input(0), node.input(1)
    require_dtype(segments, "int32")
    require_rank(segments, 1)
    count, one = segments.size, node.constant(1, np.int32)
    padded = node.step(ops.Pad(((1, 0),)), segments, node.constant(-1, np.int32))
    previous, last = node.step(ops.Slice((0,), (count,)), padded), node.step(ops.Slice((count,), (1,)), padded)
    is_next = node.step(ops.Equal(), node.step(ops.Add(), previous, one), segments)
    is_valid = node.step(ops.Or(), is_next, node.step(ops.Equal(), node.step(ops.Clamp(0), previous), segments))
    # Replace an invalid id with one that is out of range, so that the run fails.
    checked = node.step(ops.Select(), is_valid, segments, node.constant(count, np.int32))
    length = node.step(ops.Reshape(()), node.step(ops.Clamp(0, count), node.step(ops.Add(), last, one)))
    if node.is_model_constant(1) and length.data is not None:
        return [_by_segment(node, "sum", x, checked, int(length.data))]
    node.trim(0, length)
    return [_by_segment(node, "sum", x, checked, count)]


def _by_segment(node: Source, kind: Combination, rows: Tensor, segments: Tensor, count: int) -> Tensor:
    require_dtype(rows, "float32", "int32")
    limits = np.finfo(np.float32) if rows.dtype == "float32" else np.iinfo(np.int32)
    start = node.constant({"sum": 0, "product": 1, "minimum": limits.max, "maximum": limits.min}[kind], rows.dtype)
    empty = node.step(ops.BroadcastTo((count, *rows.shape[1:])), start)
    return node.apply(ops.UpdateRows(kind), empty, segments, rows)[0]


@imports("SPARSE_TO_DENSE", newest_version=3)
def sparse_to_dense(node: Source) -> Sequence[Tensor]:
    indices, values = node.input(0), node.input(2)
    shape = node.integers(1, guess=lambda: np.ones(node.input_type(1).shape))
    require_rank(indices, 0, 1, 2)
    indices = rows_of_indices(node, indices, 1 if indices.rank == 2 else indices.rank, len(shape))
    size, count = _size(shape), math.prod(indices.shape[:-1])
    places = _flat_places(node, _columns(node, indices, (count,)), shape, outside=size)
    updates = node.step(ops.BroadcastTo((count,)), values)
    default = node.step(ops.BroadcastTo((size,)), node.step(ops.Reshape(()), node.input(3)))
    places = node.step(ops.BroadcastTo((count,)), places)
    return node.apply(ops.Reshape(shape), node.step(ops.UpdateRows(), default, places, updates))


@imports("EMBEDDING_LOOKUP_SPARSE", newest_version=1)
def embedding_lookup_sparse(node: Source) -> Sequence[Tensor]:
    """Sums weighted rows of a table into bags. A row of `indices`, without its last element, names the bag."""
    keys, indices, weights, table = map(node.input, (0, 1, 3, 4))
    shape = node.integers(2, guess=lambda: np.ones(node.input_type(2).shape))
    combiner = node.options(SparseLookupOptions).combiner
    require(combiner in (_SUM, _MEAN, _ROOT_OF_SQUARES), f"the combiner {combiner} is unknown")
    require(shape and keys.shape == weights.shape == indices.shape[:1], "each key needs a row of indices and a weight")
    require(table.rank >= 2, f"{table} must have a rank of 2 or more")
    require_dtype(table, "float32")
    require_dtype(indices, "int32")
    # As in TFLite, an index past the end of its axis wraps into a later bag. Only one outside all bags is dropped.
    count, bags = _size(shape[:-1]), node.step(ops.BroadcastTo(keys.shape), node.constant(0, np.int32))
    columns = _columns(node, rows_of_indices(node, indices, 1, len(shape)), keys.shape)
    for column, extent in zip(columns[:-1], shape[:-1], strict=True):
        bags = node.step(ops.Add(), node.step(ops.Mul(), bags, node.constant(extent, np.int32)), column)
    bags = _flat_places(node, [bags], (count,), outside=-1)

    def by_bag(rows: Tensor) -> Tensor:
        return _by_segment(node, "sum", rows, bags, count)

    weights = node.step(ops.Reshape((keys.size, *[1] * (table.rank - 1))), weights)
    result = by_bag(node.step(ops.Mul(), node.step(ops.Gather(), table, keys), weights))
    if combiner != _SUM:
        one = node.constant(1, np.float32)
        total = (
            by_bag(weights) if combiner == _MEAN else node.step(ops.Sqrt(), by_bag(node.step(ops.Square(), weights)))
        )
        is_filled = node.step(ops.Cast("bool"), by_bag(node.step(ops.BroadcastTo(weights.shape), one)))
        result = node.step(ops.Div(), result, node.step(ops.Select(), is_filled, total, one))
    return node.apply(ops.Reshape((*shape[:-1], *table.shape[1:])), result)


@imports("STABLEHLO_SCATTER", newest_version=1)
def stablehlo_scatter(node: Source) -> Sequence[Tensor]:
    """Each index vector is the start of a window of updates. Updates that fall outside are dropped."""
    options, x, updates = node.options(StablehloScatterOptions), node.input(0), node.input(2)
    if (function := body_op(node, options.body)) not in _BODIES:
        raise UnsupportedError(f"updates cannot be combined by {function}")
    require_same_dtype(x, updates)
    indexed = listed(options.indexed_axes, options.indexed_count)
    other_axes(indexed, x.rank, rising=False)
    window_axes = listed(options.window_axes, options.window_count)
    spanned = other_axes(listed(options.inserted_axes, options.inserted_count), x.rank)
    require(len(window_axes) == len(spanned), f"the updates need {len(spanned)} axes for the window")
    starts = rows_of_indices(node, node.input(1), options.vector_axis, len(indexed))
    batch = tuple(updates.shape[axis] for axis in other_axes(window_axes, updates.rank))
    require(batch == starts.shape[:-1], f"{updates} must have a window for each vector of indices")
    along = dict(zip(spanned, window_axes, strict=True))

    # Trailing axes that each window covers completely form a row, which needs only one index.
    outer, shape = x.rank, updates.shape
    while along.get(outer - 1, -2) == len(shape) - 1 and outer - 1 not in indexed and shape[-1] == x.shape[outer - 1]:
        outer, shape = outer - 1, shape[:-1]
    spread = tuple(1 if axis in window_axes else extent for axis, extent in enumerate(shape))
    columns = dict(zip(indexed, _columns(node, starts, spread), strict=True))
    coordinates = [columns.get(axis) or node.constant(0, np.int64) for axis in range(outer)]
    for axis in (axis for axis in spanned if axis < outer):
        steps = node.step(ops.Cast("int64"), counting(node, shape[along[axis]], len(shape) - 1 - along[axis]))
        coordinates[axis] = node.step(ops.Add(), node.step(ops.Cast("int64"), coordinates[axis]), steps)
    places = node.step(ops.BroadcastTo(shape), _flat_places(node, coordinates, x.shape[:outer], outside=-1))

    kind, dtype = _BODIES[function], x.dtype.name
    if dtype == "bool" and kind != "replace":
        kind, dtype = "maximum" if kind in ("sum", "maximum") else "minimum", "uint8"
    elif dtype == "float16" and kind in ("minimum", "maximum"):
        dtype = "float32"

    def rows(tensor: Tensor, count: int) -> Tensor:
        tensor = stored(node, tensor) if tensor.dtype == dtype else node.step(ops.Cast(dtype), tensor)
        return node.step(ops.Reshape((count, math.prod(x.shape[outer:]))), tensor)

    places = node.step(ops.Reshape((places.size,)), places)
    result = node.step(ops.UpdateRows(kind), rows(x, math.prod(x.shape[:outer])), places, rows(updates, places.size))
    return as_declared(node, node.step(ops.Reshape(x.shape), result))


def _size(shape: Shape) -> int:
    require(
        min(shape, default=0) >= 0 and math.prod(filter(None, shape)) <= MAX_ELEMENTS, f"no tensor is {list(shape)}"
    )
    return math.prod(shape)


def _columns(node: Source, rows: Tensor, shape: Shape) -> list[Tensor]:
    """One tensor of `shape` for each position along the last axis."""
    parts = (ops.Slice((*[0] * (rows.rank - 1), i), (*rows.shape[:-1], 1)) for i in range(rows.shape[-1]))
    return [node.step(ops.Reshape(shape), node.step(part, rows)) for part in parts]


def _flat_places(node: Source, coordinates: Sequence[Tensor], shape: Shape, outside: int) -> Tensor:
    """The int32 index of the coordinates in a flattened tensor of `shape`, or `outside` if they are out of range."""
    place, is_inside = node.constant(0, np.int32), node.constant(True)
    for coordinate, extent in zip(coordinates, shape, strict=True):
        held = node.step(ops.Clamp(0, max(extent - 1, 0)), coordinate)
        is_inside = node.step(ops.And(), is_inside, node.step(ops.Equal(), held, coordinate))
        place = node.step(ops.Mul(), place, node.constant(extent, np.int32))
        place = node.step(ops.Add(), place, node.step(ops.Cast("int32"), held))
    return node.step(ops.Select(), is_inside, place, node.constant(outside, np.int32))
