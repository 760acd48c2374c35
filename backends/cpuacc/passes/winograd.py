"""Writes a convolution that takes Winograd's method as two transforms around a product."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from delegate.fields import dataclass
from delegate.graph import Shape
from delegate.lowering import Accumulator, Builder, Conv, Load, Primitive, Reduce, View, map_views, transform
from delegate.lowering.builder import constant, position
from delegate.lowering.expr import minimum, select
from delegate.lowering.passes import recast
from delegate.sizes import example, is_open

from ..codegen.instructions import Dot
from ..codegen.vector import FLOAT32, INT32
from ..kernels.product import ExactlyFactored, Product
from ..kernels.winograd import GuardedTransform, Transform, transformed_weights
from ..target import Target
from .winograd_forms import Forms, centered_weights

_LEAST_FACTORED_TILES, _LEAST_FACTORED_CHANNELS = 8, {INT32: 48, FLOAT32: 128}  # for the inner-product trick to pay
_LARGEST_TRANSFORMED_INPUT = {"i": 100 * 128, "u": 68 * 255}  # from all of a place's factors, or those of one sign


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Winograd(Conv):
    """Its input has its padding."""

    forms: Forms
    dot: Dot
    transformed: View
    """[rows, columns, groups, channels, outputs]"""
    may_factor: bool = False
    """Whether the product takes the inner-product trick."""

    def period(self, axis: int) -> int:
        """The rows (axis 0) or columns that one tile of each phase covers."""
        return self.forms[axis].outputs * self.windows[axis].dilation


def as_winograd(conv: Conv, forms: Forms, dot: Dot, target: Target) -> Winograd:
    if example(conv.output.shape[1]) == 1:  # strips are made of rows
        conv, forms = conv.map_views(lambda view: view.move_axis(1, 2)).replace(windows=conv.windows[::-1]), forms[::-1]
    weights, value = centered_weights(conv), conv.value
    if dot.accumulator == INT32:
        sums = constant((weights.sum((1, 2, 3), np.int64) * -conv.input_zero_point).astype(np.int32))
        sums = map_views(sums, lambda view: view.broadcast_to(conv.output.shape))
        value = transform(value, lambda expr: expr + sums if isinstance(expr, Accumulator) else expr)
    else:  # the guard reads them with the outputs side by side
        conv = conv.replace(weights=View.constant(np.moveaxis(weights, 0, -1)).move_axis(-1, 0))
    taps, (rows, columns) = np.moveaxis(weights, 0, -1), forms
    spare = [(0, form.groups * form.taps - size) for form, size in zip(forms, taps.shape, strict=False)]
    taps = np.pad(taps, [*spare, (0, 0), (0, 0)]) if np.any(spare) else taps
    taps = taps.reshape(rows.groups, rows.taps, columns.groups, columns.taps, *taps.shape[2:])
    taps = np.moveaxis(taps, (1, 3), (0, 1))
    places = rows.places, columns.places
    transformed = View.constant(transformed_weights(taps, places).reshape(*places, -1, *taps.shape[4:]), dot.weight)
    winograd = recast(conv, Winograd, value=value, forms=forms, dot=dot, transformed=transformed)
    return winograd.replace(may_factor=True) if target.is_recent_zen and _suits_factoring(winograd) else winograd


def _suits_factoring(conv: Winograd) -> bool:
    (*_, channels, outputs), tiles = conv.transformed.shape, example(math.prod(tile_counts(conv)[1:]))
    if tiles < _LEAST_FACTORED_TILES or min(channels, outputs) < _LEAST_FACTORED_CHANNELS[conv.dot.accumulator]:
        return False
    if conv.dot.accumulator == FLOAT32:
        return True
    if conv.dot.group != 2 or channels % 2:
        return False
    return int(abs(conv.transformed.array()).max()) + _LARGEST_TRANSFORMED_INPUT[conv.input.dtype.kind] < 2**15


def tile_counts(conv: Winograd) -> tuple[int, ...]:
    """Items, and rows and columns of tiles in each phase."""
    items, rows, columns, _ = conv.output.shape
    return items, -(-rows // conv.period(0)), -(-columns // conv.period(1))


def bytes_per_tile(conv: Winograd) -> int:
    """The bytes of one tile of each phase, in the transformed input and in the sums."""
    places = math.prod(form.places * window.dilation for form, window in zip(conv.forms, conv.windows, strict=True))
    inputs = math.prod(conv.transformed.shape[2:4])
    return places * (inputs * conv.dot.input.itemsize + conv.output.shape[3] * 4)


def expand(conv: Winograd, part: Callable[[View], View]) -> tuple[list[Primitive], list[Primitive]]:
    """The primitives that run once beforehand, and then the input transform, the product and the output transform.

    Tiles lie along five axes: items, rows and columns of tiles, and phases of rows and of columns. `part` cuts a view
    that begins with these to the tiles that the three take.
    """
    (rows, columns), builder = conv.forms, Builder()
    builder.node_names, tiles = conv.nodes, (*tile_counts(conv), *(window.dilation for window in conv.windows))

    def by_tile(view: View, height: int = rows.outputs, width: int = columns.outputs) -> View:
        item, row, column, channel = view.strides
        within = row * tiles[3], column * tiles[4], channel
        strides = item, row * conv.period(0), column * conv.period(1), row, column, *within
        return part(view.restride((*tiles, height, width, view.shape[3]), strides))

    def ends(is_input: bool) -> dict[str, Any]:
        tables = (_last_places(builder, conv, tiles, axis, is_input) for axis in range(2))
        return {name: table and part(table) for name, table in zip(("last_row", "last_column"), tables, strict=True)}

    inputs, input_ends, output_ends = by_tile(conv.input, rows.places, columns.places), ends(True), ends(False)
    for axis, form in enumerate(conv.forms, 5):
        inputs = inputs.insert_axis(axis, form.groups, form.taps * inputs.strides[axis - 8])
    with builder.nested() as primitives:
        x = builder.accumulate(Transform, inputs.shape, conv.dot.input, input=inputs, **input_ends)
        groups = rows.groups * columns.groups
        x = x.restride((*x.shape[:5], groups, *x.shape[7:]), (*x.strides[:5], *x.strides[6:])).move_axis(5, -2)
        weights = conv.transformed.broadcast_to((*x.shape[:5], *conv.transformed.shape))
        macs = example(conv.macs * math.prod(x.shape[:3])) // example(math.prod(tiles[:3]))
        output = View.empty((*x.shape[:7], weights.shape[-1]), conv.dot.accumulator)
        sums = Accumulator(output.dtype)
        product = Product(output=output, value=sums, input=x, weights=weights, dot=conv.dot, useful_macs=macs)
        builder.emit(_factored(builder, product) if conv.may_factor else product)
        value = map_views(conv.value, by_tile)
        outward = Transform(output=by_tile(conv.output), value=value, input=output, **output_ends)
        if conv.dot.accumulator == FLOAT32:
            height, width = (form.outputs + w.size - 1 for form, w in zip(conv.forms, conv.windows, strict=True))
            patches, filters = by_tile(conv.input, height, width), conv.weights.move_axis(0, -1)
            outward = recast(outward, GuardedTransform, patches=patches, weights=filters)
        builder.emit(outward)
    return builder.primitives, primitives


def _factored(builder: Builder, product: Product) -> Product:
    """See `product/factoring.py`. With integers it is exact modulo 2³², since an input plus a weight fits int16."""
    if product.dot.accumulator == FLOAT32:
        return product.replace(may_factor=True)
    x, weights = product.input.take(-2, 0), product.weights.take(-3, 0).without_repeats().array()
    third, shape = x.shape[-1] // 6 * 2, product.output.shape
    body = Load(x.slice(-1, 0, third)).cast(INT32) * Load(x.slice(-1, third, third)).cast(INT32)
    rows = View.empty(shape[:-1], INT32)
    builder.emit(Reduce(output=rows, value=0 - Accumulator(INT32), kind="sum", extents=(third,), body=body))
    columns = np.einsum("...ij,...ij->...j", weights[..., :third, :], weights[..., third : 2 * third, :], dtype=INT32)
    value = product.value + Load(rows.insert_axis(-1, shape[-1])) + Load(View.constant(-columns).broadcast_to(shape))
    return recast(product, ExactlyFactored, value=value, third=third)


def _last_places(builder: Builder, conv: Winograd, tiles: Shape, axis: int, is_input: bool) -> View | None:
    """Of each tile's outputs, or of its inputs for each group of taps. None if no tile reaches past them."""
    form, window, extent, period = conv.forms[axis], conv.windows[axis], conv.output.shape[1 + axis], conv.period(axis)
    has_spare_taps = is_input and form.groups * form.taps > window.size
    if not is_open(extent % period) and extent % period == 0 and not has_spare_taps:
        return None
    whole = (*tiles, *(form.groups for form in conv.forms)) if is_input else tiles
    shape = tuple(count if own in (1 + axis, 3 + axis, 5 + axis) else 1 for own, count in enumerate(whole))
    # The count of outputs in each phase, which is never negative, so that the division rounds down.
    counts = (extent + window.dilation - 1 - position(shape, 3 + axis)) / window.dilation
    last = minimum(counts - position(shape, 1 + axis) * form.outputs, form.outputs) - 1
    if is_input:
        last = select(last < 0, last, last + window.size - 1 - position(shape, 5 + axis) * form.taps)
    return builder.table(shape, last).broadcast_to(whole)
