"""Ops that read or replace a regular part of a tensor."""

from ...fields import dataclass
from ..op import Op, normalize_axis, require, require_same_dtype
from ..types import Tensor, TensorType
from .indexing import require_indices
from .shape import rearranged

__all__ = ["ReverseSequence", "Slice", "UpdateSlice"]


@dataclass(frozen=True, eq=False, repr=False)
class Slice(Op):
    """Along each axis, the elements at start + i * step for i below size. Steps may be negative, and default to 1.

    `offsets`, one integer per axis, is added to `start` in each run.
    """

    start: tuple[int, ...]
    size: tuple[int, ...]
    step: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "step", self.step or (1,) * len(self.size))

    def infer(self, x: Tensor, offsets: Tensor | None = None) -> TensorType:
        require(len(self.start) == len(self.size) == len(self.step) == x.rank, "each axis needs a start, size and step")
        require(all(self.step), "a step cannot be 0")
        if offsets is not None:
            _require_offsets(x, offsets)
        for axis, (start, size, step) in enumerate(zip(self.start, self.size, self.step, strict=True)):
            span = (size - 1) * abs(step)
            lowest = 0 if offsets is not None else start if step > 0 else start - span
            fits = (lowest >= 0 and lowest + span < x.shape[axis]) or not size
            require(fits, f"{size!r} elements from {start!r} in steps of {step} do not lie within axis {axis}")
        return rearranged(x, self.size)


@dataclass(frozen=True, eq=False, repr=False)
class UpdateSlice(Op):
    """A copy of `x` with `update` written over it at `offsets`, one integer per axis.

    An update that would not fit is an error, unless `clamp` is set, which shifts it until it fits.
    """

    clamp: bool = False

    def infer(self, x: Tensor, update: Tensor, offsets: Tensor) -> TensorType:
        require_same_dtype(x, update)
        _require_offsets(x, offsets)
        fits = update.rank == x.rank and all(part <= whole for part, whole in zip(update.shape, x.shape, strict=True))
        require(fits, "the update must have the input's rank, and be no larger along any axis")
        return x.type


@dataclass(frozen=True, eq=False, repr=False)
class ReverseSequence(Op):
    """For each index b along `batch_axis`, reverses the first `lengths[b]` elements along `axis`."""

    axis: int
    batch_axis: int = 0

    def infer(self, x: Tensor, lengths: Tensor) -> TensorType:
        batch_axis = normalize_axis(self.batch_axis, x.rank)
        require(normalize_axis(self.axis, x.rank) != batch_axis, "the two axes must differ")
        require_indices(lengths)
        require(lengths.shape == (x.shape[batch_axis],), "there must be one length per batch")
        return rearranged(x, x.shape)


def clamped_index(index: int, extent: int, step: int) -> int:
    """Convert the start or stop of a Python slice to a position, as `slice.indices` does."""
    lowest = 0 if step > 0 else -1
    return min(max(index + extent if index < 0 else index, lowest), extent + lowest)


def _require_offsets(x: Tensor, offsets: Tensor) -> None:
    require_indices(offsets)
    require(offsets.shape == (x.rank,), "there must be one offset per axis")
