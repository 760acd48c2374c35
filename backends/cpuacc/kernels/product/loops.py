"""The order in which a product's tiles are taken, which decides what stays in the cache.

A pass takes all pixels through some of the blocks of channels, so that those weights are read from memory only once.
"""

from __future__ import annotations

import itertools
import math

from delegate.sizes import example, is_open

from ...codegen import memory
from ...codegen.vector import FLOAT32, INT64, Code, Index, Pointer
from ..loop_nest import TASK_CYCLES, Tasks, Tiling, Work, axis_at, move, start
from .constants import PackedLayout
from .digits import DigitWriter
from .factored_sums import ExactlyFactoredWriter, FactoredWriter
from .layout import ExactlyFactored, Factored, InDigits, Product
from .matrix_sums import MatrixWriter
from .narrow import widened
from .skipping import SkippingWriter
from .sums import TileWriter

_WEIGHT_BYTES_PER_PASS = 256 << 10  # so many stay in L2 during a pass
_CACHED_INPUT_BYTES = 512 << 10  # an input this small stays in L2 too, so many short passes are cheap
_ARM_WEIGHT_BYTES_PER_PASS = 16 << 10  # these stay in L1, since small cores read L2 slowly
_FETCHING_TILES = 8
_FEW_TILES = 8
_MOST_TILES_WITHOUT_PANEL = 2  # with so few tiles, each widens narrow weights as it reads them
_WRITERS: dict[type[Product], type[TileWriter]] = {
    ExactlyFactored: ExactlyFactoredWriter,
    Factored: FactoredWriter,
    InDigits: DigitWriter,
}


def write_product(code: Code, layout: PackedLayout) -> Work:
    banks, others, packed = layout.bank_axes, layout.other_axes, layout.constants.packed
    pixels = Tiling(layout.pixels, layout.tile.pixels)
    channels = Tiling(axis_at(layout.epilogue.views, -1), layout.blocks.size)
    tile_cycles = layout.tile.cycles * example(pixels.axis.extent) / example(pixels.count) / example(channels.count)
    tiles = example(pixels.count * math.prod(axis.extent for axis in others))
    per_pass = _blocks_per_pass(layout, tiles * example(math.prod(axis.extent for axis in banks)), tile_cycles)
    within = Tasks.sized([*(axis.extent for axis in others), pixels.count], tile_cycles * per_pass, inner=1)
    counts = [*(axis.extent for axis in banks), channels.count, *within.counts]
    grains = [*[1] * len(banks), per_pass, *within.grains]

    # Threads split the outermost loop, and each reads the whole of whatever that loop does not move.
    pixels_first = bool(banks) and example(layout.input.storage.nbytes - 2 * packed.storage.nbytes) > 0
    turn = len(banks) + 1 if pixels_first else 0
    if pixels_first:
        grains[-1] = min(grains[-1], -(-example(pixels.count) // 4))
    tasks = Tasks(counts[turn:] + counts[:turn], grains[turn:] + grains[:turn])

    # Large weights come from memory. While a pass runs, each of its tiles prefetches a share of the next pass's. A
    # single tile of vectors reads them as one stream, and prefetches only if the model is too large for the caches.
    several_passes = (banks or per_pass < example(channels.count)) and not pixels_first
    sharers = _FETCHING_TILES if is_open(layout.product.output.size) else min(tiles, _FETCHING_TILES)
    is_large = layout.product.streamed or example(packed.storage.nbytes) > _WEIGHT_BYTES_PER_PASS
    is_lone = tiles == 1 and not layout.tile.matrices
    has_slack = sharers >= layout.tile.vectors or layout.tile.matrices
    fetches = several_passes and is_large and has_slack and not is_lone
    step_size = layout.blocks.lanes * layout.group // layout.steps_per_byte
    share = -(-step_size // sharers)
    has_panel = layout.bits and (tiles > _MOST_TILES_WITHOUT_PANEL or layout.tile.matrices)
    panel = _Panel(code, layout, per_pass) if has_panel else None
    writer: MatrixWriter | TileWriter
    if layout.tile.matrices:
        writer = MatrixWriter(code, layout, share)
    else:
        # A recent Zen reads floats faster when its own prefetcher is left alone.
        streams = layout.product.streamed and not (layout.target.is_recent_zen and packed.dtype == FLOAT32)
        end = code.address(packed.restride((), (), packed.size - 1)) if is_lone and streams else None
        kind = _WRITERS.get(type(layout.product), TileWriter)
        kind = SkippingWriter if layout.product.skips_zeros and layout.folds == 1 else kind
        writer = kind(code, layout, share, None if panel else layout.bits, end)

    origin = start(code, [*layout.epilogue.views, layout.input, *layout.constants.views])
    with layout.epilogue.rounding(code), writer.prepared(), tasks.each(code) as ranges:
        *outer_ranges, tile_range = ranges[-turn:] + ranges[:-turn]
        block_range = outer_ranges.pop(len(banks))
        for axis, (index, _) in zip((*banks, *others), outer_ranges, strict=True):
            origin = move(origin, axis, index)
        if panel:
            panel.hold(origin[packed], *block_range)
        if is_lone and layout.product.streamed:
            memory.start_stream(origin[packed].moved(block_range[0] * layout.block_axis.stride(packed)))
        earlier_tiles = outer_ranges[-1][0] * code.parameter(pixels.count) if others and fetches else 0
        with code.loop(*tile_range) as tile:
            at_tile = move(origin, pixels.axis, pixels.first(code, tile.index), fixed=True)
            with code.loop(*block_range) as block:
                cursor = move(at_tile, layout.block_axis, block.index, fixed=True)
                cursor = move(cursor, channels.axis, channels.first(code, block.index))
                ahead = None
                if fetches:
                    sharer = code.as_index(tile.index + earlier_tiles) & _FETCHING_TILES - 1
                    next_pass = cursor[packed].moved(code.parameter(per_pass * layout.block_axis.strides[packed]))
                    ahead = next_pass.moved(sharer * (layout.depth * share))
                if panel:
                    cursor = {**cursor, packed: panel.block(block.index - block_range[0])}
                writer.write(cursor, ahead)
    return Work(tasks.count, tile_cycles * example(math.prod(counts)))


class _Panel:
    """The narrow weights of one pass, widened in scratch memory once for all its tiles."""

    def __init__(self, code: Code, layout: PackedLayout, blocks: int) -> None:
        self._code, self._layout = code, layout
        self._step_size = layout.blocks.lanes * layout.group
        self._memory = code.scratch(layout.dot.weight, blocks * layout.depth * self._step_size)
        self._first_block = code.local(INT64)
        self._first_block.store(code.as_index(-1))

    def hold(self, weights: Pointer, first: Index, end: Index) -> None:
        """Fill the panel with these blocks, unless the previous task already did."""
        code, layout, size = self._code, self._layout, self._step_size
        assert layout.bits is not None
        lanes, rows = size // layout.tile.vectors, layout.depth // layout.steps_per_byte
        with code.when(self._first_block.load().apply("not_equal", first)):
            self._first_block.store(code.as_index(first))
            weights = weights.moved(first * (rows * size))
            with code.loop(0, (end - first) * rows) as row:
                source, wide = (
                    weights.moved(row.index * size),
                    self._memory.moved(row.index * (size * layout.steps_per_byte)),
                )
                for start_lane, field in itertools.product(range(0, size, lanes), range(layout.steps_per_byte)):
                    stored = source.moved(start_lane).load(lanes)
                    wide.moved(field * size + start_lane).store(widened(stored, field, layout.bits, wide.dtype))

    def block(self, index: Index) -> Pointer:
        return self._memory.moved(index * (self._layout.depth * self._step_size))


def _blocks_per_pass(layout: PackedLayout, tiles: int, tile_cycles: float) -> int:
    blocks = example(layout.blocks.count)
    input_stays = example(layout.input.storage.nbytes) <= _CACHED_INPUT_BYTES
    nbytes = blocks * example(layout.depth) * layout.tile.vectors * layout.target.vector_bytes
    large = nbytes * example(math.prod(axis.extent for axis in layout.bank_axes)) > _WEIGHT_BYTES_PER_PASS
    budget = _WEIGHT_BYTES_PER_PASS // (8 if input_stays and large else 1)
    if layout.target.is_arm and input_stays:
        budget = _ARM_WEIGHT_BYTES_PER_PASS
    passes = -(-nbytes // budget)
    if tiles < _FEW_TILES:  # too few to share among threads, so split the channels instead
        passes = max(passes, min(int(blocks * tile_cycles * tiles / TASK_CYCLES), _FEW_TILES))
    return -(-blocks // passes)
