"""Lengthens the rows of a Map over few channels, such as one that subtracts a mean from each colour of an image.

An operand that repeats for each pixel prevents pixels and channels from merging into one long axis. So that operand is
tiled over several pixels, which can then merge.
"""

from __future__ import annotations

from delegate.lowering import Builder, Load, Map, View, coalesce, loads
from delegate.sizes import example, is_open

from ..codegen.memory import MAX_SHUFFLED_STRIDE

_SHORTEST_SIDE, _LEAST_ELEMENTS = 4, 4096
_MOST_PIXELS = 64
_LEAST_REPEATS = 8  # how many of the longer rows there must be for the tiled copies to pay off


def with_long_rows(builder: Builder, primitive: Map, lanes: int) -> Map:
    """The Map with several pixels merged into each row, or unchanged if that would not help."""
    if example(primitive.output.size) < _LEAST_REPEATS * lanes:
        return primitive
    views = list(dict.fromkeys([primitive.output, *primitive.reads]))
    merged = dict(zip(views, coalesce(views), strict=True))
    output = merged[primitive.output]
    if output.rank < 2 or is_open(output.shape[-1]) or output.shape[-1] % lanes == 0 or output.shape[-1] > 2 * lanes:
        return primitive
    count, channels = output.shape[-2:]
    divisors = (n for n in range(1, _MOST_PIXELS + 1) if not is_open(count % n) and count % n == 0)
    pixels = max(n for n in divisors if n == 1 or example(count) // n >= _LEAST_REPEATS)
    repeating = {view for view in merged.values() if view.strides[-2] != view.strides[-1] * channels}
    gathered = {merged[load.view] for load in loads(primitive.value) if load.args}
    if pixels == 1 or any(view.strides[-2] or view in gathered for view in repeating):
        return primitive

    def lengthened(view: View) -> View:
        split = view.split_axis(-2, count // pixels, pixels)
        if view not in repeating:
            return split
        shape = [extent if stride else 1 for extent, stride in zip(split.shape[:-2], split.strides, strict=False)]
        once = split.restride((*shape, pixels, channels), split.strides)
        copy = View.constant(once.array()) if view.is_constant else builder.compute(once.shape, Load(once))
        return copy.broadcast_to(split.shape)

    changed = {view: lengthened(merged[view]) for view in views}
    return primitive.map_views(changed.__getitem__)


def with_short_axis_apart(builder: Builder, primitive: Map) -> Map:
    """Split a transposition in two if the last axis of its output is too short for a tile.

    The first step transposes the other axes, and the second interleaves its results.
    """
    output = primitive.output
    if (
        type(primitive.value) is not Load
        or primitive.value.args
        or is_open(*output.shape, *primitive.value.view.strides)
    ):
        return primitive
    output, source = coalesce([output, primitive.value.view])
    if output.rank < 3 or output.shape[-1] >= _SHORTEST_SIDE or not output.is_dense or output.size < _LEAST_ELEMENTS:
        return primitive
    if min(source.strides[-2:]) <= MAX_SHUFFLED_STRIDE:
        return primitive
    apart = source.move_axis(-1, 0)
    return primitive.replace(output=output, value=Load(builder.compute(apart.shape, Load(apart)).move_axis(0, -1)))
