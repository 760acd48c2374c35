"""Fixed numbers that serve a whole range of an open size."""

from .size import assume, example, is_open

_LARGE = 64 << 20


def growth_limit(count: int) -> int:
    """The factor by which something of this size may grow. Past that, its work should be shared out anew anyway."""
    return 8 if count < _LARGE else 2


def room_for(count: int) -> int:
    """The length of a buffer or a table that has to hold this many."""
    room = max(example(count), 1) * growth_limit(example(count)) if is_open(count) else count
    assume(count <= room)
    return room
