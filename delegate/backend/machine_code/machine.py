"""The processors that code is made for."""

from __future__ import annotations

import platform
import sys
from typing import NamedTuple

from ...errors import BackendUnavailableError


class Machine(NamedTuple):
    architecture: str
    features: tuple[str, ...] = ()
    """LLVM's names for those beyond the architecture's baseline."""
    tuned: bool = False
    """Whether instructions are chosen and ordered to suit the CPU that compiles them. Others can still run them."""


def host_architecture() -> str:
    """Raises BackendUnavailableError on a system where we cannot load machine code."""
    architecture, bits = platform.machine(), sys.maxsize.bit_length() + 1
    if sys.platform != "linux" or architecture not in ("x86_64", "aarch64") or bits != 64:
        raise BackendUnavailableError(
            "multidelegate needs 64-bit Linux on x86-64 or Arm, "
            f"and this is {bits}-bit {sys.platform} on {architecture}"
        )
    return architecture
