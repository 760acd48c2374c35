"""The base of all ops, and the checks that their type rules share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from ..errors import GraphError
from ..fields import compared_values, describe_fields
from ..sizes import example, is_open
from ..tolerance import EXACT, Tolerance
from .types import Shape, Tensor, TensorType


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An operation and its attributes.

    A subclass defines `infer(self, <one parameter per input>)`. It returns the type of the output, or a tuple
    of types, and raises GraphError for anything that the op is not defined on. Backends rely on that: they
    never see a node that `infer` and `check` did not accept. Optional inputs come last and are left out.

    A backend's custom op may define `reference(self, <one array per input>)`, which returns an array of the output's
    type, or a tuple of them. CpuRef can then run the op, both to verify the backend and as a fallback.
    """

    _tolerance: ClassVar[Tolerance] = EXACT
    """How far its float results may lie from the reference's, given the same inputs."""
    _arithmetic: ClassVar[Literal["plain", "sum", "selection", "recurrence"]] = "plain"
    """The kind of rounding error that `checking` must allow for, beyond `_tolerance`.

    A "sum" has terms that may cancel; evaluating it on the inputs' magnitudes gives the total magnitude of its terms. A
    "selection" orders its inputs, so they must not be perturbed: perturbing ties would excuse any order. A "recurrence"
    feeds its rounding errors back into itself, so no fixed tolerance holds.
    """

    if TYPE_CHECKING:

        def infer(self, *inputs: Any, **unused: Any) -> TensorType | tuple[TensorType, ...]: ...

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Raise GraphError unless the outputs' quantisation, which the caller chose, suits the op."""

    @property
    def name(self) -> str:
        """The name of the op's class, such as "Conv2D"."""
        return type(self).__name__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and compared_values(other) == compared_values(self)

    def __hash__(self) -> int:
        return hash(compared_values(self))

    __repr__ = describe_fields


def require(condition: object, problem: str) -> None:
    """Raise GraphError with the message `problem` unless `condition` holds."""
    if not condition:
        raise GraphError(problem)


def require_rank(tensor: Tensor, *ranks: int) -> None:
    """Raise GraphError unless the tensor has one of these ranks."""
    if tensor.rank not in ranks:
        raise GraphError(f"{tensor.name!r} must have rank {' or '.join(map(str, ranks))}")


def require_dtype(tensor: Tensor, *dtypes: str) -> None:
    """Raise GraphError unless the tensor has one of these element types."""
    if tensor.dtype.name not in dtypes:
        raise GraphError(f"{tensor.name!r} must be {' or '.join(dtypes)}")


def require_same_dtype(*tensors: Tensor) -> None:
    """Raise GraphError unless all the tensors have the same element type."""
    require(len({tensor.dtype for tensor in tensors}) == 1, "the inputs must have the same element type")


def require_quantized(*tensors: Tensor) -> None:
    """Raise GraphError unless each tensor is quantised with a single scale."""
    for tensor in tensors:
        if tensor.quantization is None or tensor.quantization.per_channel:
            raise GraphError(f"{tensor.name!r} must be quantised with a single scale")


def normalize_axis(axis: int, rank: int) -> int:
    """Convert a negative axis, which counts from the end, to a positive one. Raises GraphError if out of range."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Broadcast shapes as NumPy does. The extents may be open sizes."""
    result = []
    for extents in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        longer = [extent for extent in extents if is_open(extent) or extent != 1] or [1]
        result.append(next((extent for extent in longer if example(extent) != 1), longer[0]))
        fits = (0 <= extent == (result[-1] if example(extent) == example(result[-1]) else 1) for extent in longer)
        require(all(fits), "the shapes do not broadcast")
    return tuple(result[::-1])
