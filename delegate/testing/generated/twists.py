"""What real models have and random attributes would hardly ever give. A seed's thousands choose one."""

from __future__ import annotations

from enum import IntEnum

SEEDS_PER_TWIST = 1000


class Twist(IntEnum):
    NONE = 0
    NO_NEGATIVES = 1
    """Zero points are the least of their type, as after a ReLU. Negated, -128 fits no int8."""
    NO_POSITIVES = 2
    SCALES_APART = 3
    """Those of operands differ up to 64 times, and those of channels by millions, which makes their biases huge."""
    COARSE_WEIGHTS = 4
    """A step of the sum is more than one of the result, so that requantising shifts to the left."""
    LARGE_SUMS = 5
    """All products have the same sign, and so soon pass 24 bits."""
    WIDE = 6
    """Large windows, strides, dilations and paddings, and many operands."""
    ODD_OPERANDS = 7
    """The constant or the smaller one comes first, or one tensor is both."""
    COMPANY = 8
    """It runs hundreds of times, while a twin with other constants runs in another thread."""

    @classmethod
    def of(cls, seed: int) -> Twist:
        return cls(seed // SEEDS_PER_TWIST % len(cls))
