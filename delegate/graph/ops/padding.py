"""Padding."""

from typing import Literal

from ...fields import dataclass
from ..op import Op, require, require_same_dtype
from ..types import Tensor, TensorType
from .shape import rearranged

__all__ = ["Dilate", "Pad"]


@dataclass(frozen=True, eq=False, repr=False)
class Pad(Op):
    """Adds (before, after) elements along each axis. The modes are those of `numpy.pad`.

    In constant mode, the padding is the single element of `value`, or by default the output's zero point.
    """

    paddings: tuple[tuple[int, int], ...]
    mode: Literal["constant", "reflect", "symmetric", "edge", "wrap"] = "constant"

    def infer(self, x: Tensor, value: Tensor | None = None) -> TensorType:
        require(self.mode in ("constant", "reflect", "symmetric", "edge", "wrap"), f"{self.mode!r} is not a mode")
        require([len(pair) for pair in self.paddings] == [2] * x.rank, f"the paddings must be {x.rank} pairs")
        if value is not None:
            require_same_dtype(x, value)
            require(value.size == 1 and self.mode == "constant", "the value must be one element, in constant mode")
        for extent, pair in zip(x.shape, self.paddings, strict=True):
            require(all(count >= 0 for count in pair), "padding cannot be negative")
            if self.mode != "constant" and any(pair):
                needed = 1 if self.mode == "edge" else max(pair) + (self.mode == "reflect")
                require(extent >= needed, f"{self.mode} padding of {max(pair)} needs an extent of {needed}")
        return rearranged(x, (extent + sum(pair) for extent, pair in zip(x.shape, self.paddings, strict=True)))


@dataclass(frozen=True, eq=False, repr=False)
class Dilate(Op):
    """Puts the elements `steps` apart along each axis, and the one element of `value` between them."""

    steps: tuple[int, ...]

    def infer(self, x: Tensor, value: Tensor) -> TensorType:
        require(len(self.steps) == x.rank and min(self.steps, default=1) > 0, "each axis needs a positive step")
        require_same_dtype(x, value)
        require(value.size == 1, "the value must be one element")
        return rearranged(x, (n and (n - 1) * step + 1 for n, step in zip(x.shape, self.steps, strict=True)))
