"""The features that kernels may use, as bits of what the CPU reports. `native/executable.c` reads the same bits."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Iterable

from ...native import host_architecture
from .image import MappedCode
from .machine import Machine
from .objects import compile_image

WORDS = 7
# On x86-64, the first bit of each 32-bit word: registers of CPUID's leaves, and the registers that the system saves.
_LEAF_1_ECX, _LEAF_7_EBX, _LEAF_7_ECX, _LEAF_7_1_EAX, _EXTENDED_ECX, _XCR0, _LEAF_7_EDX = range(0, 32 * WORDS, 32)
_YMM, _ZMM, _TMM = 0x06 << _XCR0, 0xE6 << _XCR0, 0x60000 << _XCR0
_HAS_XCR0 = 1 << 27
_ASK_FOR_TMM = 158, 0x1023, 18  # arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)
_AT_HWCAP, _AT_HWCAP2 = 16, 26  # on Arm, the first two words

_BITS = {
    "x86_64": {
        "ssse3": 1 << _LEAF_1_ECX + 9,
        "sse4.2": 1 << _LEAF_1_ECX + 20,
        "popcnt": 1 << _LEAF_1_ECX + 23,
        "lzcnt": 1 << _EXTENDED_ECX + 5,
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
    "aarch64": {"neon": 1 << 1, "dotprod": 1 << 20, "i8mm": 1 << 32 + 13},
}
# /proc/cpuinfo will not do: under an emulator or Valgrind it describes another CPU.
_PROBES = """
define void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers) #0 {
  %result = call {i32, i32, i32, i32} asm "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 %leaf, i32 %subleaf)
  store {i32, i32, i32, i32} %result, ptr %registers
  ret void
}
define i32 @xcr0() #0 {
  %result = call i32 asm "xgetbv", "={ax},{cx},~{dx}"(i32 0)
  ret i32 %result
}
"""


def host_features() -> frozenset[str]:
    architecture = host_architecture()
    report = _x86_report() if architecture == "x86_64" else _arm_report()
    return frozenset(name for name, bits in _BITS[architecture].items() if report & bits == bits)


def required_words(architecture: str, features: Iterable[str]) -> list[int]:
    """The bits that a CPU with these features reports."""
    bits = functools.reduce(operator.or_, (_BITS[architecture][name] for name in features), 0)
    return [bits >> 32 * word & 0xFFFFFFFF for word in range(WORDS)]


def _arm_report() -> int:
    low, high = (ctypes.CDLL(None).getauxval(entry) & 0xFFFFFFFF for entry in (_AT_HWCAP, _AT_HWCAP2))
    return int(low | high << 32)


def _x86_report() -> int:
    image, (offsets,) = compile_image([_PROBES], Machine("x86_64"))
    code = MappedCode(image)
    ask = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)(code.address + offsets["cpuid"])

    def cpuid(leaf: int, subleaf: int = 0) -> list[int]:
        registers = (ctypes.c_uint32 * 4)()
        ask(leaf, subleaf, registers)
        return list(registers)

    report = cpuid(1)[2] << _LEAF_1_ECX | cpuid(0x80000001)[2] << _EXTENDED_ECX
    if cpuid(0)[0] >= 7:
        _, ebx, ecx, edx = cpuid(7)
        report |= ebx << _LEAF_7_EBX | ecx << _LEAF_7_ECX | edx << _LEAF_7_EDX | cpuid(7, 1)[0] << _LEAF_7_1_EAX
    if report & _HAS_XCR0:
        report |= ctypes.CFUNCTYPE(ctypes.c_uint32)(code.address + offsets["xcr0"])() << _XCR0
    if report & _TMM and ctypes.CDLL(None).syscall(*_ASK_FOR_TMM):  # Linux gives these registers only on request
        report &= ~_TMM
    return report
