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

import numpy as np

from delegate.backend import ALIGNMENT
from delegate.lowering import Storage

from ..kernels.product import Product
from ..passes.rows import Reach, Rows, weight_bytes
from ..target import StripSizes

_WEIGHTS_PER_STRIP = 2  # as bytes, at most
_FEWEST_STRIPS, _MOST_STRIPS = 8, 1024  # more would take long to plan
_MOST_BANDS = 64


class Strip(NamedTuple):
    link: int
    rows: range


class Slide(NamedTuple):
    """From now on, the buffer starts with the image's byte `start`."""

    image: Storage
    start: int
    nbytes: int


class Band(NamedTuple):
    """One task: some neighbouring strips of the chain's result, with all that they need."""

    first_rows: list[int]
    """For each link, the row before which its strips are left out."""
    end: int
    """The position in `ChainPlan.order` past the band's last strip."""


class _Use:
    """The bytes of an image that each strip of a link touches."""

    def __init__(self, link: int, reach: Reach, strips: Sequence[range]) -> None:
        self.link, self.image, self.overlap = link, reach.storage, reach.overlap
        firsts, lasts = np.array([(rows[0], rows[-1]) for rows in strips]).T * reach.stride
        self.lows: list[int] = [*np.maximum(firsts + reach.low, 0).tolist(), self.image.nbytes]
        """With one more, for when the link is done."""
        self.highs: list[int] = np.minimum(lasts + reach.high, self.image.nbytes).tolist()


class _Window(NamedTuple):
    """The bytes of an image as a strip is written to it: the first still needed, and its end before and after."""

    low: int
    written: int
    high: int


class ChainPlan:
    def __init__(self, links: Sequence[Rows], sizes: StripSizes) -> None:
        self.images = list(dict.fromkeys(link.written.storage for link in links[:-1]))
        nbytes = max(sizes.strip_bytes, weight_bytes(link.primitive for link in links) // _WEIGHTS_PER_STRIP)
        count = min(max(max(image.nbytes for image in self.images) // nbytes, _FEWEST_STRIPS), _MOST_STRIPS)
        self.strips = [_strips(link.count, _height(link, count, sizes.fewest_pixels)) for link in links]
        self._writes = [_Use(index, link.written, self.strips[index]) for index, link in enumerate(links)]
        self._reads = [
            [_Use(index, reach, self.strips[index]) for reach in link.reads if reach.storage in self.images]
            for index, link in enumerate(links)
        ]
        self._writers = {x: [use for use in self._writes if use.image is x] for x in self.images}
        self._readers = {x: [use for own in self._reads for use in own if use.image is x] for x in self.images}
        self._done, self._written = [0] * len(links), dict.fromkeys(self.images, 0)
        self._wanted: list[tuple[Strip, _Window | None]] = []
        for _ in self.strips[-1]:
            self._pull(len(links) - 1)
        self.capacities = self._capacities(sizes.strips_per_slide)
        self.order = self._with_slides()

    def bands(self) -> list[Band]:
        last = len(self.strips) - 1
        ends = [place + 1 for place, entry in enumerate(self.order) if isinstance(entry, Strip) and entry.link == last]
        count = min(len(ends), _MOST_BANDS)
        edges = [len(ends) * band // count for band in range(count + 1)]
        return [Band(self._first_rows(first), ends[end - 1]) for first, end in itertools.pairwise(edges)]

    def _pull(self, link: int) -> None:
        """Plan the link's next strip, after those that it needs."""
        done, image, window = self._done, self._writes[link].image, None
        for read in self._reads[link]:
            for write in self._writers[read.image]:
                while write.lows[done[write.link]] < read.highs[done[link]]:
                    self._pull(write.link)
        if image in self._written:
            low = min(use.lows[done[use.link]] for use in self._readers[image] + self._writers[image])
            written = max(self._written[image], low)
            self._written[image] = max(written, self._writes[link].highs[done[link]])
            window = _Window(low - low % ALIGNMENT, written, self._written[image])
        self._wanted.append((Strip(link, self.strips[link][done[link]]), window))
        done[link] += 1

    def _capacities(self, strips_per_slide: int) -> dict[Storage, int]:
        """The bytes of each image's buffer: its widest window, and room so that slides are rare."""
        needed = dict.fromkeys(self.images, 0)
        for strip, window in self._wanted:
            if window:
                image = self._writes[strip.link].image
                needed[image] = max(needed[image], window.high - window.low)

        def moved_by_a_slide(image: Storage) -> int:
            readers = self._readers[image]
            return max(int(max(use.overlap for use in readers) * image.nbytes), needed[image] // 2 * (len(readers) > 1))

        return {x: min(needed[x] + strips_per_slide * moved_by_a_slide(x), x.nbytes) for x in self.images}

    def _with_slides(self) -> list[Strip | Slide]:
        order: list[Strip | Slide] = []
        starts = dict.fromkeys(self.images, 0)
        for strip, window in self._wanted:
            image = self._writes[strip.link].image
            if window and window.high > starts[image] + self.capacities[image]:
                starts[image] = window.low
                order.append(Slide(image, window.low, window.written - window.low))
            order.append(strip)
        return order

    def _first_rows(self, last_strip: int) -> list[int]:
        firsts = {len(self.strips) - 1: last_strip}
        for write in reversed(self._writes[:-1]):
            low = min(use.lows[firsts[use.link]] for use in self._readers[write.image])
            firsts[write.link] = bisect.bisect_right(write.highs, low)
        return [firsts[link] * len(strips[0]) for link, strips in enumerate(self.strips)]


def _strips(rows: int, height: int) -> list[range]:
    return [range(first, min(first + height, rows)) for first in range(0, rows, height)]


def _height(link: Rows, count: int, fewest_pixels: int) -> int:
    """For about `count` strips of its image. One that divides the rows saves a kernel for the rest."""
    wanted = link.written.storage.nbytes / count / max(link.written.stride, 1)
    if isinstance(link.primitive, Product):
        wanted = max(wanted, fewest_pixels * link.count / math.prod(link.primitive.output.shape[:-1]))
    wanted = min(max(round(wanted / link.multiple), 1) * link.multiple, link.count)
    even = [x for x in range(link.multiple, 2 * wanted, link.multiple) if link.count % x == 0 and 2 * x >= wanted]
    return min(even, key=lambda height: abs(height - wanted), default=wanted)
