"""What a CPU offers to the kernels."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from delegate.caching import cached_property
from delegate.errors import OptionError

TARGET_VARIABLE = "DELEGATE_CPU_TARGET"

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
_AVX2 = ("avx", "avx2", "fma", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
# For each name: the architecture, the model that LLVM schedules for, and the features beyond the baseline.
_NAMED = {
    "sse2": ("x86_64", "x86-64", ()),
    "avx2": ("x86_64", "x86-64", _AVX2),
    "avx-vnni": ("x86_64", "x86-64", (*_AVX2, "avxvnni")),
    "avx512": ("x86_64", "x86-64", _AVX512),
    "avx512-vnni": ("x86_64", "x86-64", (*_AVX512, "avx512vnni")),
    "neon": ("aarch64", "generic", ("neon",)),
    "neon-dot": ("aarch64", "generic", ("neon", "dotprod")),
}
TARGET_NAMES = tuple(_NAMED)


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]

    @cached_property
    def architecture(self) -> str:
        return self.triple.split("-")[0].replace("arm64", "aarch64")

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

    def __str__(self) -> str:
        dot = "VNNI" if self.has_vnni else "SDOT" if "dotprod" in self.features else "16-bit"
        return f"{self.architecture} {self.cpu}, {8 * self.vector_bytes}-bit vectors, {dot} dot products"


@functools.cache
def host_target() -> Target:
    features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    host = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    return replace(host, features=features | _arm_features()) if host.is_arm else host


def _arm_features() -> set[str]:
    """LLVM does not report the dot product. Linux does, and every Mac has it."""
    has_dot = ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP if sys.platform == "linux" else False
    return {"neon", "dotprod"} if has_dot or sys.platform == "darwin" else {"neon"}


def named_target(name: str) -> Target:
    """One of TARGET_NAMES, which this machine need not be able to run."""
    architecture, cpu, features = _NAMED[name]
    host = host_target()
    triple = host.triple if architecture == host.architecture else f"{architecture}-unknown-linux-gnu"
    return Target(triple, cpu, frozenset(features))


def chosen_target() -> Target:
    """The host, unless the environment asks for less."""
    name, host = os.environ.get(TARGET_VARIABLE, "").lower(), host_target()
    if not name:
        return host
    possible = [
        known
        for known in TARGET_NAMES
        if named_target(known).triple == host.triple and named_target(known).features <= host.features
    ]
    if name not in possible:
        raise OptionError(f"{TARGET_VARIABLE} is {name!r}, but this CPU can run only {', '.join(possible)}")
    return named_target(name)
