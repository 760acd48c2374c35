"""Lets LLVM 14 and 15 compile our text, which is written for LLVM 20.

They come with llvmlite 0.40 to 0.44. Each Numba release pins its llvmlite, so requiring a newer llvmlite would force an
upgrade of both on a program that uses Numba.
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
    # LLVM 14 enables the type `ptr` by a global option, which each context reads when it first sees a pointer. Numba's
    # code is in the global context and needs typed pointers, so show that context a pointer before setting the option.
    llvm.parse_assembly("declare void @function(i8*)")
    llvm.set_option("multidelegate", "-opaque-pointers")


def parse(source: str) -> Any:
    """Rewrite what old LLVM lacks, and parse the module."""
    source = _LRINT.sub(lambda found: _lrint(int(found[1])), source).replace("@llvm.lrint.", "@lrint.")
    source = source.replace("<32 x bfloat>", "<16 x i32>")  # the operands of vdpbf16ps
    source = "\n".join(map(_with_splats_written_out, source.splitlines()))
    # old LLVM rejects repeated declarations
    source = "\n".join([_DECLARATION.sub("", source), *dict.fromkeys(_DECLARATION.findall(source))])
    context = llvm.create_context() if _VERSION == 14 else context_with_opaque_pointers()
    return llvm.parse_assembly(source, context)


def context_with_opaque_pointers() -> Any:
    """A context for LLVM 15. llvmlite's public switch is an environment variable, which would affect Numba too."""
    try:
        return llvm.ContextRef(ffi.lib.LLVMPY_ContextCreate(True))
    except (AttributeError, TypeError) as error:
        raise missing_interface("llvmlite", "LLVMPY_ContextCreate") from error


def can_optimise(source: str, architecture: str) -> bool:
    """False for the code that hands out tiles on Arm, because LLVM 14 aborts when it optimises atomic updates."""
    return not (_VERSION == 14 and architecture == "aarch64" and re.search("atomicrmw|cmpxchg", source))


def inline(module: Any) -> None:
    """Run only the pass that inlines `alwaysinline` functions."""
    passes = llvm.create_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.run(module)


def _with_splats_written_out(line: str) -> str:
    """Expand `splat (i8 0)`, which old LLVM lacks. Its length is that of the last vector type before it."""

    def written_out(splat: re.Match[str]) -> str:
        lanes = int(_LANES.findall(line, 0, splat.start())[-1])
        return f"<{', '.join([splat[1]] * lanes)}>"

    return _SPLAT.sub(written_out, line)


def _lrint(lanes: int) -> str:
    """A definition of the vector `lrint`, which old LLVM has only for scalars."""
    floats, integers = f"<{lanes} x float>", f"<{lanes} x i32>"
    return f"""
declare {floats} @llvm.rint.v{lanes}f32({floats})
define internal {integers} @lrint.v{lanes}i32.v{lanes}f32({floats} %x) alwaysinline #0 {{
  %whole = call {floats} @llvm.rint.v{lanes}f32({floats} %x)
  %result = fptosi {floats} %whole to {integers}
  ret {integers} %result
}}"""
