"""How far a result may lie from the reference's."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tolerance:
    """The error allowed in a result, compared with the reference's.

    A float may be off by the sum of: `relative` times its own magnitude; `of_largest` times the largest finite
    magnitude in the tensor, which models a sum whose terms cancel; and `absolute`. NaN and infinity must be in the same
    places.

    A quantised integer may be off by `steps`. Any other integer is always exact.
    """

    relative: float = 0.0
    of_largest: float = 0.0
    absolute: float = 0.0
    steps: int = 0

    def __post_init__(self) -> None:
        if not all(0 <= limit < float("inf") for limit in vars(self).values()):
            raise ValueError(f"the limits of {self!r} must be finite, and none can be negative")

    def __add__(self, other: Tolerance) -> Tolerance:
        return Tolerance(**{name: limit + getattr(other, name) for name, limit in vars(self).items()})

    def __str__(self) -> str:
        words = {
            f"{self.steps} step{'s' * (self.steps > 1)}": self.steps,
            f"{self.relative:g} of each value": self.relative,
            f"{self.of_largest:g} of the largest value": self.of_largest,
            f"{self.absolute:g}": self.absolute,
        }
        return "exact" if self == EXACT else "within " + " + ".join(text for text, limit in words.items() if limit)


EXACT = Tolerance()
OF_PRODUCTS = Tolerance(of_largest=1e-5)
"""The tolerance of sums of products, whatever the order of the additions."""
