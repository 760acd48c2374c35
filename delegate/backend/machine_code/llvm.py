"""Compiles LLVM IR. Only this module and `old_llvm.py` use llvmlite's undocumented internals."""

from __future__ import annotations

import contextlib
import ctypes
import logging
from collections.abc import Iterator
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

from ...caching import cached_property
from . import old_llvm
from .cpu import Machine

log = logging.getLogger("delegate")
# Level 2 adds a second scheduling pass. That takes 7% of LLVM's time, and gains nothing on x86's out-of-order cores.
_LEVELS = {"x86_64": 1, "aarch64": 2}


class Compiler:
    """An LLVM compiler for use by one thread. It does not call into LLVM until it is given a module."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._target_machines: dict[int, Any] = {}

    def emit_assembly(self, source: str) -> str:
        target_machine = self._target_machine(source)
        with self._parsed(source, target_machine) as module:
            return str(target_machine.emit_assembly(module))

    def emit_object(self, source: str) -> bytes:
        """An ELF object."""
        target_machine = self._target_machine(source)
        with self._parsed(source, target_machine) as module:
            return _emit_object(target_machine, module)

    def _target_machine(self, source: str) -> Any:
        architecture = self._machine.architecture
        level = _LEVELS[architecture] if old_llvm.can_optimise(source, architecture) else 0
        if level not in self._target_machines:
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
            llvm.initialize_native_asmparser()
            target = llvm.Target.from_triple(f"{architecture}-unknown-linux-gnu")
            features = list(self._machine.features)
            if architecture == "aarch64" and "dotprod" not in features:  # the code may run on a Cortex-A53
                features.append("fix-cortex-a53-835769")
            self._target_machines[level] = target.create_target_machine(
                cpu="x86-64" if architecture == "x86_64" else "generic",
                features=",".join(f"+{name}" for name in features),
                opt=level,
                reloc="pic",
                codemodel="small",
            )
        return self._target_machines[level]

    @cached_property
    def _closing_lines(self) -> str:
        """Functions refer to the attributes `#0`, which are given here."""
        tuning = f'"tune-cpu"="{llvm.get_host_cpu_name()}"' if self._machine.tuned else ""
        return f'attributes #0 = {{ nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" {tuning} }}'

    @cached_property
    def _opening_lines(self) -> str:
        target_machine = next(iter(self._target_machines.values()))  # the level makes no difference
        return f'target datalayout = "{target_machine.target_data}"\ntarget triple = "{target_machine.triple}"'

    @contextlib.contextmanager
    def _parsed(self, source: str, target_machine: Any) -> Iterator[Any]:
        """Parse a module, and free it even on error. The garbage collector might free its context first, and crash."""
        source = f"{self._opening_lines}\n{source}\n{self._closing_lines}"
        module = old_llvm.parse(source) if old_llvm.IS_IN_USE else llvm.parse_assembly(source, llvm.create_context())
        with module:
            module.verify()
            if old_llvm.IS_IN_USE:
                old_llvm.inline(module)
            elif "alwaysinline" in source:  # the IR is already optimised, and needs no other pass
                _inline(module, target_machine)
            yield module


def _inline(module: Any, target_machine: Any) -> None:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.run(module, llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options()))


def _emit_object(target_machine: Any, module: Any) -> bytes:
    """Like `TargetMachine.emit_object`, but if possible without llvmlite's global lock, so threads run in parallel.

    LLVM needs no lock here, as no other thread has this target machine or the module's context.
    """
    try:
        library, new_message = ffi.lib, ffi.OutputString
        emit, dispose = library.LLVMPY_TargetMachineEmitToMemory._cfn, library.LLVMPY_DisposeMemoryBuffer
        start_of, size_of = library.LLVMPY_GetBufferStart, library.LLVMPY_GetBufferSize
        with new_message() as message:
            if not (buffer := emit(target_machine, module, 1, message)):
                raise RuntimeError(str(message))
    except (AttributeError, TypeError, ctypes.ArgumentError) as error:
        log.info("llvmlite %s compiles on only one core, since its internals differ: %s", llvmlite.__version__, error)
        return bytes(target_machine.emit_object(module))
    try:
        return ctypes.string_at(start_of(buffer), size_of(buffer))
    finally:
        dispose(buffer)
