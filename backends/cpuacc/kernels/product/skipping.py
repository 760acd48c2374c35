"""The sums of one register tile, without the input channels that are zero in all of its pixels.

After a ReLU about half of the values are zero, and neighbouring pixels mostly have theirs in the same channels. A zero
adds nothing to a sum with finite weights, so the results are those of the plain sums, whatever the tile.
"""

from __future__ import annotations

import functools
import operator

from ...codegen import memory
from ...codegen.instructions import add_product, broadcast
from ...codegen.vector import BOOL, INT32, INT64, SCALAR, Index, Value
from ..loop_nest import spans
from .sums import Operands, Sums, TileWriter

_CHANNELS = 64  # one for each bit of a 64-bit mask


class SkippingWriter(TileWriter):
    def _over_run(self, sums: Sums, at: Operands) -> Sums:
        """Compute all the masks first, so that no loop has to wait for its own."""
        code, run = self.code, self.layout.run
        words, count = code.scratch(INT64, -(-run // _CHANNELS)), -(-run // _CHANNELS)
        for first, stop, size in spans(run, _CHANNELS):
            with code.loop(first // _CHANNELS, -(-stop // _CHANNELS)) as word:
                words.moved(word.index).store(self._channels_in_use(at, word.index * _CHANNELS, size))
        with code.loop(0, count, carry=sums) as word:
            start = self._moved(at, word.index * _CHANNELS, word.index * _CHANNELS)
            with code.repeat([words.moved(word.index).load(), *word.carried]) as rest:
                left, *totals = rest.carried
                channel = left.intrinsic("cttz", flags="i1 true")
                here = self._moved(start, channel, channel)
                rest.carried = [left & (left - 1), *self._channel(totals, here)]
                rest.again = rest.carried[0].cast(BOOL)
            word.carried = rest.carried[1:]
        return word.carried

    def _channel(self, sums: Sums, at: Operands) -> Sums:
        weights, totals = self._weights(at), iter(sums)
        return [add_product(next(totals), x, w) for x in map(broadcast, self._pixel_inputs(at)) for w in weights]

    def _channels_in_use(self, at: Operands, first: Index, count: int) -> Value:
        """A mask of the channels that are nonzero in some pixel. Bit 0 is always set, as a loop runs at least once."""
        pixels = (memory.load(x.moved(first).cast(INT32), count, _CHANNELS) for x in self._pixel_inputs(at))
        return functools.reduce(operator.or_, pixels).cast(BOOL).bitcast(INT64, SCALAR) | 1
