"""Ops that write at positions given by a tensor. An index below 0 counts from the end."""

import math
from collections.abc import Sequence
from typing import Any

from ...graph import Tensor, ops
from ...graph.op import normalize_axis, require
from ...graph.ops.elementwise import is_float
from ..source import Source, imports
from ..terms import Term

_KINDS: dict[str, Any] = {
    "none": "replace",
    "add": "sum",
    "mul": "product",
    "min": "minimum",
    "max": "maximum",
    "mean": "mean",
}


@imports("ScatterND", widens=True)
def scatter_nd(node: Source) -> Tensor:
    x, indices, updates = node.inputs()
    require(indices.rank and indices.shape[-1] <= x.rank, "the indices must be rows of at most the input's rank")
    *batch, depth = indices.shape
    require(updates.shape == (*batch, *x.shape[depth:]), f"{updates} do not fit the indices")
    coordinates = [node.take(indices, -1, axis) for axis in range(depth)]
    return _scatter(node, x, coordinates, batch, updates, node.choice("reduction", "none", _KINDS))


@imports("ScatterElements", "Scatter", widens=True)
def scatter_elements(node: Source) -> Tensor:
    x, indices, updates = node.inputs()
    require(indices.shape == updates.shape and indices.rank == x.rank, "the indices and the updates must match")
    coordinates = [node.along(node.positions(n, indices.dtype), axis, x.rank) for axis, n in enumerate(indices.shape)]
    coordinates[node.axis(x.rank, 0)] = indices
    return _scatter(node, x, coordinates, indices.shape, updates, node.choice("reduction", "none", _KINDS))


@imports("TensorScatter")
def tensor_scatter(node: Source) -> Tensor:
    """Each item of the batch writes its rows from its own start position."""
    cache, update = node.input(0), node.input(1)
    axis, batch = normalize_axis(node.attribute("axis", -2), cache.rank), cache.shape[0]
    require(axis, "the axis cannot be the batch's")
    places = Term(node, node.positions(update.shape[axis], "int64"))
    places += node.reshape(node.optional(2) or node.zeros([batch], "int64"), (batch, 1))
    if node.choice("mode", "linear", {"linear": False, "circular": True}):
        places = places.apply(ops.FloorMod(), cache.shape[axis])
    return write_rows(node, cache, update, axis, places.tensor)


def write_rows(node: Source, cache: Tensor, update: Tensor, axis: int, places: Tensor) -> Tensor:
    """Write `update` into `cache`. `places` [batch, rows] gives each row's position along `axis`."""
    coordinates = [node.along(node.positions(n), index, axis + 1) for index, n in enumerate(cache.shape[:axis])]
    coordinates.append(node.reshape(places, (places.shape[0], *[1] * (axis - 1), places.shape[1])))
    return _scatter(node, cache, coordinates, update.shape[: axis + 1], update, "replace")


def _scatter(
    node: Source, x: Tensor, coordinates: Sequence[Tensor], batch: Sequence[int], updates: Tensor, kind: Any
) -> Tensor:
    """Scatter into x. `coordinates` has a tensor for each of x's first axes, and they broadcast to `batch`."""
    count, width = math.prod(x.shape[: len(coordinates)]), math.prod(x.shape[len(coordinates) :])
    row, valid = Term(node, node.constant(0, "int32")), Term(node, node.constant(True))
    for coordinate, extent in zip(coordinates, x.shape, strict=False):
        index = Term(node, coordinate)
        valid &= (index >= -extent) & (index < extent)
        narrow = index.cast("int32")
        row = row * extent + (narrow < 0).choose(narrow + extent, narrow)
    total = math.prod(batch)
    # an invalid index becomes `count`, which fails the run
    rows = node.reshape(node.broadcast(valid.choose(row, count).tensor, batch), [total])

    def combined(kind: Any, target: Tensor, values: Tensor) -> Term:
        return Term(node, node.apply(ops.UpdateRows(kind), target, rows, values))

    target, values = node.reshape(x, (count, width)), node.reshape(updates, (total, width))
    if kind in ("minimum", "maximum") and is_float(x.dtype):  # in ONNX Runtime, an update wins if either is NaN
        last = combined("replace", target, values)
        result = combined(kind, Term(node, target).is_nan().choose(last, target).tensor, values)
        return last.is_nan().choose(last, result).reshape(*x.shape).tensor
    if kind != "mean":
        return combined(kind, target, values).reshape(*x.shape).tensor
    one = node.constant(1, x.dtype if is_float(x.dtype) else "int64")
    sums = combined("sum", node.cast(target, one.dtype), node.cast(values, one.dtype))
    counts = combined("sum", node.broadcast(one, (count, 1)), node.broadcast(one, (total, 1)))
    return sums.apply(ops.Div() if is_float(x.dtype) else ops.FloorDiv(), counts).cast(x.dtype).reshape(*x.shape).tensor
