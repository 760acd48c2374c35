"""The processors that code is made for."""

from __future__ import annotations

from typing import NamedTuple


class Machine(NamedTuple):
    architecture: str
    features: tuple[str, ...] = ()
    """LLVM's names for those beyond the architecture's baseline."""
    tuned: bool = False
    """Whether instructions are chosen and ordered to suit the CPU that compiles them. Others can still run them."""
