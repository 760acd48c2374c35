"""Packs a product's weights, scales and tables in the order in which its tiles read them."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from delegate.backend import Blob
from delegate.graph import Array, DType, Shape
from delegate.lowering import Constant, Load, Map, Storage, View, dense_strides

from ...codegen.tiles import Tiles
from ...codegen.vector import INT8, INT32
from ...runtime.executable import PACKED_WEIGHTS
from ...target import Target
from ..loop_nest import Axis
from ..packing import BlobStorage, aligned_constant, pack_tables, weight_copies
from .layout import Factored, Layout, Product
from .narrow import narrowed
from .saturation import SIGNS, take_corrections


class Corrections(NamedTuple):
    """The tables that `saturation.corrected` reads."""

    bounds: View
    lists: View
    offsets: View
    signs: View


class PackedLayout(Layout):
    """A layout with its packed operands, and the axes along which a tile moves through them."""

    def __init__(self, product: Product, target: Target, tiles: Tiles) -> None:
        super().__init__(product, target, tiles)
        self.constants = Constants(self)
        per_block = {view: view.strides[self.lead] for view in self.constants.by_block}
        self.block_axis = Axis(self.blocks.count, per_block)
        self.other_axes = [axis for axis in self._shared_axes if axis is not self.pixels]
        self.bank_axes = [
            Axis(axis.extent, {**axis.strides, **{view: blocks * size for view, size in per_block.items()}})
            for axis in self._axes
            if (blocks := axis.stride(self._bank) * self.blocks.count)
        ]


class Constants:
    """A product's packed weights, scales and tables."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.preparation: list[Map] = []
        """Primitives that must run first, to pack weights that are not constant."""
        (self.packed, self.corrections), self.tables = self._pack_weights(), self._pack_tables()
        self.scales = layout.product.scales and self._pack_scales(layout.product.scales.array())
        self.by_block = [
            x for x in (self.packed, self.tables, self.scales, self.corrections and self.corrections.bounds) if x
        ]
        self.views = [*self.by_block, *(self.corrections or ())]

    def _pack_weights(self) -> tuple[View, Corrections | None]:
        layout = self._layout
        banks, taps = layout.banks, layout.weights.shape[layout.lead : -2]
        shape = (*banks, layout.blocks.count, *taps, layout.steps, layout.blocks.lanes, layout.group)
        if not layout.weights.is_constant:
            return self._fill(View.empty(shape, layout.dot.weight)), None
        dtype = INT8 if layout.bits else layout.dot.weight
        if packing := layout.packing():
            blob = PACKED_WEIGHTS[packing] = PACKED_WEIGHTS.get(packing) or Blob.of(self._content(shape, dtype))
            storage: Storage = BlobStorage(blob.data.size, blob.data, blob=blob, packing=packing)
        else:
            storage = View.constant(self._content(shape, dtype)).storage
        shape = (*shape[:-3], layout.steps // layout.steps_per_byte, *shape[-2:])
        packed = View(storage, dtype, shape, dense_strides(shape))
        return packed, self._corrections_after(packed) if storage.nbytes > packed.size * dtype.itemsize else None

    def _content(self, shape: Shape, dtype: DType) -> Array:
        """The bytes of the weights, and then those of any corrections."""
        layout = self._layout
        packed = self._fill(aligned_constant(shape, dtype)).array()
        if layout.dot.in_halves:
            halves = packed.reshape(-1, layout.width, 2, 2)
            halves.reshape(-1)[...] = halves.swapaxes(1, 2).reshape(-1)
        by_register = -1, layout.depth, layout.tile.vectors, layout.target.vector_bytes
        corrections = layout.dot.saturates and take_corrections(packed.reshape(by_register), layout.folds)
        parts = [narrowed(packed, layout.bits, layout.target) if layout.bits else packed, *(corrections or ())]
        return np.concatenate([part.reshape(-1).view(np.uint8) for part in parts]) if corrections else parts[0]

    def _corrections_after(self, packed: View) -> Corrections:
        layout = self._layout
        shape = (*layout.banks, layout.blocks.count, layout.tile.vectors)
        bounds = View(packed.storage, INT32, shape, dense_strides(shape), packed.size // INT32.itemsize)
        lists = View(packed.storage, np.dtype(np.uint16), (), (), 2 * (bounds.offset + bounds.size + 1))
        steps = np.minimum(np.arange(layout.steps) * layout.group, layout.run - layout.group)
        walks = [*(np.arange(extent) * stride for extent, stride in layout.taps), steps, np.arange(0, layout.group, 4)]
        offsets = functools.reduce(np.add.outer, walks).ravel()
        return Corrections(bounds, lists, View.constant(offsets, INT32), View.constant(SIGNS))

    def _pack_scales(self, scales: Array) -> View:
        """[*banks, blocks of channels, blocks of weights, lanes], as float16 if that loses nothing."""
        layout = self._layout
        with np.errstate(over="ignore"):
            halves = scales.astype(np.float16)
        stored = halves if layout.target.has_half_floats and np.array_equal(halves, scales) else scales
        return View.constant(layout.blocks.spread(stored).swapaxes(0, 1)[(None,) * layout.lead])

    def _fill(self, packed: View) -> View:
        layout = self._layout
        weights = layout.weights
        if layout.chunk_steps > 1 and (again := layout.overlap):
            weights = View.constant(np.insert(weights.array(), [again.stop] * len(again), 0, axis=-2))
        copies = weight_copies(weights, packed.move_axis(layout.lead, -4), layout.blocks, layout.tail_overlaps)
        for destination, source in copies:
            if destination.size and not packed.is_constant:
                value = Constant(0, packed.dtype) if source is None else Load(source)
                self.preparation.append(Map(output=destination, value=value, nodes=layout.product.nodes))
            elif destination.size and source is not None:
                destination.array()[...] = source.array()
        return packed

    def _pack_tables(self) -> View:
        """Pack the per-channel tables as [*banks, blocks, registers, rows, lanes]. Row 0 initialises the sums."""
        layout = self._layout
        bias = layout.epilogue.bias
        if layout.has_open_weights:
            zeros = aligned_constant((layout.tile.vectors, 1, layout.width), bias.dtype)
            return zeros.broadcast_to((*layout.banks, layout.blocks.count, *zeros.shape))
        if layout.product.input_zero_point:
            bias = (bias - layout.product.input_zero_point * self._weight_sums()).astype(bias.dtype)

        def by_block(values: Array) -> Array:
            return layout.blocks.spread(np.broadcast_to(values, (*layout.banks, values.shape[-1])))

        def in_registers(values: Array) -> Array:
            return values.reshape(*layout.banks, layout.blocks.count, layout.tile.vectors, layout.width)

        start = np.zeros((*by_block(bias).shape, layout.folds), bias.dtype)
        start[..., 0] = by_block(bias)
        tables = [in_registers(start)]
        if isinstance(layout.product, Factored):
            tables += [in_registers(by_block(values)) for values in layout.product.column_tables]
        if scaling := layout.epilogue.scaling:
            tables += scaling.tables(
                layout.target,
                lambda values: in_registers(
                    np.tile(by_block(values).reshape(*layout.banks, -1, layout.width // layout.folds), layout.folds)
                ),
            )
        return pack_tables(tables)

    def _weight_sums(self) -> Array:
        layout = self._layout
        weights, scales = layout.weights.array(), layout.product.scales
        if scales is None:
            return layout.over_depth(weights)
        return np.asarray(
            (weights.reshape(scales.shape[0], -1, scales.shape[1]).sum(1, np.int32) * scales.array()).sum(0)
        )
