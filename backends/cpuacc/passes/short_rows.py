"""Lengthens the rows of a Map over few channels, such as one that subtracts a mean from each colour of an image.

An operand that repeats for each pixel prevents pixels and channels from merging into one long axis. So that operand is
tiled over several pixels, which can then merge.
"""

from __future__ import annotations

from delegate.lowering import Builder, Load, Map, View, coalesce, loads
from delegate.sizes import example, is_open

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
