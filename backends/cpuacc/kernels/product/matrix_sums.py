"""Computes the sums of one tile in AMX's tile registers.

The sums reach the vector registers through scratch memory. The matrix and vector units work in parallel: the previous
tile's epilogue is interleaved with the chunks of the current tile.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from delegate.sizes import example

from ...codegen import matrices, memory
from ...codegen.vector import INT64, Code, Index, Pointer, lesser
from ..loop_nest import Cursor, move
from .constants import PackedLayout
from .results import finish, scaling_tables, table_at
from .tiles import MATRIX_SUMS

_INPUTS, _WEIGHTS = MATRIX_SUMS, MATRIX_SUMS + 2  # the first of two registers each


class MatrixWriter:
    """Writes the AMX code for the tiles of one product."""

    def __init__(self, code: Code, layout: PackedLayout, share: int) -> None:
        """Each step prefetches the next `share` elements."""
        self.code, self.layout, self._share, tile = code, layout, share, layout.tile
        self._rows = tile.pixels // tile.matrices
        self._together = min(4 // tile.vectors, tile.pixels)
        self._sums = code.scratch(layout.dot.accumulator, tile.pixels * layout.blocks.lanes)
        self._earlier = {view: code.local(INT64) for view in (*layout.epilogue.views, layout.constants.tables)}
        """The cursor of the previous tile."""
        self._finished = code.local(INT64)
        """How many of the previous tile's pixels have been through the epilogue."""

    @contextlib.contextmanager
    def prepared(self) -> Iterator[None]:
        """Wraps all the tiles of one kernel call: configures the registers, and finishes the last tile at the end."""
        code, layout = self.code, self.layout
        self._finished.store(code.as_index(layout.tile.pixels))
        self._earlier[layout.constants.tables].store(code.address(layout.constants.tables).address())
        sums, inputs = (self._rows, matrices.MOST_ROW_BYTES), (self._rows, 4 * layout.chunk_steps)
        weights = layout.chunk_steps, matrices.MOST_ROW_BYTES
        with matrices.shaped(code, [*[sums] * MATRIX_SUMS, inputs, inputs, weights, weights]):
            yield
        self._finisher(layout.tile.pixels)()

    def write(self, cursor: Cursor, ahead: Pointer | None) -> None:
        """Write the code for the tile at `cursor`, prefetching from `ahead` if it is given."""
        layout, tile = self.layout, self.layout.tile
        places = list(itertools.product(range(tile.matrices), range(tile.vectors)))
        for register, (_, vector) in enumerate(places):
            matrices.load(register, table_at(layout, cursor, vector, 0), 0)
        chunks = example(layout.depth) // layout.chunk_steps
        finish_some = self._finisher(-(-tile.pixels // chunks))
        with self._each_chunk(cursor[layout.input], 0, layout.taps) as (inputs, chunk):
            step = chunk * layout.chunk_steps
            self._multiply(inputs, cursor[layout.constants.packed].moved(step * layout.blocks.lanes * layout.group))
            if ahead:
                memory.prefetch_run(ahead.moved(step * self._share), layout.chunk_steps * self._share)
            finish_some()
        for register, (matrix, vector) in enumerate(places):
            first = self._sums.moved(matrix * self._rows * layout.blocks.lanes + vector * layout.width)
            matrices.store(register, first, layout.blocks.lanes)
        for view, place in self._earlier.items():
            place.store(cursor[view].address())
        self._finished.store(self.code.as_index(0))

    @contextlib.contextmanager
    def _each_chunk(
        self, inputs: Pointer, tap: Index, taps: Sequence[tuple[int, int]]
    ) -> Iterator[tuple[Pointer, Index]]:
        """Loop over the chunks, yielding each one's inputs and its number."""
        code, layout = self.code, self.layout
        if taps:
            (extent, stride), *inner = taps
            with code.loop(0, extent) as loop:
                moved = inputs.moved(loop.index * code.parameter(stride))
                with self._each_chunk(moved, tap * extent + loop.index, inner) as chunk:
                    yield chunk
            return
        count, length = layout.steps // layout.chunk_steps, layout.chunk_steps * layout.group
        with code.loop(0, count) as loop:
            first = lesser(loop.index * length, layout.overlap.start) if layout.overlap else loop.index * length
            yield inputs.moved(first), tap * count + loop.index

    def _multiply(self, inputs: Pointer, weights: Pointer) -> None:
        layout, tile = self.layout, self.layout.tile
        stride, lanes = layout.pixels.stride(layout.input), layout.width * layout.group
        assert layout.dot.matrix
        for register, (matrix, vector) in enumerate(itertools.product(range(tile.matrices), range(tile.vectors))):
            x, w = _INPUTS + matrix % 2, _WEIGHTS + vector % 2
            if not vector:
                matrices.load(x, inputs.moved(matrix * self._rows * stride), stride)
            if not matrix:
                matrices.load(w, weights.moved(vector * lanes), tile.vectors * lanes)
            matrices.multiply(self.code, layout.dot.matrix, register, x, w)

    def _finisher(self, count: int) -> Callable[[], None]:
        """A function that emits the epilogue for at least `count` more pixels of the previous tile, if any remain."""
        code, layout, together = self.code, self.layout, self._together
        cursor = {view: place.load().pointing_to(view.dtype) for view, place in self._earlier.items()}
        tables = [scaling_tables(layout, cursor, vector) for vector in range(layout.tile.vectors)]

        def finish_some() -> None:
            done = self._finished.load()
            end = lesser(done + -(-count // together) * together, layout.tile.pixels)
            with code.when(done < end), code.loop(done, end, together) as loop:
                first = lesser(loop.index, layout.tile.pixels - together)
                rows = self._sums.moved(first * layout.blocks.lanes)
                sums = [rows.moved(x * layout.width).load(layout.width) for x in range(together * layout.tile.vectors)]
                finish(layout, sums, move(cursor, layout.pixels, first, fixed=True), tables.__getitem__)
            self._finished.store(code.as_index(end))

        return finish_some
