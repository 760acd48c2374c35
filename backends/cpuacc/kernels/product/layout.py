"""How a product is cut into register tiles, and its weights and tables packed to suit."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash

from delegate.backend import Blob
from delegate.graph import Array, DType, Shape, Varying
from delegate.lowering import Constant, Load, Map, Storage, View, dense_strides
from delegate.lowering.primitives import Contraction

from ...codegen.instructions import Dot
from ...codegen.vector import FLOAT32, INT8, INT32, power_of_two
from ...runtime.executable import PACKED_WEIGHTS
from ...target import Target
from ..epilogue import Epilogue
from ..loop_nest import SINGLE, Axis, axes_of
from ..packing import LEAST_BLOB_BYTES, BlobStorage, Blocks, aligned_constant, pack_tables, weight_copies
from .narrow import narrowed
from .saturation import SIGNS, take_corrections
from .tiles import Tile, best_tiles

_MANY_PIXELS = 16
_SCATTERED_PIXELS_PENALTY = 1.15  # the model of a core does not count what it costs to leave a cache line
# A tile's width decides how weights are packed. So that shapes share one copy, a width that is in use may be slower by:
_SHARING_ALLOWANCE, _RESIZING_ALLOWANCE = 1.05, 1.35
_UNCACHED_BYTES, _UNCACHED_BYTES_PER_CYCLE = 1 << 20, 12  # such weights come no faster, whatever the tile


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Contraction):
    """input [..., *taps, run] by weights [..., *taps, run, channels]; the run is dense, and of the dot's type.

    Weights with a zero point, or not constant, have been brought to a form that the dot takes as it is.
    """

    dot: Dot
    approximate: bool = False
    useful_macs: int = 0
    """If set, those of the convolution that this product stands in for."""
    streamed: bool = False
    """Whether the model has too many weights for the caches, so that these come from memory in each run."""
    bits: int | None = None
    """If set, constant int8 weights need no more than these, and may be stored in them."""
    scales: View | None = None
    """float32 [blocks, channels]. If set, the sums over equal parts of the one axis of taps are scaled by these."""

    @property
    def is_summed_in_parts(self) -> bool:
        """Whether each tap has sums of its own, which are then added up."""
        return self.scales is not None or self.dot.most_products is not None

    @property
    def macs(self) -> int:
        return self.useful_macs or self.output.size * math.prod(self.input.shape[self.output.rank - 1 :])


class Corrections(NamedTuple):
    """The tables that `saturation.corrected` reads."""

    bounds: View
    lists: View
    offsets: View
    signs: View


class Layout:
    """The tile of a product, the axes that it moves along, and the packed operands.

    A bank is one set of weights: there are several for groups, or for a batch of matrices. A step is one dot
    instruction's share of the run. Where few channels would leave lanes idle, each has `folds` lanes, for neighbouring
    products, which are added up at the end.
    """

    def __init__(self, product: Product, target: Target, varying: Varying) -> None:
        self.product, self.dot, self.target, self.varying = product, product.dot, target, varying
        x, weights, (*leading, channels) = product.input, product.weights, product.output.shape
        self.lead, self.run = len(leading), x.shape[-1]
        self.taps = list(zip(x.shape[self.lead : -1], x.strides[self.lead : -1], strict=True))
        self._banks = tuple(extent if stride else 1 for extent, stride in zip(leading, weights.strides, strict=False))
        self._weights = weights.restride((*self._banks, *weights.shape[self.lead :]), weights.strides)
        self.epilogue = Epilogue(
            product.output, product.value, target, self._per_channel, self._bound, product.approximate, pixel_terms=True
        )

        self.width = target.vector_bytes // self.dot.accumulator.itemsize
        self.folds = 1
        if (self.dot.group > 1 or self.dot.accumulator == FLOAT32) and not product.is_summed_in_parts:
            most = self.width // power_of_two(channels)
            self.folds = max(min(most, 1 << max(self.run // self.dot.group, 1).bit_length() - 1), 1)
        self.group = self.dot.group * self.folds
        self.steps = -(-self.run // self.group)
        self.depth = self.steps * math.prod(extent for extent, _ in self.taps)
        self.tail_overlaps = self.dot.accumulator != FLOAT32 and self.run > self.group  # 0 * infinity is not 0

        self.bits = self._stored_bits()
        """None if the weights are stored as the dot takes them."""
        self.steps_per_byte = 8 // (self.bits or 8)

        self.input = x.restride(leading, x.strides[: self.lead])
        bank = View.empty(self._banks, INT32).broadcast_to(tuple(leading))  # stands for the bank's number
        axes = axes_of([*self.epilogue.views, self.input, bank], range(self.lead))
        shared = [axis for axis in axes if not axis.stride(bank)]
        self._varying_axes = {Varying.NONE: [], Varying.BATCH: axes[:1], Varying.ALL: axes}[varying]
        self._weights_hash = self._hash_of_weights()
        self.pixels, self.tile = self._choose_tile(shared, -(-channels * self.folds // self.width))
        lanes = self.tile.vectors * self.width
        self.blocks = Blocks(channels, min(channels, lanes), lanes // self.folds)

        self.preparation: list[Map] = []
        """What must run first, to pack weights that are not constant."""
        (self.packed, self.corrections), self.tables = self._pack_weights(), self._pack_tables()
        self.scales = product.scales and self._pack_scales(product.scales.array())
        by_block = self.packed, self.tables, self.scales, self.corrections and self.corrections.bounds
        per_block = {view: view.strides[self.lead] for view in by_block if view}
        self.constants = [*per_block, *(self.corrections or ())]
        self.block_axis = Axis(self.blocks.count, per_block)
        self.other_axes = [axis for axis in shared if axis is not self.pixels]
        self.bank_axes = [
            Axis(axis.extent, {**axis.strides, **{view: blocks * size for view, size in per_block.items()}})
            for axis in axes
            if (blocks := axis.stride(bank) * self.blocks.count)
        ]

    def _stored_bits(self) -> int | None:
        if self.product.bits is None or math.prod(self._banks) > 1:
            return None
        fitting = next(bits for bits in (2, 4, 8) if bits >= self.product.bits and self.steps * bits % 8 == 0)
        return fitting if fitting < 8 * self.dot.weight.itemsize else None

    def _choose_tile(self, axes: list[Axis], vectors: int) -> tuple[Axis, Tile]:
        """The axis that holds a tile's pixels, and the tile."""

        def tiles_for(extent: int | None) -> tuple[Tile, ...]:
            spare = self.dot.spare_registers
            return best_tiles(self.target, extent, vectors, self.depth, self.epilogue.instructions, spare)

        usual_width = min(tiles_for(None), key=lambda tile: tile.cycles).vectors
        is_fixed = self.varying is Varying.NONE and not self.product.streamed
        allowance = _SHARING_ALLOWANCE if is_fixed else _RESIZING_ALLOWANCE
        nbytes, pixels = vectors * self.depth * self.target.vector_bytes, math.prod(axis.extent for axis in axes)
        is_uncached = self._weights_hash and (self.product.streamed or nbytes > _UNCACHED_BYTES)
        least = nbytes / _UNCACHED_BYTES_PER_CYCLE / pixels if is_uncached else 0
        options: list[tuple[tuple[float, bool, float], Axis, Tile]] = []
        for position, axis in enumerate(reversed(axes or [SINGLE])):
            # A tile is not fitted to an extent that varies, so that other shapes share the code.
            extent = None if axis in self._varying_axes and axis.extent >= _MANY_PIXELS else axis.extent
            for tile in tiles_for(extent):
                cycles = tile.cycles * (_SCATTERED_PIXELS_PENALTY if position else 1)
                cost = max(cycles, least) / (allowance if self._packing(tile.vectors) in PACKED_WEIGHTS else 1)
                options.append(((cost, cycles < least and tile.vectors != usual_width, cycles), axis, tile))
        return min(options, key=lambda option: option[0])[1:]

    def _hash_of_weights(self) -> str | None:
        """None for weights that get no blob."""
        weights = self._weights
        if not weights.is_constant or weights.size * self.dot.weight.itemsize < LEAST_BLOB_BYTES:
            return None
        assert weights.storage.data is not None
        return xxhash.xxh3_128_hexdigest(weights.storage.data.data)

    def _packing(self, tile_width: int) -> str:
        """A hash of all that the packed weights depend on."""
        if self._weights_hash is None:
            return ""
        kind = self.dot.weight.str, self.bits, self.dot.saturates
        form = self.lead, kind, self.group, self.tail_overlaps, self.width * tile_width, self.folds
        _, dtype, *walk = self._weights
        return xxhash.xxh3_128_hexdigest(repr((self._weights_hash, dtype.str, walk, form)).encode())

    def _per_channel(self, view: View) -> Array | None:
        walks = zip(view.shape, view.strides, self._banks, strict=False)
        if not view.is_constant or any(stride and extent > banks for extent, stride, banks in walks):
            return None
        return view.restride((*self._banks, view.shape[-1]), view.strides).array()

    def _over_depth(self, values: Array) -> Array:
        return np.asarray(values.sum(tuple(range(self.lead, values.ndim - 1)), np.int64))

    def _weight_sums(self) -> Array:
        weights, scales = self._weights.array(), self.product.scales
        if scales is None:
            return self._over_depth(weights)
        return np.asarray(
            (weights.reshape(scales.shape[0], -1, scales.shape[1]).sum(1, np.int32) * scales.array()).sum(0)
        )

    def _bound(self) -> Array:
        if not self._weights.is_constant or self.product.input.dtype.itemsize > 1:
            return np.array(np.inf)
        return 255 * self._over_depth(np.abs(self._weights.array().astype(np.int16)))

    def _pack_weights(self) -> tuple[View, Corrections | None]:
        banks, taps = self._banks, self._weights.shape[self.lead : -2]
        shape = (*banks, self.blocks.count, *taps, self.steps, self.blocks.lanes, self.group)
        if not self._weights.is_constant:
            return self._fill(View.empty(shape, self.dot.weight)), None
        dtype = INT8 if self.bits else self.dot.weight
        if packing := self._packing(self.tile.vectors):
            blob = PACKED_WEIGHTS[packing] = PACKED_WEIGHTS.get(packing) or Blob.of(self._content(shape, dtype))
            storage: Storage = BlobStorage(blob.data.size, blob.data, blob=blob, packing=packing)
        else:
            storage = View.constant(self._content(shape, dtype)).storage
        shape = (*shape[:-3], self.steps // self.steps_per_byte, *shape[-2:])
        packed = View(storage, dtype, shape, dense_strides(shape))
        return packed, self._corrections_after(packed) if storage.nbytes > packed.size * dtype.itemsize else None

    def _content(self, shape: Shape, dtype: DType) -> Array:
        """The bytes of the weights, and then those of any corrections."""
        packed = self._fill(aligned_constant(shape, dtype)).array()
        by_register = -1, self.depth, self.tile.vectors, self.target.vector_bytes
        corrections = self.dot.saturates and take_corrections(packed.reshape(by_register), self.folds)
        parts = [narrowed(packed, self.bits) if self.bits else packed, *(corrections or ())]
        return np.concatenate([part.reshape(-1).view(np.uint8) for part in parts]) if corrections else parts[0]

    def _corrections_after(self, packed: View) -> Corrections:
        shape = (*self._banks, self.blocks.count, self.tile.vectors)
        bounds = View(packed.storage, INT32, shape, dense_strides(shape), packed.size // INT32.itemsize)
        lists = View(packed.storage, np.dtype(np.uint16), (), (), 2 * (bounds.offset + bounds.size + 1))
        steps = np.minimum(np.arange(self.steps) * self.group, self.run - self.group)
        walks = [*(np.arange(extent) * stride for extent, stride in self.taps), steps, np.arange(0, self.group, 4)]
        offsets = functools.reduce(np.add.outer, walks).ravel()
        return Corrections(bounds, lists, View.constant(offsets, INT32), View.constant(SIGNS))

    def _pack_scales(self, scales: Array) -> View:
        """[*banks, blocks of channels, blocks of weights, lanes], as float16 if that loses nothing."""
        with np.errstate(over="ignore"):
            halves = scales.astype(np.float16)
        stored = halves if self.target.has_half_floats and np.array_equal(halves, scales) else scales
        return View.constant(self.blocks.spread(stored).swapaxes(0, 1)[(None,) * self.lead])

    def _fill(self, packed: View) -> View:
        copies = weight_copies(self._weights, packed.move_axis(self.lead, -4), self.blocks, self.tail_overlaps)
        for destination, source in copies:
            if destination.size and not packed.is_constant:
                value = Constant(0, packed.dtype) if source is None else Load(source)
                self.preparation.append(Map(output=destination, value=value, nodes=self.product.nodes))
            elif destination.size and source is not None:
                destination.array()[...] = source.array()
        return packed

    def _pack_tables(self) -> View:
        """[*banks, blocks, registers, rows, lanes]. Row 0 is what the sums start from."""
        bias = self.epilogue.bias
        if self.product.input_zero_point:
            bias = (bias - self.product.input_zero_point * self._weight_sums()).astype(bias.dtype)

        def by_block(values: Array) -> Array:
            return self.blocks.spread(np.broadcast_to(values, (*self._banks, values.shape[-1])))

        def in_registers(values: Array) -> Array:
            return values.reshape(*self._banks, self.blocks.count, self.tile.vectors, self.width)

        start = np.zeros((*by_block(bias).shape, self.folds), bias.dtype)
        start[..., 0] = by_block(bias)
        tables = [in_registers(start)]
        if scaling := self.epilogue.scaling:
            tables += scaling.tables(self.target, lambda values: in_registers(np.tile(by_block(values), self.folds)))
        return pack_tables(tables)
