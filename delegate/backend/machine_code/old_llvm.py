"""Lets LLVM 14 and 15 compile our text, which is written for LLVM 20.

They come with llvmlite 0.40 to 0.44. Each Numba admits only one release of llvmlite, so to ask for a newer one would
upgrade both under a program that uses Numba.
"""

from __future__ import annotations

import re
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from ...versions import missing_interface

_VERSION = llvm.llvm_version_info[0]
IS_IN_USE = _VERSION <= 15

_SPLAT = re.compile(r"splat \(([^)]*)\)")
_LANES = re.compile(r"<(\d+) x ")
_DECLARATION = re.compile(r"^declare .*$", re.MULTILINE)
_LRINT = re.compile(r"^declare <(\d+) x i32> @llvm\.lrint\..*$", re.MULTILINE)

if _VERSION == 14:
    # It knows the type `ptr` only by a global option, which each context reads when it first meets a pointer.
    # Numba's code is in the global context, and must keep its typed pointers, so that one meets a pointer first.
    llvm.parse_assembly("declare void @function(i8*)")
    llvm.set_option("multidelegate", "-opaque-pointers")


def parse(source: str) -> Any:
    source = _LRINT.sub(lambda found: _lrint(int(found[1])), source).replace("@llvm.lrint.", "@lrint.")
    source = source.replace("<32 x bfloat>", "<16 x i32>")  # the operands of vdpbf16ps
    source = "\n".join(map(_with_splats_written_out, source.splitlines()))
    source = "\n".join([_DECLARATION.sub("", source), *dict.fromkeys(_DECLARATION.findall(source))])  # each only once
    context = llvm.create_context() if _VERSION == 14 else context_with_opaque_pointers()
    return llvm.parse_assembly(source, context)


def context_with_opaque_pointers() -> Any:
    """For LLVM 15, whose llvmlite offers that only by an environment variable, which Numba would see too."""
    try:
        return llvm.ContextRef(ffi.lib.LLVMPY_ContextCreate(True))
    except (AttributeError, TypeError) as error:
        raise missing_interface("llvmlite", "LLVMPY_ContextCreate") from error


def can_optimise(source: str, architecture: str) -> bool:
    """For Arm, LLVM 14 aborts as it optimises an atomic update. Those are in the code that hands out tiles."""
    return not (_VERSION == 14 and architecture == "aarch64" and re.search("atomicrmw|cmpxchg", source))


def inline(module: Any) -> None:
    passes = llvm.create_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.run(module)


def _with_splats_written_out(line: str) -> str:
    """They lack `splat (i8 0)`. Its length is that of the last vector type before it."""

    def written_out(splat: re.Match[str]) -> str:
        lanes = int(_LANES.findall(line, 0, splat.start())[-1])
        return f"<{', '.join([splat[1]] * lanes)}>"

    return _SPLAT.sub(written_out, line)


def _lrint(lanes: int) -> str:
    """They have this intrinsic only for scalars."""
    floats, integers = f"<{lanes} x float>", f"<{lanes} x i32>"
    return f"""
declare {floats} @llvm.rint.v{lanes}f32({floats})
define internal {integers} @lrint.v{lanes}i32.v{lanes}f32({floats} %x) alwaysinline #0 {{
  %whole = call {floats} @llvm.rint.v{lanes}f32({floats} %x)
  %result = fptosi {floats} %whole to {integers}
  ret {integers} %result
}}"""
