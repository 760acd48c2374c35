"""A kernel with its arguments."""

from __future__ import annotations

from dataclasses import dataclass

from delegate.lowering import Storage

from ..codegen.vector import Argument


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
