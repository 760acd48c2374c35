"""Chooses the strip heights of a chain, and the buffer size of each intermediate image.

`chain_walk.py` decides the order of the strips at run time, so all the numbers here may be open sizes.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

from delegate.backend import ALIGNMENT
from delegate.lowering import Storage
from delegate.sizes import greatest, is_open, least

from ..kernels.product import Product
from ..passes.rows import Reach, Rows, weight_bytes
from ..target import StripSizes

_WEIGHTS_PER_STRIP = 2  # a strip has at least 1 / this of the weights' bytes
_FEWEST_STRIPS = 8


class ChainPlan:
    """Links are identified by index. Each link's strips have one height, except that the last may be shorter."""

    def __init__(self, links: Sequence[Rows], sizes: StripSizes) -> None:
        self.links, self.strips_per_slide = links, sizes.strips_per_slide
        self.images = list(dict.fromkeys(link.written.storage for link in links[:-1]))
        self.writers = {x: [n for n, link in enumerate(links) if link.written.storage is x] for x in self.images}
        self.readers: dict[Storage, list[tuple[int, Reach]]] = {image: [] for image in self.images}
        for number, link in enumerate(links):
            for reach in link.reads:
                self.readers.get(reach.storage, []).append((number, reach))
        nbytes = max(sizes.strip_bytes, weight_bytes(link.primitive for link in links) // _WEIGHTS_PER_STRIP)
        count = greatest(_greatest(image.nbytes for image in self.images) // nbytes, _FEWEST_STRIPS)
        self.heights = [_height(link, count, sizes.fewest_pixels) for link in links]
        self.strips = [-(-link.count // height) for link, height in zip(links, self.heights, strict=True)]
        self.last_heights = [(link.count - 1) % height + 1 for link, height in zip(links, self.heights, strict=True)]

    def capacity(self, image: Storage) -> int:
        """The image's buffer size: the most bytes that are live at once, plus slack so that they rarely slide."""
        readers, between = self.readers[image], self._up_to_meeting(image)
        # The window's start is a minimum, and its end a maximum, of linear functions of the row. So the window is
        # widest at the first row or at the last.
        widths = (self._window(image, between, row) for row in (0, self.links[between[-1]].count))
        writers = ((self.links[number].written, self.heights[number]) for number in self.writers[image])
        spill = _greatest(reach.high - reach.low + (height - 1) * reach.stride for reach, height in writers)
        widest = _greatest(widths) + 2 * spill + ALIGNMENT
        moved = _greatest(reach.high - reach.low - reach.stride for _, reach in readers)
        return least(widest + self.strips_per_slide * greatest(moved, 0), image.nbytes)

    def _up_to_meeting(self, image: Storage) -> list[int]:
        """The links from the image's readers up to the first link that all their results flow through."""
        passed, pending = [], {number for number, _ in self.readers[image]}
        while len(pending) > 1:
            passed.append(min(pending))
            pending.remove(passed[-1])
            pending.update(number for number, _ in self.readers[self.links[passed[-1]].written.storage])
        return [*passed, *pending]

    def _window(self, image: Storage, between: Sequence[int], row: int) -> int:
        """A bound on the bytes that the readers span, while the last link of `between` advances to `row`."""
        *others, last = between
        rows = {last: (row - bool(others), row + self.heights[last] - 1)}

        def bytes_of(storage: Storage) -> tuple[int, int]:
            reads = [(reach, *rows[number]) for number, reach in self.readers[storage]]
            low = -_greatest(-first * reach.stride - reach.low for reach, first, _ in reads)
            return low, _greatest(final * reach.stride + reach.high for reach, _, final in reads)

        for number in reversed(others):
            link, height = self.links[number], self.heights[number]
            (low, high), stride = bytes_of(link.written.storage), greatest(link.written.stride, 1)
            first = least((low - link.written.high) // stride - height, link.count - 1)
            rows[number] = first, (high - link.written.low) // stride + height
        # One reader may be at its furthest while another is at its earliest, but no reader is at both.
        reads = [(reach, self.heights[number], *rows[number]) for number, reach in self.readers[image]]
        strips = [reach.high - reach.low + (height - 1) * reach.stride for reach, height, _, _ in reads]
        distances = [
            final * ahead.stride + ahead.high - first * behind.stride - behind.low
            for (ahead, _, _, final), (behind, _, first, _) in itertools.permutations(reads, 2)
        ]
        return _greatest([*strips, *distances])


def _greatest(values: Iterable[int]) -> int:
    return functools.reduce(greatest, values)


def _height(link: Rows, count: int, fewest_pixels: int) -> int:
    """A strip height that gives about `count` strips. A divisor of the row count saves a remainder kernel."""
    wanted, multiple = _rounded(link.written.storage.nbytes // count, link.written.stride), link.multiple
    if isinstance(link.primitive, Product):
        wanted = greatest(wanted, _rounded(fewest_pixels * link.count, math.prod(link.primitive.output.shape[:-1])))
    wanted = greatest(least(greatest(_rounded(wanted, multiple), 1) * multiple, link.count), 1)
    if is_open(wanted, link.count):
        return wanted
    even = [x for x in range(multiple, 2 * wanted, multiple) if link.count % x == 0 and 2 * x >= wanted]
    return min(even, key=lambda height: abs(height - wanted), default=wanted)


def _rounded(dividend: int, divisor: int) -> int:
    return (dividend + divisor // 2) // greatest(divisor, 1)
