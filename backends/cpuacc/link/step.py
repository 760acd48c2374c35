"""A kernel with its arguments."""

from __future__ import annotations

from dataclasses import dataclass

from delegate.lowering import Storage
from delegate.sizes import example

from ..codegen.vector import Address, Argument, Kernel


@dataclass(frozen=True)
class Step:
    kernel: str
    """LLVM text."""
    arguments: list[Argument]
    tasks: int
    cycles: float
    scratch_bytes: int
    needs: frozenset[Storage]
    """What earlier steps must have finished writing."""
    output: Storage
    label: str
    nodes: tuple[str, ...]
    macs: int
    start_cycles: float = 0
    """What each call costs, however few tasks it has."""

    @property
    def sources(self) -> list[str]:
        """The text of its kernel, and of those which that calls."""
        return [self.kernel, *(argument.source for argument in self.arguments if isinstance(argument, Kernel))]

    @property
    def weight_bytes(self) -> int:
        """The constants of a step that multiplies. Another, such as a lookup in a table, may read few of its own."""
        storages = {argument.storage for argument in self.arguments if isinstance(argument, Address)}
        return sum(example(storage.nbytes) for storage in storages if self.macs and storage.data is not None)
