"""Keeps what a partition was compiled to for each set of input shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

# A few are always kept. Small ones are kept by the hundred, since a loop may bring a new shape in each iteration.
_FEWEST_KEPT, _MOST_KEPT, _KEPT_BYTES = 4, 256, 32 * 2**20
VaryingName = Literal["NONE", "BATCH", "ALL"]
"""A member of `graph.Varying`."""
OUT_OF_ROOM = "the room for what a loop appends"
"""A run whose error names this needs code with more `enlargements`."""


class Inputs(NamedTuple):
    """What compiled code is specific to."""

    shapes: Sequence[tuple[int, ...]]
    values: Sequence[bytes]
    """Of the inputs that decide a shape."""
    enlargements: int = 0
    """How often a loop has outgrown its room."""


class Compiled(Protocol):
    @property
    def nbytes(self) -> int:
        """A measure of the memory that it holds."""

    def suits_present_values(self) -> bool:
        """False if the code also depends on values of the inputs that have changed since."""


CompiledT = TypeVar("CompiledT", bound=Compiled)


class Specializations(Generic[CompiledT]):
    def __init__(self) -> None:
        self._kept: list[tuple[Inputs, CompiledT]] = []
        """The one used last comes first."""
        self._item_shapes: list[tuple[int, ...]] | None = None
        self._varying: VaryingName = "NONE"

    def __len__(self) -> int:
        return len(self._kept)

    def select(self, inputs: Inputs, make: Callable[[Inputs, VaryingName], CompiledT]) -> CompiledT:
        """`make` is told which extents have changed in this partition's life so far."""
        kept = self._kept
        chosen = next((item for item in kept if item[0] == inputs and item[1].suits_present_values()), None)
        if chosen is None or chosen is not kept[0]:
            chosen = chosen or (inputs, self._make(inputs, make))
            kept[:] = [chosen, *(other for other in kept if other is not chosen)][:_MOST_KEPT]
            while len(kept) > _FEWEST_KEPT and sum(compiled.nbytes for _, compiled in kept) > _KEPT_BYTES:
                kept.pop()
        return chosen[1]

    def _make(self, inputs: Inputs, make: Callable[[Inputs, VaryingName], CompiledT]) -> CompiledT:
        item_shapes = [shape[1:] for shape in inputs.shapes]
        if self._item_shapes is not None and self._varying != "ALL":
            self._varying = "BATCH" if item_shapes == self._item_shapes else "ALL"
        compiled = make(inputs, self._varying)
        self._item_shapes = item_shapes
        return compiled
