"""What a CPU offers to the kernels."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

from delegate.backend.machine_code import Machine, host_architecture
from delegate.backend.machine_code.cpu import host_features
from delegate.caching import cached_property
from delegate.errors import OptionError

TARGET_VARIABLE = "DELEGATE_CPU_TARGET"

_AVX2 = ("avx", "avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
# For each name: the architecture, and the features beyond its baseline.
_NAMED = {
    "sse2": ("x86_64", ()),
    "avx2": ("x86_64", _AVX2),
    "avx-vnni": ("x86_64", (*_AVX2, "avxvnni")),
    "avx512": ("x86_64", _AVX512),
    "avx512-vnni": ("x86_64", (*_AVX512, "avx512vnni")),
    "amx": ("x86_64", (*_AVX512, "avx512vnni", "avx512vbmi", "avx512bf16", "amx-int8", "amx-bf16")),
    "neon": ("aarch64", ("neon",)),
    "neon-dot": ("aarch64", ("neon", "dotprod")),
    "neon-i8mm": ("aarch64", ("neon", "dotprod", "i8mm")),
}
TARGET_NAMES = tuple(_NAMED)


@dataclass(frozen=True)
class StripSizes:
    """When layers run strip by strip, and in what strips. The defaults suit the caches of today's CPUs."""

    least_image_bytes: int = 384 << 10
    """A smaller image stays in the second-level cache as it is."""
    most_repeated: float = 1 / 20
    """The share of the work that a thread may do again, if it starts in the middle of the image."""
    strip_bytes: int = 96 << 10
    """In a strip of the largest image."""
    fewest_pixels: int = 48
    """In a strip of a product, since each one reads all the weights."""
    strips_per_slide: int = 3
    """The bytes that are written between two slides of a buffer, for each byte that a slide moves."""


@dataclass(frozen=True)
class Target:
    architecture: str
    features: frozenset[str]
    is_host: bool = False
    strips: StripSizes = StripSizes()

    @cached_property
    def has_masks(self) -> bool:
        """AVX-512, whose loads and stores can leave out lanes at no cost."""
        return self.features.issuperset(_AVX512)

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if "avx2" in self.features else 16

    @property
    def lanes(self) -> int:
        """32-bit elements in a register."""
        return self.vector_bytes // 4

    @property
    def registers(self) -> int:
        return 32 if self.has_masks or self.is_arm else 16

    @property
    def is_arm(self) -> bool:
        """NEON, whose multiplications can take one lane of a register as a factor, and can round as TFLite does."""
        return self.architecture == "aarch64"

    @property
    def has_vnni(self) -> bool:
        return ("avx512vnni" if self.has_masks else "avxvnni") in self.features

    @property
    def has_matrices(self) -> bool:
        """AMX, whose registers hold 16 vectors each."""
        return self.has_masks and self.features.issuperset(("amx-int8", "amx-bf16"))

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or self.is_arm

    @property
    def has_half_floats(self) -> bool:
        """Whether one instruction widens float16."""
        return "f16c" in self.features or self.is_arm

    @property
    def machine(self) -> Machine:
        return Machine(self.architecture, tuple(sorted(self.features)), tuned=self.is_host)

    def can_run(self, other: Target) -> bool:
        return self.architecture == other.architecture and self.features >= other.features

    def __str__(self) -> str:
        dot = "VNNI" if self.has_vnni else "SDOT" if "dotprod" in self.features else "16-bit"
        dot = "AMX and VNNI" if self.has_matrices else "SMMLA and SDOT" if "i8mm" in self.features else dot
        return f"{self.architecture}, {8 * self.vector_bytes}-bit vectors, {dot} dot products"


@functools.cache
def host_target() -> Target:
    return Target(host_architecture(), host_features(), is_host=True)


def named_target(name: str) -> Target:
    """One of TARGET_NAMES, which this machine need not be able to run."""
    if name.lower() not in _NAMED:
        raise OptionError(f"there is no CPU target {name!r}; the targets are {', '.join(TARGET_NAMES)}")
    architecture, features = _NAMED[name.lower()]
    return Target(architecture, frozenset(features))


def chosen_target() -> Target:
    """The host, unless the environment asks for less."""
    name, host = os.environ.get(TARGET_VARIABLE, "").lower(), host_target()
    if not name:
        return host
    possible = [known for known in TARGET_NAMES if host.can_run(named_target(known))]
    if name not in possible:
        raise OptionError(f"{TARGET_VARIABLE} is {name!r}, but this CPU can run only {', '.join(possible)}")
    return named_target(name)
