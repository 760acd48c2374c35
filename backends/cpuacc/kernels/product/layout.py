"""How a product is cut into register tiles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
import xxhash

from delegate.backend.sources import source_hash
from delegate.fields import dataclass
from delegate.graph import Array
from delegate.lowering import View
from delegate.lowering.primitives import Contraction
from delegate.sizes import assume, example, is_open

from ... import __name__ as backend_package
from ...codegen.instructions import Dot
from ...codegen.matrices import MOST_ROWS
from ...codegen.tiles import Tiles
from ...codegen.vector import FLOAT16, FLOAT32, INT32, power_of_two
from ...target import Target
from ..epilogue import Epilogue
from ..loop_nest import SINGLE, Axis, axes_of
from ..packing import LEAST_BLOB_BYTES, UNCACHED_BYTES, UNCACHED_BYTES_PER_CYCLE, Blocks
from .tiles import Tile, best_tiles, digit_tiles, factored_tiles, matrix_tiles, paired_tiles, skipping_tiles

_Way = Literal["vectors", "pairs", "matrices"]
_MANY_PIXELS = 16
# Open sizes need this many pixels to use the tile that is best for large counts.
_LEAST_OPEN_PIXELS = {"vectors": 2, "pairs": 16, "matrices": 128}
_FEW_PIXELS = 4
_LEAST_MATRIX_PRODUCTS = 200_000  # fewer do not repay the setup of the matrix registers
_SCATTERED_PIXELS_PENALTY = 1.15  # the cost model does not count crossing cache lines
# A tile's width decides how weights are packed. So that all shapes share one packed copy, they use the width that is
# best for many pixels, unless it is slower by these factors: for weights that overflow the cache, and for smaller ones.
_LARGE_ALLOWANCE, _SMALL_ALLOWANCE = 1.35, 1.05


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Product(Contraction):
    """input [..., *taps, run] by weights [..., *taps, run, channels]; the run is dense, and of the dot's type.

    Weights that have a zero point or are not constant have already been converted to the form that the dot takes.
    """

    dot: Dot
    approximate: bool = False
    useful_macs: int = 0
    """If set, the multiply-adds of the convolution that this product replaces."""
    streamed: bool = False
    """Whether the model has too many weights for the caches, so that these come from memory in each run."""
    is_matrix: bool = False
    """Whether it is a matrix product rather than a convolution, so that its weights may also get a single row."""
    may_factor: bool = False
    """Whether the method of `factoring.py` pays, should the weights allow it."""
    skips_zeros: bool = False
    """Whether many of the inputs are likely to be zero, and the weights are finite."""
    bits: int | None = None
    """If set, the constant int8 weights fit in this many bits, and may be stored so."""
    scales: View | None = None
    """float32 [blocks, channels]. If set, the sums over equal parts of the one axis of taps are scaled by these."""

    @property
    def banks(self) -> tuple[int, ...]:
        """The output's leading extents, with 1 where the weights stay the same."""
        axes = zip(self.output.shape[:-1], self.weights.strides, strict=False)
        return tuple(extent if stride else 1 for extent, stride in axes)

    @property
    def is_summed_in_parts(self) -> bool:
        """Whether each tap has sums of its own, which are then added up."""
        return self.scales is not None or self.dot.most_products is not None

    @property
    def macs(self) -> int:
        return self.useful_macs or self.output.size * math.prod(self.input.shape[self.output.rank - 1 :])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Factored(Product):
    """A product whose operands `factoring.py` has scaled and cut into thirds. Its last taps are the three thirds."""

    column_tables: tuple[Array, ...]
    """What each column's factored sums start from, and the scale that restores them."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class InDigits(Factored):
    """A product whose inputs `digits.py` has cut into bytes. A third table starts the sums of the top byte."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExactlyFactored(Product):
    """An int16 product that is factored without scaling. Its `value` subtracts the row and column terms."""

    third: int
    """The length of a third of the run. The first third is paired with the second."""


class Layout:
    """The tile of a product, and how its sums and channels are cut. `PackedLayout` adds the packed operands.

    A bank is one set of weights: there are several for groups, or for a batch of matrices. A step is one dot
    instruction's share of the run. Where few channels would leave lanes idle, each has `folds` lanes, for neighbouring
    products, which are added up at the end. A chunk is the steps that a matrix instruction takes at once, or else one.
    """

    def __init__(self, product: Product, target: Target, tiles: Tiles) -> None:
        self.product, self.dot, self.target = product, product.dot, target
        x, weights, (*leading, channels) = product.input, product.weights, product.output.shape
        self.lead, self.run = len(leading), int(x.shape[-1])
        self.taps = list(zip(x.shape[self.lead : -1], x.strides[self.lead : -1], strict=True))
        self.banks = product.banks
        self.weights = weights.restride((*self.banks, *weights.shape[self.lead :]), weights.strides)
        self.has_open_weights = not weights.is_constant and is_open(channels, *self.banks)
        """If the weights' shape is open, all blocks and banks share the same tables."""
        channels = channels if self.has_open_weights else int(channels)
        self.epilogue = Epilogue(
            product.output,
            product.value,
            target,
            self._per_channel,
            self._bound,
            product.approximate,
            pixel_terms=True,
            in_float16=self.dot.accumulator == FLOAT16 and not product.is_summed_in_parts,
        )

        self.input = x.restride(leading, x.strides[: self.lead])
        bank = View.empty(self.banks, INT32).broadcast_to(tuple(leading))  # stands for the bank's number
        axes = axes_of([*self.epilogue.views, self.input, bank], range(self.lead))
        shared = [axis for axis in axes if not axis.stride(bank)]
        self._axes, self._shared_axes, self._bank = axes, shared, bank
        self.keeps_totals = product.scales is not None and target.is_recent_zen
        """Whether the totals over the parts stay in registers, for which the tile is half as large."""
        self._weights_hash = self._hash_of_weights()
        self.width = target.vector_bytes // self.dot.accumulator.itemsize
        way = min(self._ways(shared), key=lambda way: self._cut(shared, channels, way)[1].cycles)
        self.pixels, self.tile = self._cut(shared, channels, way)
        self.keeps_totals |= target.is_arm and self.tile.pixels == 1  # such a tile leaves room for them anyway
        if way == "vectors":
            self.tile = self.tile._replace(pixels=tiles.length(self.pixels.extent, self.tile.pixels))
        else:  # a lower tile would need its weights packed in another way
            assume(self.pixels.extent >= self.tile.pixels)
        lanes = self.tile.vectors * self.width
        self.blocks = Blocks(channels, tiles.length(channels, lanes // self.folds), lanes // self.folds)

    def _ways(self, axes: list[Axis]) -> Iterator[_Way]:
        yield "vectors"
        product, rows = self.product, max((example(axis.extent) for axis in axes), default=1)
        if not self.weights.is_constant or product.is_summed_in_parts or rows < _FEW_PIXELS:
            return
        is_whole = self.run % self.dot.group == 0 if self.dot.accumulator == FLOAT32 else self.run >= self.dot.group
        # With few pixels, reading the weights is the bottleneck.
        pixels = example(math.prod(axis.extent for axis in axes))
        if self.dot.matrix and is_whole and pixels >= _MANY_PIXELS and example(product.macs) >= _LEAST_MATRIX_PRODUCTS:
            yield "matrices"
        if self.dot.accumulate_pairs and self.run >= 2 * self.dot.group:
            yield "pairs"

    def _cut(self, axes: list[Axis], channels: int, way: _Way) -> tuple[Axis, Tile]:
        """Divide the run into steps for this `way`, replacing any earlier division. Returns the pixel axis and tile."""
        self.folds = self.chunk_steps = 1
        if way == "matrices":
            self.chunk_steps = self._chunk_steps()
        elif way == "pairs":
            self.folds = 2
        elif (self.dot.group > 1 or self.dot.accumulator != INT32) and not self.product.is_summed_in_parts:
            most = 1 if is_open(channels) else self.width // power_of_two(channels)
            self.folds = max(min(most, 1 << max(self.run // self.dot.group, 1).bit_length() - 1), 1)
        self.group = self.dot.group * self.folds
        chunk = self.chunk_steps * self.group
        self.steps = -(-self.run // chunk) * self.chunk_steps
        self.depth = self.steps * math.prod(extent for extent, _ in self.taps)
        self.tail_overlaps = self.dot.accumulator.kind != "f" and self.run > chunk  # 0 * infinity is not 0
        self.bits = self._stored_bits()
        """None if the weights are stored as the dot takes them."""
        self.steps_per_byte = 8 // (self.bits or 8)
        return self._choose_tile(axes, -(-example(channels) * self.folds // self.width), way)

    def _chunk_steps(self) -> int:
        """The steps per chunk that give the fewest chunks, without reading past the end of the input's storage."""
        x, group = self.product.input, self.dot.group
        last = x.offset + sum((extent - 1) * max(stride, 0) for extent, stride in zip(x.shape, x.strides, strict=True))
        spare = x.storage.nbytes // x.dtype.itemsize - 1 - last
        longest = self.run + (0 if is_open(spare) else spare)
        steps = -(-self.run // group)
        fitting = (
            count
            for count in range(1, min(MOST_ROWS, longest // group) + 1)
            if self.dot.accumulator != FLOAT32 or steps % count == 0
        )
        return min(fitting, key=lambda count: (-(-steps // count), count))

    def _stored_bits(self) -> int | None:
        """The fewest bits that hold the weights and make a run whole bytes, if that is fewer than the dot takes."""
        if self.product.bits is None or math.prod(self.banks) > 1:
            return None
        fitting = next(bits for bits in (2, 4, 8) if bits >= self.product.bits and self.steps * bits % 8 == 0)
        return fitting if fitting < 8 * self.dot.weight.itemsize else None

    def _choose_tile(self, axes: list[Axis], vectors: int, way: _Way) -> tuple[Axis, Tile]:
        depth = example(self.depth)

        def tiles_for(extent: int | None) -> tuple[Tile, ...]:
            if way == "pairs":
                return paired_tiles(extent or 1 << 20, vectors, depth, self.epilogue.instructions)
            if way == "matrices":
                return matrix_tiles(extent or 1 << 20, vectors, depth // self.chunk_steps, self.epilogue.instructions)
            if isinstance(self.product, InDigits):
                return digit_tiles(self.target, extent, vectors, depth, self.epilogue.instructions)
            if isinstance(self.product, Factored | ExactlyFactored):
                return factored_tiles(self.target, extent, vectors, depth, self.epilogue.instructions)
            if self.product.skips_zeros:
                return skipping_tiles(self.target, extent, vectors, depth, self.epilogue.instructions)
            spare = self.dot.spare_registers + (self.target.registers // 2 + 1 if self.keeps_totals else 0)
            return best_tiles(
                self.target, extent, vectors, depth, self.epilogue.instructions, spare, self.dot.in_halves
            )

        nbytes, pixels = vectors * depth * self.target.vector_bytes, example(math.prod(x.extent for x in axes))
        is_uncached = self._weights_hash and (self.product.streamed or nbytes > UNCACHED_BYTES)
        fetching = nbytes / UNCACHED_BYTES_PER_CYCLE if is_uncached else 0
        usual, least = tiles_for(None), fetching / pixels
        if is_uncached and self.product.is_matrix and way == "vectors":  # a step of decoding shares them too
            alone = {tile.vectors: max(tile.cycles, fetching) for tile in tiles_for(1)}
            usual = tuple(tile for tile in usual if alone[tile.vectors] < _LARGE_ALLOWANCE * min(alone.values()))
        usual_width = min(usual, key=lambda tile: tile.cycles).vectors
        allowance = _LARGE_ALLOWANCE if is_uncached else _SMALL_ALLOWANCE if self._weights_hash else 1
        options: list[tuple[tuple[float, float], Axis, Tile]] = []
        for position, axis in enumerate(reversed(axes or [SINGLE])):
            extent = min(example(axis.extent), _MANY_PIXELS) if is_open(axis.extent) else axis.extent
            is_many = is_open(axis.extent) and example(axis.extent) >= _LEAST_OPEN_PIXELS[way]
            penalty = (_SCATTERED_PIXELS_PENALTY if position else 1) * (max(_FEW_PIXELS / extent, 1) if is_many else 1)
            for tile in tiles_for(None if is_many else extent):
                cycles = tile.cycles * penalty
                cost = max(cycles, least) / (allowance if tile.vectors == usual_width else 1)
                options.append(((cost, cycles), axis, tile))
        _, axis, tile = min(options, key=lambda option: option[0])
        return axis, tile

    @property
    def overlap(self) -> range:
        """The elements that the last chunk reads again, as it is shifted to end with the run. Their weights are 0."""
        chunk = self.chunk_steps * self.group
        whole = self.run // chunk * chunk
        return range(self.run - chunk, whole) if self.tail_overlaps and whole < self.run else range(0)

    def _hash_of_weights(self) -> str | None:
        """A hash of the weights, or None if they are too small or not constant, and so get no blob."""
        weights = self.weights
        if not weights.is_constant or weights.size * self.dot.weight.itemsize < LEAST_BLOB_BYTES:
            return None
        assert weights.storage.data is not None
        return xxhash.xxh3_128_hexdigest(weights.storage.data.data)

    def packing(self) -> str:
        """A hash of all that the packed weights depend on. A cached network may bring those of another release."""
        if self._weights_hash is None:
            return ""
        kind = self.dot.weight.str, self.bits, self.dot.saturates, self.dot.in_halves
        run = self.group, self.folds, self.steps, self.overlap, bool(self.overlap) and self.chunk_steps > 1
        form = source_hash(backend_package), self.lead, kind, run, self.width, self.tile.vectors
        _, dtype, shape, strides, offset = self.weights
        walk = list(map(int, (*shape, *strides, offset)))
        return xxhash.xxh3_128_hexdigest(repr((self._weights_hash, dtype.str, walk, form)).encode())

    def _per_channel(self, view: View) -> Array | None:
        walks = zip(view.shape, view.strides, self.banks, strict=False)
        if (
            self.has_open_weights
            or not view.is_constant
            or any(stride and extent != 1 and banks == 1 for extent, stride, banks in walks)
        ):
            return None
        return view.restride((*self.banks, view.shape[-1]), view.strides).array()

    def over_depth(self, values: Array) -> Array:
        return np.asarray(values.sum(tuple(range(self.lead, values.ndim - 1)), np.int64))

    def _bound(self) -> Array:
        if not self.weights.is_constant:
            return np.array(np.inf)
        widest_input = 256**self.product.input.dtype.itemsize - 1
        return np.asarray(widest_input * self.over_depth(np.abs(self.weights.array(), dtype=np.int32)))
