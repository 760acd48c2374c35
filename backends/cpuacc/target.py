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
    "neon-dot": ("aarch64", ("neon", "dotprod", "fullfp16")),
    "neon-i8mm": ("aarch64", ("neon", "dotprod", "fullfp16", "i8mm")),
}
TARGET_NAMES = tuple(_NAMED)
FUTEX_SYSTEM_CALLS = {"x86_64": 202, "aarch64": 98}


class Ability:
    """A Target attribute that is true if the target has all the features (or architecture) of any one of `ways`."""

    def __init__(self, *ways: tuple[str, ...]) -> None:
        self.ways = ways

    def __set_name__(self, _: type[Target], name: str) -> None:
        self._name = name

    def __get__(self, target: Target, _: type[Target]) -> bool:
        found = any(map({target.architecture, *target.features}.issuperset, self.ways))
        vars(target)[self._name] = found  # cache it on the instance
        return found


@dataclass(frozen=True)
class StripSizes:
    """When layers run strip by strip, and in what strips. The defaults suit x86's caches; Arm's are smaller."""

    least_image_bytes: int = 384 << 10
    """A smaller image stays in the L2 cache without strips."""
    most_repeated: float = 1 / 20
    """The share of the work that a thread may recompute, if it starts in the middle of the image."""
    strip_bytes: int = 96 << 10
    """The bytes in a strip of the largest image."""
    fewest_pixels: int = 48
    """The fewest pixels in a strip of a product, since each strip reads all the weights."""
    strips_per_slide: int = 3
    """The bytes that are written between two slides of a buffer, for each byte that a slide moves."""
    least_rows_bytes: int = 128 << 10
    """A softmax or a normalisation of fewer bytes runs each step over the whole tensor."""
    rows_bytes: int = 48 << 10
    """A larger one runs on groups of rows whose tensors total at most this, and so fit the L1 cache."""


_STRIPS = {
    "x86_64": StripSizes(),
    "aarch64": StripSizes(
        least_image_bytes=128 << 10, most_repeated=1 / 100, strip_bytes=8 << 10, fewest_pixels=24, strips_per_slide=6
    ),
}


@dataclass(frozen=True)
class Target:
    """A CPU to generate code for. Kernels ask about its abilities, and never look at `features` directly."""

    architecture: str
    features: frozenset[str]
    is_host: bool = False
    strips: StripSizes = StripSizes()
    is_recent_zen: bool = False
    """Zen 4 or later, whose adders work beside its multipliers. Some methods were measured to gain only there."""

    is_arm = Ability(("aarch64",))
    """NEON, whose multiplications can take one lane of a register as a factor, and can round as TFLite does."""
    has_avx2 = Ability(("avx2",))
    has_masks = Ability(_AVX512)
    """AVX-512, whose loads and stores can leave out lanes at no cost."""
    has_matrices = Ability((*_AVX512, "amx-int8", "amx-bf16"))
    """AMX, whose registers hold 16 vectors each."""
    has_bfloat16 = Ability((*_AVX512, "avx512bf16"))
    has_byte_permutes = Ability(("avx512vbmi",))
    has_wide_vnni = Ability(("avx512vnni",))
    has_narrow_vnni = Ability(("avxvnni",))
    has_sdot = Ability(("dotprod",))
    has_smmla = Ability(("i8mm",))
    has_fma = Ability(("fma",), ("aarch64",))
    has_half_floats = Ability(("f16c",), ("aarch64",))
    """One instruction widens float16."""
    has_float16_arithmetic = Ability(("fullfp16",))

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if self.has_avx2 else 16

    @property
    def lanes(self) -> int:
        """32-bit elements in a register."""
        return self.vector_bytes // 4

    @property
    def registers(self) -> int:
        return 32 if self.has_masks or self.is_arm else 16

    @property
    def has_vnni(self) -> bool:
        """Whether it has VNNI for the width of its vectors."""
        return self.has_wide_vnni if self.has_masks else self.has_narrow_vnni

    @property
    def rounds_attention(self) -> bool:
        """Whether attention that may be approximate is multiplied in int16."""
        return self.is_recent_zen and not self.is_arm

    @property
    def machine(self) -> Machine:
        return Machine(self.architecture, tuple(sorted(self.features)), tuned=self.is_host)

    def can_run(self, other: Target) -> bool:
        return self.architecture == other.architecture and self.features >= other.features

    def __str__(self) -> str:
        dot = "VNNI" if self.has_vnni else "SDOT" if self.has_sdot else "16-bit"
        dot = "AMX and VNNI" if self.has_matrices else "SMMLA and SDOT" if self.has_smmla else dot
        return f"{self.architecture}, {8 * self.vector_bytes}-bit vectors, {dot} dot products"


@functools.cache
def host_target() -> Target:
    architecture, features = host_architecture(), host_features()
    is_recent_zen = features.issuperset((*_AVX512, "sse4a"))  # only AMD has SSE4a
    return Target(architecture, features, is_host=True, is_recent_zen=is_recent_zen, strips=_STRIPS[architecture])


def named_target(name: str) -> Target:
    """One of TARGET_NAMES, which this machine need not be able to run."""
    if name.lower() not in _NAMED:
        raise OptionError(f"there is no CPU target {name!r}; the targets are {', '.join(TARGET_NAMES)}")
    architecture, features = _NAMED[name.lower()]
    return Target(architecture, frozenset(features), strips=_STRIPS[architecture])


def name_of(target: Target) -> str | None:
    """The target's name in TARGET_NAMES, or None for the host's own target."""
    return next((name for name in TARGET_NAMES if named_target(name) == target), None)


def chosen_target() -> Target:
    """The host's target, unless the environment variable names one with fewer features."""
    name, host = os.environ.get(TARGET_VARIABLE, "").lower(), host_target()
    if not name:
        return host
    possible = [known for known in TARGET_NAMES if host.can_run(named_target(known))]
    if name not in possible:
        raise OptionError(f"{TARGET_VARIABLE} is {name!r}, but this CPU can run only {', '.join(possible)}")
    return named_target(name)
