"""Guards methods that save float multiplications, such as Winograd's: an inaccurate tile falls back to plain sums.

Such a method mixes the inputs of a whole tile, and relies on them cancelling out. So each of the tile's sums gets a
rounding error in proportion to all those inputs, even the ones outside its own window. That error is up to about 1e-6
of a measure that we call the tile's reach,

    reach² = Σ x² · gain² over the tile's pixels and channels,

where an input channel's gain is a mean of the norms of the filters that read it. The mean is taken over fourth powers,
which favours the largest norms; the maximum itself would overstate the error in trained layers. The tile is kept if
both of these hold:

- Its reach is small enough relative to the sums of each of its pixels. This test does not depend on what later ops hide
  or clamp.
- Its reach is small enough relative to the range that the epilogue lets through, as with RELU6.

Infinity or NaN, in the inputs or the weights, always fails the second test. Nothing outside the tile affects the tests,
so results do not depend on strips or threads. A matrix product is treated as a 1x1 convolution.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from delegate.lowering import Accumulator, Expr, View, walk

from ..codegen import memory
from ..codegen.vector import FLOAT32, Code, Index, Pointer, Value, lesser, minimum, power_of_two
from ..expressions.recognizers import is_call, scalar_of
from .loop_nest import Axis, Tiling
from .reduce import fold

# The limit on reach / mean |sum| of a pixel. Random layers come to about 12, and trained ResNets to 50.
_REACH_PER_MEAN = 56
# Cap each |sum| at this multiple of the required mean, so that a few huge channels cannot hide the others.
_MOST_PER_CHANNEL = 8
_REACH_PER_RANGE = 10  # keeps the error within the tolerance, which is 1e-5 of the largest result
_SHALLOW_CHANNELS = 64  # above this many channels, the error grows with their square root
_SATURATION = {"tanh": 4.0, "logistic": 8.0}  # beyond these inputs, the functions are nearly constant
_UNBOUNDED = 1e30  # a clamp this wide only keeps the results finite
_PLAIN_SUMS = 8  # computed together, to hide the latency of the additions


class Patch(NamedTuple):
    """The inputs of one tile. Their channels are contiguous."""

    first: Pointer
    strides: tuple[Index, Index]
    last: tuple[Index, Index]
    """The last row and column of the tile's outputs that lie in the image."""

    def at(self, row: Index, column: Index) -> Pointer:
        """The first channel of one input pixel."""
        return self.first.moved(row * self.strides[0]).moved(column * self.strides[1])


class Guard:
    """A kernel stores a tile's sums, bias included, at `sums`, calls `settle`, and then runs its epilogue on them."""

    def __init__(self, code: Code, weights: View, tile: tuple[int, int], blocks: Tiling, epilogue: Expr) -> None:
        """The weights are constant and dense: [rows, columns, channels, outputs]. A block fits a register."""
        self._code, self._weights, self._tile, self._blocks = code, weights, tile, blocks
        self._lanes, self._most_reach = code.target.lanes, most_reach(epilogue, weights.shape[2])
        self._sums = code.scratch(FLOAT32, blocks.count * math.prod(tile) * self._lanes)
        with np.errstate(over="ignore"):
            squared_norms = np.square(weights.array()).sum((0, 1), np.float64)
            self._squared_gains = View.constant(np.sqrt(np.square(squared_norms).mean(-1)), FLOAT32)

    def sums(self, block: Index, row: Index, column: Index) -> Pointer:
        """Where the sums of one pixel and one block of channels are stored."""
        rows, columns = self._tile
        place = self._sums.moved(block * (rows * columns * self._lanes))
        return place.moved(row * (columns * self._lanes)).moved(column * self._lanes)

    def settle(self, patch: Patch, biases: View) -> None:
        """Recompute the sums directly if they may be inaccurate. Row i of `biases` is the bias of block i."""
        code, reach = self._code, self._reach(patch)
        needed = reach * (1 / _REACH_PER_MEAN)
        is_unsafe = ~(reach < self._most_reach) | (self._mean_sizes(patch, needed * _MOST_PER_CHANNEL) < needed)
        with code.when(is_unsafe.anywhere()), code.loop(0, self._blocks.count) as block:
            bias = code.address(biases).moved(block.index * biases.strides[0]).load(self._lanes)
            self._write_plain_sums(patch, block.index, bias)

    def _reach(self, patch: Patch) -> Value:
        code, lanes, (*taps, channels, _) = self._code, self._lanes, self._weights.shape
        rows, columns = (
            [lesser(index, last + extent - 1) for index in range(size + extent - 1)]
            for size, extent, last in zip(self._tile, taps, patch.last, strict=True)
        )
        parts = Tiling(Axis(channels, {}), min(channels, lanes))
        with code.loop(0, parts.count, carry=[code.constant(0, FLOAT32, lanes)]) as part:
            first = parts.first(code, part.index)
            own = patch._replace(first=patch.first.moved(first))
            by_row = [_squares([memory.load(own.at(y, x), parts.size, lanes) for x in columns]) for y in rows]
            gains = memory.load(code.address(self._squared_gains).moved(first), parts.size, lanes)
            part.carried = [functools.reduce(operator.add, by_row).intrinsic("fmuladd", gains, part.carried[0])]
        return fold(part.carried, operator.add).intrinsic("sqrt")

    def _mean_sizes(self, patch: Patch, most: Value) -> Value:
        """The mean |sum| of each pixel, with terms capped at `most`. Each lane holds the minimum over some pixels."""
        code, blocks, lanes = self._code, self._blocks, self._lanes
        rows, columns = ([lesser(x, last) for x in range(n)] for n, last in zip(self._tile, patch.last, strict=True))
        pixels = [(row, column) for row in rows for column in columns]
        pixels += pixels[-1:] * (power_of_two(len(pixels)) - len(pixels))
        most, totals = most.spread(lanes), []
        at_most = (lambda x, bound: x.intrinsic("minnum", bound)) if code.target.is_arm else minimum  # one instruction
        for first in range(0, len(pixels), lanes):
            some = pixels[first : first + lanes]
            with code.loop(0, blocks.count, carry=[most.like(-0.0)] * len(some)) as block:
                sums = (memory.load(self.sums(block.index, *pixel), blocks.size, lanes) for pixel in some)
                sizes = (at_most(x.intrinsic("fabs"), most) for x in sums)
                block.carried = [total + size for total, size in zip(block.carried, sizes, strict=True)]
            totals.append(fold(block.carried, operator.add))
        return functools.reduce(minimum, totals) * (1 / (blocks.count * blocks.size))

    def _write_plain_sums(self, patch: Patch, block: Index, bias: Value) -> None:
        """Sum in the reference's order: the window's rows, its columns, the channels, and then the bias."""
        code, weights, (height, width) = self._code, self._weights, self._tile
        together = math.gcd(height, max(_PLAIN_SUMS // width, 1))
        filters = code.address(weights).moved(self._blocks.first(code, block))
        with code.loop(0, patch.last[0] + 1, together) as rows:
            pixels = [(rows.index + row, column) for row in range(together) for column in range(width)]
            windows = [patch.at(*map(lesser, pixel, patch.last)) for pixel in pixels]

            def add(totals: list[Value], indices: Sequence[Index]) -> list[Value]:
                if len(indices) < 3:
                    with code.loop(0, weights.shape[len(indices)], carry=totals) as loop:
                        loop.carried = add(loop.carried, [*indices, loop.index])
                    return loop.carried
                in_filter, in_window = (sum(map(operator.mul, indices, x)) for x in (weights.strides, strides))
                factors = memory.load(filters.moved(in_filter), self._blocks.size, self._lanes)
                inputs = (window.moved(in_window).load(1) for window in windows)
                return [factors.intrinsic("fmuladd", x, total) for x, total in zip(inputs, totals, strict=True)]

            strides = (*patch.strides, 1)
            for pixel, total in zip(pixels, add([bias.like(0)] * len(pixels), []), strict=True):
                self.sums(block, *pixel).store(total + bias)


def most_reach(epilogue: Expr, channels: int) -> float:
    """The largest reach that is accurate enough for the range that the epilogue lets through. It may be infinite."""
    return _REACH_PER_RANGE * _visible_range(epilogue) / math.sqrt(max(channels / _SHALLOW_CHANNELS, 1))


def _squares(values: Sequence[Value]) -> Value:
    return functools.reduce(lambda total, x: x.intrinsic("fmuladd", x, total), values[1:], values[0] * values[0])


def _visible_range(epilogue: Expr) -> float:
    """The magnitude beyond which all sums give the same result after the epilogue, or infinity."""
    bounds: dict[Expr, tuple[float, float]] = {}
    unscaled: set[Expr] = set()  # expressions that are the sums with only additions and clamps applied
    for expr in walk(epilogue):
        known = [bounds[arg] for arg in expr.args if arg in bounds]
        if isinstance(expr, Accumulator):
            bounds[expr] = -math.inf, math.inf
            unscaled.add(expr)
        elif known:
            low, high = min(low for low, _ in known), max(high for _, high in known)
            if len(known) == 1 and not unscaled.isdisjoint(expr.args):
                limit = next((float(x) for x in map(scalar_of, expr.args) if x is not None), math.nan)
                size = next((size for name, size in _SATURATION.items() if is_call(expr, name)), math.inf)
                low = max(low, limit if is_call(expr, "maximum") else -size)
                high = min(high, limit if is_call(expr, "minimum") else size)
                if any(is_call(expr, name) for name in ("add", "subtract", "minimum", "maximum")):
                    unscaled.add(expr)
            bounds[expr] = low, high
    size = max(map(abs, bounds[epilogue]))
    return size if size < _UNBOUNDED else math.inf
