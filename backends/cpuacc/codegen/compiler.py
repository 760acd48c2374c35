"""From a kernel's text to its address. The text is the key of both caches, so nothing stale can be found."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import weakref
from dataclasses import dataclass
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from delegate.backend import DiskCache
from delegate.backend.shield import shielded

from .target import Target

KernelFunction = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 4)
"""Makes a kernel's address callable from Python."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """Executable code, which lasts at least as long as this object."""

    address: int


# An engine is not its kernel's to hold: the collector may finalise its parts in any order, and at any moment.
_engines: dict[str, tuple[weakref.ref[Kernel], Any]] = {}


def load_kernel(source: str, target: Target, cache: DiskCache) -> Kernel:
    key = f"{_describe(target)} {hashlib.sha256(source.encode()).hexdigest()}"
    kernel = _loaded(key) or _load(key, source, target, cache)
    _keep_recent(kernel)
    return kernel


@shielded
def assembly(source: str, target: Target) -> str:
    """The kernel's instructions, for any target."""
    return str(_machine(target).emit_assembly(_parse(source, _machine(target))))


def _loaded(key: str) -> Kernel | None:
    entry = _engines.get(key)
    return entry[0]() if entry else None


@shielded
def _load(key: str, source: str, target: Target, cache: DiskCache) -> Kernel:
    if kernel := _loaded(key):  # by another thread, meanwhile
        return kernel
    for unused in [other for other, (reference, _) in _engines.items() if reference() is None]:
        del _engines[unused]
    machine = _machine(target)
    object_code = cache.get(key)
    if object_code is None:
        object_code = machine.emit_object(_parse(source, machine))
        cache.put(key, object_code)
    # An engine takes its target machine with it when it goes, and cannot unload a part of its code.
    own_machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), own_machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    kernel = Kernel(engine.get_function_address("kernel"))
    _engines[key] = weakref.ref(kernel), engine
    return kernel


@functools.lru_cache(512)
def _keep_recent(kernel: Kernel) -> None:
    """Holds on to the kernels used last, which a new input shape is likely to need again."""


def _parse(source: str, machine: Any) -> Any:
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()  # kernels are written as they should run, and need no other
    passes.add_always_inliner_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@functools.cache
def _describe(target: Target) -> str:
    return f"CpuAcc {llvmlite.__version__} {target.triple} {target.cpu} {','.join(sorted(target.features))}"


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # A CPU's name implies features that a virtual machine may hide, so those that are missing are named too.
    missing = {name for name, present in llvm.get_host_cpu_features().items() if not present}
    off = sorted(missing - target.features) if target.cpu == llvm.get_host_cpu_name() else []
    features = ",".join([*(f"-{name}" for name in off), *(f"+{name}" for name in sorted(target.features))])
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )
