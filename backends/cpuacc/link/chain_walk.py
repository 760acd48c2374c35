"""The kernel that runs a chain's strips in order, with only a window of each intermediate image in memory.

Each strip is computed once, just before another strip needs it. An image's buffer holds a few strips, and now and then
the bytes that are still needed slide back to its start. The tasks are the strips of the last link. A thread that starts
in the middle skips the earlier strips of other links that it does not need.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from delegate.backend import ALIGNMENT
from delegate.sizes import example

from ..codegen.vector import INT64, UINT8, Index, Pointer, Value, maximum, minimum, select
from ..target import Target
from .blocks import Step
from .chain_plan import ChainPlan
from .strips import FIRST_IMAGE, Caller, Calls

_NOWHERE = 2**60  # a byte past any image
_PLACE_WORDS = 3  # a "place" is a link, a byte offset in its first row, and its row stride


class _Link(NamedTuple):
    """A row of the kernel's table. The fields are numbers when it is built, and Values when the kernel reads it."""

    count: Any
    height: Any
    group: Any
    last_group: Any
    low: Any
    high: Any
    stride: Any
    """`low`, `high` and `stride` describe the bytes that the link writes."""
    first_need: Any
    end_need: Any
    """A range of places: each writer of the link's inputs, with the end of the bytes that the link reads."""
    origin: Any = 0
    buffer: Any = 0
    capacity: Any = 0
    nbytes: Any = 0
    """`origin`, `buffer`, `capacity` and `nbytes` describe the image that the link writes."""
    first_reader: Any = 0
    first_writer: Any = 0
    end_writer: Any = 0
    """Two adjacent ranges of places: that image's readers and its writers, each with its first byte."""


def by_plan(groups: Sequence[Sequence[Sequence[Step]]], plan: ChainPlan, target: Target) -> Step:
    """The step for a chain. `groups` has each link's steps for its first strip, and for its last if that may differ."""
    links, capacities = plan.links, list(map(plan.capacity, plan.images))
    flat = [steps for own in groups for steps in own]
    calls = Calls(flat, 1, plan.images, capacities, state_words=2 * len(links) + len(plan.images))
    starts, places, uses = iter(calls.starts), list[tuple[int, int, int]](), list[int]()

    def add(rows: Sequence[tuple[int, int, int]]) -> tuple[int, int]:
        places.extend(rows)
        return len(places) - len(rows), len(places)

    images = {}
    for number, image in enumerate(plan.images):
        first_reader, _ = add([(reader, reach.low, reach.stride) for reader, reach in plan.readers[image]])
        writers = add([(x, links[x].written.low, links[x].written.stride) for x in plan.writers[image]])
        memory = FIRST_IMAGE + number, calls.buffers[number], capacities[number], image.nbytes
        images[image] = *memory, first_reader, *writers
    table = []
    for link, own, height, strips in zip(links, groups, plan.heights, plan.strips, strict=True):
        needs = add(
            [(x, reach.high, reach.stride) for reach in link.reads for x in plan.writers.get(reach.storage, ())]
        )
        own_starts = [next(starts) for _ in own]
        written = link.written.low, link.written.high, link.written.stride
        image_fields = images.get(link.written.storage, ())
        table.append(_Link(link.count, height, own_starts[0], own_starts[-1], *written, *needs, *image_fields))
        uses += [example(strips)] if len(own) == 1 else [example(strips) - 1, 1]
    words = [word for row in (*table, *places) for word in row]
    header = len(links), len(plan.images), len(words), plan.strips_per_slide
    return calls.step(_write_plan(target.architecture), [*header, *words], plan.strips[-1], uses)


@functools.cache
def _write_plan(architecture: str) -> str:
    return _Walker(architecture).source()


class _Walker(Caller):
    def __init__(self, architecture: str) -> None:
        super().__init__(architecture, 4)
        self._count, images, self._first_group, self._strips_per_slide = self.own
        self._places = self.tables.moved(self._count * len(_Link._fields))
        self._written = self.origins.moved(images)
        """For each origin, the end of the bytes that have been written to its image."""
        self._done = self._written.moved(images + FIRST_IMAGE)
        """For each link, its next row."""
        self._waiting = self._done.moved(self._count)
        """For each link, the link that is waiting for its strip."""

    def source(self) -> str:
        code, last = self.code, self._count - 1
        result = self._link(last)
        with code.when(code.begin < code.end):
            self._done.moved(last).store(code.begin * result.height)
            self._waiting.moved(last).store(last)
            with code.loop(0, last) as earlier:
                self._begin(last - 1 - earlier.index)
            with code.repeat([last]) as walk:
                (number,), following = walk.carried, code.local(INT64)
                link = self._link(number)
                behind = self._writer_behind(number, link)
                with code.when(behind < 0):
                    self._take_strip(number, link)
                    following.store(self._waiting.moved(number).load())
                with code.when(~(behind < 0)):
                    self._waiting.moved(behind).store(number)
                    following.store(behind)
                walk.carried = [following.load()]
                walk.again = self._done.moved(last).load() < code.end * result.height
        return code.source()

    def _link(self, number: Index) -> _Link:
        return _Link(*_words(self.tables.moved(number * len(_Link._fields)), len(_Link._fields)))

    def _begin(self, number: Value) -> None:
        """Find the link's first strip that a reader needs."""
        link = self._link(number)
        low, stride = self._lowest(link.first_reader, link.first_writer), maximum(link.stride, 1)
        row = maximum(low - link.high + stride, 0).apply("divide", stride)
        self._done.moved(number).store(select(row < link.count, row - row.apply("remainder", link.height), link.count))
        self.origins.moved(link.origin).store(self.origins.address() + link.buffer)
        self._written.moved(link.origin).store(self.code.as_index(0))

    def _next_byte(self, number: Value, low: Value, stride: Value) -> Value:
        row = self._done.moved(number).load()
        return select(row < self._link(number).count, row * stride + low, _NOWHERE)

    def _lowest(self, first: Value, end: Value) -> Value:
        """The lowest byte that any of these places has yet to touch."""
        with self.code.loop(first, end, carry=[self.code.as_index(_NOWHERE)]) as loop:
            place = _words(self._places.moved(loop.index * _PLACE_WORDS), _PLACE_WORDS)
            loop.carried = [minimum(loop.carried[0], self._next_byte(*place))]
        return loop.carried[0]

    def _last_row(self, number: Value, link: _Link) -> Value:
        return minimum(self._done.moved(number).load() + link.height, link.count) - 1

    def _writer_behind(self, number: Value, link: _Link) -> Value:
        """A link that has yet to write something that this link's next strip reads, or -1."""
        code, found, row = self.code, self.code.local(INT64), self._last_row(number, link)
        found.store(code.as_index(-1))
        with code.when(link.first_need < link.end_need), code.loop(link.first_need, link.end_need) as loop:
            writer, high, stride = _words(self._places.moved(loop.index * _PLACE_WORDS), _PLACE_WORDS)
            other, earlier = self._link(writer), found.load()
            is_behind = self._next_byte(writer, other.low, other.stride) < row * stride + high
            found.store(select(is_behind & (earlier < 0), writer, earlier))
        return found.load()

    def _take_strip(self, number: Value, link: _Link) -> None:
        with self.code.when(link.origin > 0):
            self._make_room(link, minimum(self._last_row(number, link) * link.stride + link.high, link.nbytes))
        row = self._done.moved(number).load()
        self.call_group(self._first_group + select(row + link.height < link.count, link.group, link.last_group), [row])
        self._done.moved(number).store(row + link.height)

    def _make_room(self, link: _Link, high: Value) -> None:
        """Make room for the image's bytes up to `high`. Slide early, while that moves few bytes, to stay in cache."""
        origin, written = self.origins.moved(link.origin), self._written.moved(link.origin)
        buffer = self.origins.address() + link.buffer
        start, low = buffer - origin.load(), maximum(self._lowest(link.first_reader, link.end_writer), 0) & -ALIGNMENT
        kept = maximum(written.load() - low, 0)
        with self.code.when((low - start > kept * self._strips_per_slide) | (high > start + link.capacity)):
            ends = (address.pointing_to(UINT8) for address in (buffer, origin.load() + low))
            self.code.perform("llvm.memmove.p0.p0.i64", *ends, kept, "i1 false")
            origin.store(buffer - low)
        written.store(maximum(written.load(), high))


def _words(first: Pointer, count: int) -> list[Value]:
    return [first.moved(index).load() for index in range(count)]
