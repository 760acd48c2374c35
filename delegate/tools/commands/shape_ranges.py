"""Enumerates the shapes that `delegate compile` tries when extents are given as ranges."""

from __future__ import annotations

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ...graph import Shape

Extents = Sequence[int | range]
_MOST_SHAPES = 20_000


def least_of(extents: Extents) -> Shape:
    """The smallest shape."""
    return tuple(extent[0] if isinstance(extent, range) else extent for extent in extents)


def first_of(extents: Extents) -> Shape:
    """The smallest shape that is not empty, if there is one."""
    return tuple(next(filter(None, extent), 0) if isinstance(extent, range) else extent for extent in extents)


def greatest_of(extents: Extents) -> Shape:
    """The largest shape."""
    return tuple(extent[-1] if isinstance(extent, range) else extent for extent in extents)


def shapes_within(inputs: Mapping[str, Extents]) -> Iterator[dict[str, Shape]]:
    """Yield the shapes to try. Equal ranges in different inputs vary together, as a batch does."""
    variables: dict[tuple[range, int], int] = {}
    positions: dict[tuple[str, int], int] = {}
    for name, extents in inputs.items():
        seen: Counter[range] = Counter()
        for axis, extent in enumerate(extents):
            if isinstance(extent, range):
                seen[extent] += 1
                positions[name, axis] = variables.setdefault((extent, seen[extent]), len(variables))
    for point in _points([extent for extent, _ in variables]) if variables else ():
        yield {
            name: tuple(point[positions[name, axis]] if isinstance(x, range) else x for axis, x in enumerate(extents))
            for name, extents in inputs.items()
        }


def _points(ranges: Sequence[range]) -> Iterator[Sequence[int]]:
    """Combinations of the ranges' values, largest first, since code is tuned to the first shape that needs it.

    The first two differ in every variable, so that the runtime sees all of them vary independently. If there are too
    many combinations, each variable takes all its values with the others at their ends, and the rest is sampled at
    random.
    """
    for shift in (1, 0):
        yield [values[max(len(values) - 1 - shift * (1 + at), 0)] for at, values in enumerate(ranges)]
    if math.prod(map(len, ranges)) <= _MOST_SHAPES:
        yield from itertools.product(*map(reversed, ranges))
        return
    for at, values in enumerate(ranges):
        ends = [(other[-1], other[0]) for other in ranges]
        yield from itertools.product(*ends[:at], reversed(values), *ends[at + 1 :])
    generator = random.Random(0)
    yield from ([generator.choice(values) for values in ranges] for _ in range(_MOST_SHAPES))
