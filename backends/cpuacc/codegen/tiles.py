"""Tile lengths along open extents. An extent may be shorter than a tile, so a kernel has a few versions."""

from __future__ import annotations

from delegate.sizes import example, is_open, known_factor, nonzero

ANY_EXTENT = 2  # the last version, which works for every extent
_FAR_LONGER = 16  # if an extent is usually this many tiles long, its speed below one tile does not matter


class Tiles:
    """The tile lengths of one version: full tiles in version 0, short ones in 1, and any extent fits version 2."""

    def __init__(self, version: int = 0) -> None:
        self._version = version
        self._has_use_for_short_ones = False
        self.fit = 1
        """A size that is 1 if no extent is shorter than its tile, and otherwise 0."""

    def length(self, extent: int, most: int) -> int:
        """`min(extent, most)`. For an open extent it is `most`, or a smaller power of two."""
        if not is_open(extent) or extent == 1:
            return min(example(extent), most)
        factor = known_factor(extent)
        sure = min(factor & -factor, most)  # every extent is at least this, since a kernel never runs on empty ones
        length = max((most, 1 << most.bit_length() // 2, 1)[self._version], sure)
        if length > sure:
            self.fit *= nonzero(extent - length + 1)
            self._has_use_for_short_ones |= example(extent) < _FAR_LONGER * most
        return length

    def shorter(self) -> Tiles | None:
        """The next version, for the extents that this one does not fit, or None if it fits all."""
        return Tiles(self._version + 1 if self._has_use_for_short_ones else ANY_EXTENT) if is_open(self.fit) else None
