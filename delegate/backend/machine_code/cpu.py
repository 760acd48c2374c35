"""The CPUs that code is compiled for, and their features as bits of the words that `native/system.c` reads."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple

from ... import native

WORDS = 7
# On x86-64, the first bit of each 32-bit word: registers of CPUID's leaves, and the registers that the system saves.
_LEAF_1_ECX, _LEAF_7_EBX, _LEAF_7_ECX, _LEAF_7_1_EAX, _EXTENDED_ECX, _XCR0, _LEAF_7_EDX = range(0, 32 * WORDS, 32)
_YMM, _ZMM, _TMM = 0x06 << _XCR0, 0xE6 << _XCR0, 0x60000 << _XCR0
# On Arm, the first two words are AT_HWCAP and AT_HWCAP2.

_BITS = {
    "x86_64": {
        "ssse3": 1 << _LEAF_1_ECX + 9,
        "sse4.2": 1 << _LEAF_1_ECX + 20,
        "popcnt": 1 << _LEAF_1_ECX + 23,
        "lzcnt": 1 << _EXTENDED_ECX + 5,
        "sse4a": 1 << _EXTENDED_ECX + 6,
        "bmi": 1 << _LEAF_7_EBX + 3,
        "bmi2": 1 << _LEAF_7_EBX + 8,
        "avx": 1 << _LEAF_1_ECX + 28 | _YMM,
        "fma": 1 << _LEAF_1_ECX + 12 | _YMM,
        "f16c": 1 << _LEAF_1_ECX + 29 | _YMM,
        "avx2": 1 << _LEAF_7_EBX + 5 | _YMM,
        "avxvnni": 1 << _LEAF_7_1_EAX + 4 | _YMM,
        "avx512f": 1 << _LEAF_7_EBX + 16 | _ZMM,
        "avx512dq": 1 << _LEAF_7_EBX + 17 | _ZMM,
        "avx512cd": 1 << _LEAF_7_EBX + 28 | _ZMM,
        "avx512bw": 1 << _LEAF_7_EBX + 30 | _ZMM,
        "avx512vl": 1 << _LEAF_7_EBX + 31 | _ZMM,
        "avx512vbmi": 1 << _LEAF_7_ECX + 1 | _ZMM,
        "avx512vnni": 1 << _LEAF_7_ECX + 11 | _ZMM,
        "avx512bf16": 1 << _LEAF_7_1_EAX + 5 | _ZMM,
        "amx-bf16": 1 << _LEAF_7_EDX + 22 | _TMM,
        "amx-int8": 1 << _LEAF_7_EDX + 25 | _TMM,
    },
    "aarch64": {"neon": 1 << 1, "fullfp16": 3 << 9, "dotprod": 1 << 20, "i8mm": 1 << 32 + 13},
}
_cpu_words = native.declare("cpu_words", ctypes.POINTER(ctypes.c_uint32))


class Machine(NamedTuple):
    architecture: str
    features: tuple[str, ...] = ()
    """LLVM's names for those beyond the architecture's baseline."""
    tuned: bool = False
    """Whether the code is tuned for the CPU that compiles it. Other CPUs can still run it."""


class CpuTarget(NamedTuple):
    """The CPUs that some code in a cached network can run on."""

    description: str
    architecture: str
    required_words: tuple[int, ...]
    key: str
    """Identifies the target in cache keys."""

    @property
    def rank(self) -> int:
        """Of two targets that a CPU can run, the one that uses more instructions is taken to be faster."""
        return sum(word.bit_count() for word in self.required_words)

    def can_run(self, other: CpuTarget) -> bool:
        lacking = (needed & ~had for needed, had in zip(other.required_words, self.required_words, strict=False))
        return self.architecture == other.architecture and not any(lacking)


def host_features() -> frozenset[str]:
    architecture = native.host_architecture()
    report = sum(word << 32 * position for position, word in enumerate(_cpu_words()[:WORDS]))
    return frozenset(name for name, bits in _BITS[architecture].items() if report & bits == bits)


def required_words(architecture: str, features: Iterable[str]) -> list[int]:
    """The bits that a CPU with these features reports."""
    bits = functools.reduce(operator.or_, (_BITS[architecture][name] for name in features), 0)
    return [bits >> 32 * word & 0xFFFFFFFF for word in range(WORDS)]
