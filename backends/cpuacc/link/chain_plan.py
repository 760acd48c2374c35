"""Plans the order of a chain's strips, and the window of each inner image that is in memory meanwhile.

A strip is computed just before another one needs it, and none twice. An image's buffer holds a few strips; when it is
full, the rows that are still needed slide back to its start. A thread that takes only a band of the result follows the
same plan, and leaves out the strips that come before its needs.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from delegate.backend import ALIGNMENT
from delegate.lowering import Storage

from ..kernels.product import Product
from ..passes.rows import Reach, Rows

_STRIP_BYTES = 64 << 10  # of the largest image
_FEWEST_STRIPS = 8
_FEWEST_PIXELS = 48  # in a strip of a product, since each one reads all the weights
_MOST_BANDS = 64
_STRIPS_PER_SLIDE = 3  # as bytes: those written between two slides, for each that a slide moves


class Strip(NamedTuple):
    link: int
    rows: range


class Slide(NamedTuple):
    """From now on, the buffer starts with the image's byte `start`."""

    image: Storage
    start: int
    nbytes: int


class Band(NamedTuple):
    first_rows: list[int]
    """For each link."""
    end: int
    """In the order."""


class ChainPlan:
    def __init__(self, links: Sequence[Rows]) -> None:
        self._links = links
        self.images = list(dict.fromkeys(link.written.storage for link in links[:-1]))
        self._writers = {x: [i for i, link in enumerate(links) if link.written.storage is x] for x in self.images}
        self._reads = [[reach for reach in link.reads if reach.storage in self._writers] for link in links]
        self._readers = {
            image: [(index, reach) for index, own in enumerate(self._reads) for reach in own if reach.storage is image]
            for image in self.images
        }
        count = max(max(image.nbytes for image in self.images) // _STRIP_BYTES, _FEWEST_STRIPS)
        heights = [_height(link, count) for link in links]
        self.strips = [
            [range(first, min(first + height, link.count)) for first in range(0, link.count, height)]
            for link, height in zip(links, heights, strict=True)
        ]
        self._ends = [[link.written.of(x)[1] for x in own] for link, own in zip(links, self.strips, strict=True)]
        self._done, self._written = [0] * len(links), dict.fromkeys(self.images, 0)
        self._wanted: list[tuple[Strip, int, int]] = []
        """With the bytes of its image that are in use before it."""
        for _ in self.strips[-1]:
            self._pull(len(links) - 1)
        self.capacities = self._capacities()
        self.order = self._with_slides()

    def bands(self) -> list[Band]:
        ends = [
            place + 1 for place, x in enumerate(self.order) if isinstance(x, Strip) and x.link == len(self._links) - 1
        ]
        count = min(len(ends), _MOST_BANDS)
        edges = [len(ends) * band // count for band in range(count + 1)]
        return [Band(self._first_rows(first), ends[end - 1]) for first, end in itertools.pairwise(edges)]

    def _pull(self, index: int) -> None:
        """Plan the link's next strip, after those that it needs."""
        rows, written = self.strips[index][self._done[index]], self._links[index].written
        for reach in self._reads[index]:
            for writer in self._writers[reach.storage]:
                while self._next_byte(writer, self._links[writer].written) < reach.of(rows)[1]:
                    self._pull(writer)
        low = high = 0
        if (image := written.storage) in self._writers:
            users = [*self._readers[image], *((x, self._links[x].written) for x in self._writers[image])]
            low = min(self._next_byte(*user) for user in users) // ALIGNMENT * ALIGNMENT
            high = self._written[image]
            self._written[image] = max(high, written.of(rows)[1])
        self._wanted.append((Strip(index, rows), low, max(low, high)))
        self._done[index] += 1

    def _next_byte(self, index: int, reach: Reach, strip: int | None = None) -> int:
        """The first that a link touches in this strip, or in its next one."""
        strips, strip = self.strips[index], self._done[index] if strip is None else strip
        return reach.of(strips[strip])[0] if strip < len(strips) else reach.storage.nbytes

    def _capacities(self) -> dict[Storage, int]:
        needed, kept = dict.fromkeys(self.images, 0), dict.fromkeys(self.images, 0)
        for strip, low, high in self._wanted:
            written = self._links[strip.link].written
            if (image := written.storage) in needed:
                needed[image] = max(needed[image], high - low, written.of(strip.rows)[1] - low)
        for image, readers in self._readers.items():
            kept[image] = int(max(reach.overlap for _, reach in readers) * image.nbytes)
            kept[image] = max(kept[image], needed[image] // 2 * (len(readers) > 1))
        return {x: min(needed[x] + _STRIPS_PER_SLIDE * kept[x], x.nbytes) for x in self.images}

    def _with_slides(self) -> list[Strip | Slide]:
        order: list[Strip | Slide] = []
        starts = dict.fromkeys(self.images, 0)
        for strip, low, high in self._wanted:
            written = self._links[strip.link].written
            if (image := written.storage) in starts and written.of(strip.rows)[1] > starts[image] + self.capacities[
                image
            ]:
                starts[image] = low
                order.append(Slide(image, low, high - low))
            order.append(strip)
        return order

    def _first_rows(self, last_strip: int) -> list[int]:
        firsts = {len(self._links) - 1: last_strip}
        for index, link in reversed(list(enumerate(self._links[:-1]))):
            low = min(self._next_byte(x, reach, firsts[x]) for x, reach in self._readers[link.written.storage])
            firsts[index] = bisect.bisect_right(self._ends[index], low)
        return [firsts[index] * len(strips[0]) for index, strips in enumerate(self.strips)]


def _height(link: Rows, count: int) -> int:
    """For about `count` strips of its image. One that divides the rows saves a kernel for the rest."""
    wanted = link.written.storage.nbytes / count / max(link.written.stride, 1)
    if isinstance(link.primitive, Product):
        wanted = max(wanted, _FEWEST_PIXELS * link.count / math.prod(link.primitive.output.shape[:-1]))
    wanted = min(max(round(wanted / link.multiple), 1) * link.multiple, link.count)
    even = [x for x in range(link.multiple, 2 * wanted, link.multiple) if link.count % x == 0 and 2 * x >= wanted]
    return min(even, key=lambda height: abs(height - wanted), default=wanted)
