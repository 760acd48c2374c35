"""Ops that take their positions from a tensor of indices. An index out of range raises ExecutionError."""

import math

from ...bit_packing import NARROW_INTEGERS
from ...fields import dataclass
from ...tolerance import Tolerance
from ..op import Op, normalize_axis, require, require_dtype, require_same_dtype
from ..types import Shape, Tensor, TensorType
from .shape import rearranged

__all__ = ["EmbeddingLookup", "Gather", "GatherElements", "GatherNd", "OneHot", "ScatterNd"]


def require_indices(indices: Tensor) -> None:
    """Raise GraphError unless the tensor holds integers."""
    require(indices.dtype.kind in "iu", f"{indices.name!r} must hold integers")


def _gathered(x: Tensor, indices: Tensor, shape: Shape) -> TensorType:
    require_indices(indices)
    indexed = (extent for extent in x.shape if not any(extent is kept for kept in shape))
    require(all(indexed) or not math.prod(shape), "no index into an empty tensor is in range")
    return rearranged(x, shape)


def _require_batch(x: Tensor, indices: Tensor, batch_dims: int, limit: int) -> None:
    require(0 <= batch_dims <= limit, f"batch_dims must lie between 0 and {limit}")
    require(x.shape[:batch_dims] == indices.shape[:batch_dims], "the input and the indices must have the same batch")


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Op):
    """Takes slices along `axis`, which is replaced by the indices' axes. Both inputs share the first `batch_dims`.

    Here and in the other gathers, `negative_indices` lets an index below 0 count from the end.
    """

    axis: int = 0
    batch_dims: int = 0
    negative_indices: bool = False

    def infer(self, x: Tensor, indices: Tensor) -> TensorType:
        axis = normalize_axis(self.axis, x.rank)
        _require_batch(x, indices, self.batch_dims, min(axis, indices.rank))
        return _gathered(x, indices, (*x.shape[:axis], *indices.shape[self.batch_dims :], *x.shape[axis + 1 :]))


@dataclass(frozen=True, eq=False, repr=False)
class GatherNd(Op):
    """Each row of the indices selects a slice by its leading coordinates, after the `batch_dims` shared axes."""

    batch_dims: int = 0
    negative_indices: bool = False

    def infer(self, x: Tensor, indices: Tensor) -> TensorType:
        require(indices.rank, "the indices cannot be a scalar")
        _require_batch(x, indices, self.batch_dims, indices.rank - 1)
        indexed = self.batch_dims + indices.shape[-1]
        require(indexed <= x.rank, "a row of indices is longer than the input has axes")
        return _gathered(x, indices, (*indices.shape[:-1], *x.shape[indexed:]))


@dataclass(frozen=True, eq=False, repr=False)
class GatherElements(Op):
    """For axis 1, output[i, j, k] = input[i, indices[i, j, k], k]."""

    axis: int = 0
    negative_indices: bool = False

    def infer(self, x: Tensor, indices: Tensor) -> TensorType:
        axis = normalize_axis(self.axis, x.rank)
        require(indices.rank == x.rank, "the indices must have the input's rank")
        fits = all(indices.shape[other] <= x.shape[other] for other in range(x.rank) if other != axis)
        require(fits, f"the indices may be larger than the input along axis {axis} only")
        return _gathered(x, indices, indices.shape)


class EmbeddingLookup(Op):
    """Rows of a symmetrically quantised table, as float32. As in TFLite, uint8 storage holds signed values."""

    def infer(self, table: Tensor, indices: Tensor) -> TensorType:
        require_dtype(table, "int8", "uint8", *NARROW_INTEGERS)
        require_indices(indices)
        scales = table.quantization
        require(scales and not scales.axis and not any(scales.zero_points), "the table needs symmetric scales by row")
        require(table.rank and (table.shape[0] or not indices.size), "the table has no rows")
        return TensorType((*indices.shape, *table.shape[1:]), "float32")


@dataclass(frozen=True, eq=False, repr=False)
class ScatterNd(Op):
    """The inverse of GatherNd: starts from zeros of `shape`, and adds each update at its index, in order."""

    shape: tuple[int, ...]

    _tolerance = Tolerance(2e-6)
    _arithmetic = "sum"

    def infer(self, indices: Tensor, updates: Tensor) -> TensorType:
        require_indices(indices)
        require(updates.dtype.kind in "biu" or updates.dtype in ("float32", "float64"), "the updates cannot be added")
        require(indices.rank and indices.shape[-1] <= len(self.shape), "the indices must be rows of at most the rank")
        expected = (*indices.shape[:-1], *self.shape[indices.shape[-1] :])
        require(updates.shape == expected, f"the updates must have the shape {list(expected)}")
        require(math.prod(self.shape) or not updates.size, "no index into an empty tensor is in range")
        return rearranged(updates, self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class OneHot(Op):
    """A new axis of extent `depth` that holds `on` at the index and `off` elsewhere. Any index is allowed."""

    depth: int
    axis: int = -1

    def infer(self, indices: Tensor, on: Tensor, off: Tensor) -> TensorType:
        require_indices(indices)
        require_same_dtype(on, off)
        require(on.size == off.size == 1, "the two values must be one element each")
        axis = normalize_axis(self.axis, indices.rank + 1)
        return rearranged(on, (*indices.shape[:axis], self.depth, *indices.shape[axis:]))
