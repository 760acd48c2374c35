"""Searches for cases that a backend supports, by asking it. The search is deterministic."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence

from ...backend import Backend
from ...errors import GraphError
from ...runtime.placement.support import ask
from .recipes import CHAINED
from .site import SEEDS_PER_TWIST, Twist
from .sketch import WIDTH, Layer, Sketch

# Sizes below, at and above the usual tile sizes, including multiples of each alignment that a backend may require.
EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 127, 128, 129, 192, 255, 256)
PAST_A_BYTE = (257, 260, 264, 272, 288, 320, 384, 512, 513)
PAST_TWO_BYTES = (65_537, 65_540, 65_544, 65_552, 65_568, 65_600, 65_664)
_LIKELY_CHANNELS = (16, 64, 8, 32, 3, 128, 1, 4)
_FIRST_TRIES, _LAYER_TRIES, _TWIST_TRIES, _MOST_LAYERS = 48, 40, 16, 8
_LEADING_EDGES = {2: EDGES[:14], 1: EDGES[:8], 0: (1, 1, 1, 2, 3)}
_CHANNELS = 3
_TWISTED_SIDES = {Twist.WIDE: (20, 21), Twist.LARGE_SUMS: (3, 3)}
_LONG_SUM = 1024
_JOINS = ("Add", "Sub", "Maximum", "Minimum", "Concatenate")
_PRODUCTS = ("Conv2D", "DepthwiseConv2D", "FullyConnected")


class Planner:
    """Generates sketches of one element type that a backend supports."""

    def __init__(self, backend: Backend, dtype: str, seed: str) -> None:
        self._backend, self._dtype, self._random = backend, dtype, random.Random(seed)

    def single_nodes(self, op: str, rounds: int) -> Iterator[Sketch]:
        """Cases of one op. Each round covers the tile edges, each twist, and each size above 256 and above 65,535."""
        if (base := self._first(op)) is None:
            return
        axes = range(WIDTH + base.build().uses_width)
        yield base
        for _ in range(rounds):
            yield from self._at_edges(base, axes)
            yield from (
                sketch for twist in Twist if Twist.NONE < twist < Twist.COMPANY for sketch in self._twisted(base, twist)
            )
            yield from filter(None, (self._varied(base, axis, PAST_A_BYTE) for axis in axes))
            least = base
            for axis in axes:  # shrink every axis, so that one can be very long
                least = self._first_that_suits(least.resized(axis, size) for size in EDGES) or least
            yield from filter(None, (self._varied(least, axis, PAST_TWO_BYTES) for axis in axes))

    def graphs(self, count: int) -> Iterator[Sketch]:
        """Graphs of several nodes, in which some results are read more than once.

        Every second graph is like a residual block. Every third leaves a node to CpuRef, every fourth has the zero
        points of a ReLU, and a few run concurrently with a twin.
        """
        bases = list(filter(None, map(self._first, sorted(CHAINED))))
        joins = [base for base in bases if base.layers[0].op in _JOINS]
        # favour products, since most other ops are fused away
        bases += [base for base in bases if base.layers[0].op in _PRODUCTS] * 3
        for number in range(count if bases else 0):
            sketch = self._random.choice(bases)
            sketch = self._varied(sketch, _CHANNELS, EDGES[:19]) or sketch
            is_block = number % 2 == 0
            for remaining in reversed(range(self._random.randrange(3, _MOST_LAYERS))):
                choices = joins if joins and (not remaining or self._random.random() < 0.2) else bases
                longer = (self._extended(sketch, choices, is_block) for _ in range(_LAYER_TRIES))
                sketch = next((each for each in longer if self._takes_last(each, is_block)), sketch)
            if number % 3 == 2 and len(sketch.layers) > 2:
                middle = len(sketch.layers) // 2
                sketch = sketch.with_layer(middle, sketch.layers[middle]._replace(on_host=True))
            twist = Twist.COMPANY if number % 12 == 4 else Twist.NO_NEGATIVES if number % 4 == 3 else Twist.NONE
            yield self._first_that_suits([sketch.twisted(twist)]) or sketch

    def _first(self, op: str) -> Sketch | None:
        sizes = (_LIKELY_CHANNELS[seed % len(_LIKELY_CHANNELS)] for seed in range(_FIRST_TRIES))
        tries = (Sketch(self._dtype, (1, 4, 4, size), (Layer(op, seed, size),)) for seed, size in enumerate(sizes))
        return self._first_that_suits(tries)

    def _at_edges(self, base: Sketch, axes: Sequence[int]) -> Iterator[Sketch]:
        """Use each of EDGES once as the channels and once as the op's `width`, if the backend supports that."""
        for channels, width in zip(EDGES, self._random.sample(EDGES, len(EDGES)), strict=True):
            sketch = self._varied(base, _CHANNELS, [channels]) or base
            sketch = (WIDTH in axes and self._varied(sketch, WIDTH, [width])) or sketch
            for axis, sizes in _LEADING_EDGES.items() if sketch is not base else ():
                sketch = self._varied(sketch, axis, sizes) or sketch
            yield sketch

    def _twisted(self, base: Sketch, twist: Twist) -> Iterator[Sketch]:
        """Cases with this twist, or none if it does not affect the op. Twists with several forms get more cases."""
        channels = _LONG_SUM if twist is Twist.LARGE_SUMS else base.shape[_CHANNELS]
        sized = base._replace(shape=(1, *_TWISTED_SIDES.get(twist, (4, 4)), channels))
        layers = (base.layers[0]._replace(seed=self._seed()) for _ in range(_TWIST_TRIES))
        tries = (sized.with_layer(0, layer).twisted(twist) for layer in layers)
        suiting = (sketch for sketch in tries if sketch.suits(self._backend) and sketch.build().uses_twist)
        return itertools.islice(suiting, 8 if twist in (Twist.SCALES_APART, Twist.WIDE, Twist.ODD_OPERANDS) else 2)

    def _varied(self, sketch: Sketch, axis: int, sizes: Sequence[int]) -> Sketch | None:
        """The sketch with one of `sizes` along `axis`, and with new random attributes if the backend supports them."""
        layer = sketch.layers[0]
        return self._first_that_suits(
            sketch.with_layer(0, layer._replace(seed=seed)).resized(axis, size)
            for size in self._random.sample(sizes, len(sizes))
            for seed in (self._seed(), self._seed(), layer.seed)
        )

    def _extended(self, sketch: Sketch, bases: Sequence[Sketch], is_block: bool) -> Sketch:
        like, channels = self._random.choice(bases).layers[0], sketch.shape[_CHANNELS]
        width, back = self._random.choice((channels, channels, like.width)), self._random.choice((0, 0, 0, 1, 2, 3))
        return sketch._replace(layers=(*sketch.layers, Layer(like.op, self._seed(), width, 0 if is_block else back)))

    def _takes_last(self, sketch: Sketch, must_keep_shape: bool) -> bool:
        try:
            site = sketch.build()
        except GraphError:
            return False
        is_fit = not must_keep_shape or site.tensors[-1].shape == site.tensors[-2].shape
        return is_fit and bool(ask(self._backend, site.graph.nodes[-1]))

    def _seed(self) -> int:
        return self._random.randrange(SEEDS_PER_TWIST)

    def _first_that_suits(self, sketches: Iterable[Sketch]) -> Sketch | None:
        return next((sketch for sketch in sketches if sketch.suits(self._backend)), None)
