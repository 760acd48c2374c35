"""Compiles LLVM text, on several cores."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from ...native import usable_cpus
from . import old_llvm
from .llvm_lock import call_uninterrupted
from .machine import Machine

_MOST_THREADS = 8  # parsing takes turns, so more would only wait


def emit_objects(sources: Sequence[str], machine: Machine) -> list[bytes]:
    """An ELF object for each module."""
    waiting = deque(sorted(sources, key=len, reverse=True))  # the short ones last, so that all threads end together
    objects: dict[str, bytes] = {}
    errors: list[Exception] = []

    def work() -> None:
        try:
            compiler = _Compiler(machine)
            while source := _next_of(waiting):
                can_optimise = old_llvm.can_optimise(source, machine.architecture)
                objects[source] = (compiler if can_optimise else _Compiler(machine, level=0)).emit_object(source)
        except Exception as error:
            errors.append(error)

    def work_on_threads() -> None:
        count = min(len(sources), usable_cpus(), _MOST_THREADS)
        helpers = []
        with contextlib.suppress(RuntimeError):  # no thread can start once the program is ending
            for _ in range(count - 1):
                helper = threading.Thread(target=work, name="multidelegate compiler")
                helper.start()
                helpers.append(helper)
        work()
        for helper in helpers:
            helper.join()

    try:
        call_uninterrupted(work_on_threads)
    finally:
        waiting.clear()  # after Ctrl-C, each thread only finishes the module that it has begun
    if errors:
        raise errors[0]
    return [objects[source] for source in sources]


def assembly(source: str, machine: Machine) -> str:
    return call_uninterrupted(lambda: _Compiler(machine).emit_assembly(source))


def _next_of(waiting: deque[str]) -> str | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


class _Compiler:
    """For one thread."""

    def __init__(self, machine: Machine, level: int = 2) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        llvm.initialize_native_asmparser()
        self._tuning = f'"tune-cpu"="{llvm.get_host_cpu_name()}"' if machine.tuned else ""
        self._machine = llvm.Target.from_triple(f"{machine.architecture}-unknown-linux-gnu").create_target_machine(
            cpu="x86-64" if machine.architecture == "x86_64" else "generic",
            features=",".join(f"+{name}" for name in machine.features),
            opt=level,
            reloc="pic",
            codemodel="small",
        )

    def emit_assembly(self, source: str) -> str:
        return str(self._machine.emit_assembly(self._parse(source)))

    def emit_object(self, source: str) -> bytes:
        """As `TargetMachine.emit_object`, but outside the lock with which llvmlite lets one thread in at a time.

        LLVM needs no lock here, as no other thread has this target machine or the module's context.
        """
        module = self._parse(source)
        with ffi.OutputString() as message:
            buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(self._machine, module, 1, message)
            if not buffer:
                raise RuntimeError(str(message))
        try:
            return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
        finally:
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)

    def _parse(self, source: str) -> Any:
        """Functions refer to the attributes `#0`, which are given here."""
        attributes = f'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" {self._tuning}'
        source = f"{source}\nattributes #0 = {{ {attributes} }}"
        module = old_llvm.parse(source) if old_llvm.IS_IN_USE else llvm.parse_assembly(source, llvm.create_context())
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        module.verify()
        if old_llvm.IS_IN_USE:
            old_llvm.inline(module)
        elif "alwaysinline" in source:  # code is written as it should run, and needs no other pass
            passes = llvm.create_new_module_pass_manager()
            passes.add_always_inliner_pass()
            passes.run(module, llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options()))
        return module
