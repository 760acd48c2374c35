"""The parallel loop that gives a thread pool its threads, and its compilation to machine code through Numba.

Only a dedicated subprocess imports this module, so Numba never runs in the user's program.
"""

from __future__ import annotations

import re
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.types import ExternalFunction, int64, intc, void

from delegate.backend.machine_code import Machine, host_architecture, old_llvm
from delegate.backend.machine_code.elf import link
from delegate.backend.machine_code.llvm import Compiler
from delegate.records import integers, record

_help = ExternalFunction("multidelegate_help", void(int64, int64))
_set_thread_count = ExternalFunction("set_num_threads", void(intc))  # Numba's own wrapper would start its threads
_PYTHON_FUNCTION = re.compile(r"^declare (\w+) (@(?:Py|NRT_|numba_(?!parallel_for))\w+\(.*?\)).*", re.MULTILINE)
_HEADER = re.compile(r"^(target|source_filename) .*", re.MULTILINE)  # our compiler writes its own


def loop(team: int, helpers: int) -> None:
    """Run `multidelegate_help` on each of `helpers` threads."""
    _set_thread_count(helpers)
    for index in numba.prange(helpers):
        _help(team, index + 1)


def compiled_loop() -> bytes:
    """A record of the loop's code, the names of its imports, and its entry offset. Empty if it cannot be compiled."""
    if old_llvm.IS_IN_USE:  # Numba's IR then has typed pointers, and ours does not
        return b""
    llvm.add_symbol(_help.symbol, 1)  # Numba links the loop, though it is never run here
    function = numba.cfunc(void(int64, int64), parallel=True, error_model="numpy")(loop)
    text, machine = _without_python(function.inspect_llvm(), function.native_name), Machine(host_architecture())
    image, (offsets,) = link([Compiler(machine).emit_object(text)], machine.architecture)
    return record(image.code, record(*image.imports), integers([offsets[function.native_name]]))


def _without_python(text: str, entry: str) -> str:
    """Stub out the calls with which Numba's code takes the GIL and raises exceptions. Our threads need neither.

    The optimiser then drops the exceptions' data, whose absolute addresses our linker could not fill in.
    """

    def emptied(declaration: re.Match[str]) -> str:
        result, signature = declaration.groups()
        return f"define {result} {signature} {{ ret {result} {'' if result == 'void' else 'zeroinitializer'} }}"

    module: Any = llvm.parse_assembly(_PYTHON_FUNCTION.sub(emptied, text).replace("noinline", "alwaysinline"))
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry:
            value.linkage = "internal"
    machine = llvm.Target.from_default_triple().create_target_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    return _HEADER.sub("", str(module))
