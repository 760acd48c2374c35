"""Fixed numbers that serve a whole range of an open size."""

from .size import assume, example, is_open

_LARGE = 64 << 20


def fitted(extent: int, most: int) -> int:
    """The length of a tile: `min(extent, most)`, or if the extent is open and shorter, a power of two within it."""
    if not is_open(extent):
        return min(extent, most)
    size = most if example(extent) >= most else 1 << example(extent).bit_length() - 1
    assume(extent >= size and (2 * size >= most or extent < 4 * size))
    return size


def loosely_fitted(extent: int, most: int) -> int:
    """As `fitted`, where a short tile costs little. It then also serves an extent of a quarter of the example."""
    if not is_open(extent):
        return min(extent, most)
    size = min(1 << (example(extent) // 4 | 2).bit_length() - 1, example(extent), most)
    assume(extent >= size)
    return size


def growth_limit(count: int) -> int:
    """The factor by which something of this size may grow. Past that, its work should be shared out anew anyway."""
    return 8 if count < _LARGE else 2


def room_for(count: int) -> int:
    """The length of a buffer or a table that has to hold this many."""
    room = max(example(count), 1) * growth_limit(example(count)) if is_open(count) else count
    assume(count <= room)
    return room
