"""Lets thread pools get their threads from Numba's `prange`, without importing Numba.

The loop is machine code in the cache, like any kernel. It runs on a private copy of Numba's OpenMP threading layer, so
the program's own Numba never finds that layer already started. Until the loop has been compiled, and wherever this
cannot work, the pools use POSIX threads.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.machinery
import importlib.util
import logging
import os
import sys
import threading
import warnings
from pathlib import Path
from types import ModuleType

import xxhash

from delegate import native
from delegate.backend.cache import CacheFolder, read_entry, write_entry
from delegate.backend.machine_code import Image, MappedCode
from delegate.backend.sources import source_hash
from delegate.backend.system import file_in_memory
from delegate.errors import BackendUnavailableError, BackendWarning
from delegate.records import fields_of, integers_of, texts_of

log = logging.getLogger("delegate")
_SECONDS_BEFORE_COMPILING = 2  # a program that ends sooner is not worth the work
# With any of these set, OpenMP may pin the program's own thread to a core when it loads, or give us too few threads.
_OPENMP_SETTINGS = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "OMP_THREAD_LIMIT", "OMP_DYNAMIC"
# This script forks, so that the program's own `os.wait` never finds a child process of ours.
_COMPILER = f"""
import os, sys
if os.fork():
    os._exit(0)
os.nice(19)
sys.path[:] = sys.argv[1:]
try:
    from {__package__}.numba_source import compiled_loop
    sys.stdout.buffer.write(b"+" + compiled_loop())
except Exception as error:
    from importlib.metadata import version
    print(f"-Numba {{version('numba')}} with llvmlite {{version('llvmlite')}}: {{error!r}}", end="")
"""
_use_loop = native.declare("use_loop", None, ctypes.c_void_p)


@functools.cache
def provide() -> None:
    """Load the loop if it is in the cache, and otherwise have it compiled in the background."""
    layer = None if any(name in os.environ for name in _OPENMP_SETTINGS) else _layer_file()
    if layer is None:
        return
    cache = CacheFolder()
    if (compiled := read_entry(_key(layer), cache)) is not None:
        _load(layer, compiled)
    elif cache.is_writable() and Path(sys.executable or "").name.startswith("python"):  # not a frozen program
        timer = threading.Timer(_SECONDS_BEFORE_COMPILING, compile_apart, [cache])
        timer.daemon = True
        with contextlib.suppress(RuntimeError):  # no thread can start once the program is ending
            timer.start()


def compile_apart(cache: CacheFolder) -> None:
    """Compile the loop in a separate process, cache it and load it. A failure is cached too, so it warns only once."""
    import subprocess

    command, layer = [sys.executable, "-I", "-c", _COMPILER, *map(str, sys.path)], _layer_file()
    nothing = subprocess.DEVNULL
    try:
        with subprocess.Popen(command, stdin=nothing, stdout=subprocess.PIPE, stderr=nothing) as process:
            process.wait()
            output = process.communicate()[0]
    except OSError as error:
        log.info("CpuAcc uses POSIX threads, since it cannot start a process to compile Numba's loop: %s", error)
        return
    if output.startswith(b"-"):
        problem = f"CpuAcc uses POSIX threads, since its parallel loop failed to compile under {output[1:].decode()}"
        warnings.warn(problem, BackendWarning, stacklevel=1)
    if output and layer and cache.is_writable():  # the compiler may have been killed, or the cache removed
        compiled = output[1:] if output.startswith(b"+") else b""
        write_entry(_key(layer), compiled, cache)
        _load(layer, compiled)


@functools.cache
def _layer_file() -> bytes | None:
    numba = importlib.util.find_spec("numba") if sys.modules.get("numba", True) else None
    folders = [os.path.join(folder, "np", "ufunc") for folder in (numba and numba.submodule_search_locations) or ()]
    layer = importlib.machinery.PathFinder.find_spec("omppool", folders)
    return Path(layer.origin).read_bytes() if layer and layer.origin else None


def _key(layer: bytes) -> str:
    return f"parallel loop {xxhash.xxh3_128_hexdigest(layer)} {source_hash(__package__)}"


def _load(layer: bytes, compiled: bytes) -> None:
    if not compiled:
        return
    code, imports, offset = fields_of(compiled)
    try:
        functions, names = vars(_private_copy(layer)), texts_of(imports)
        symbols = {name: functions[own] for name in names if (own := name.removeprefix("numba_")) in functions}
        mapped = MappedCode(Image(code, names), {**symbols, "multidelegate_help": native.address_of("help")})
    except (OSError, ImportError, AttributeError, BackendUnavailableError) as error:
        from importlib.metadata import version

        log.info("CpuAcc uses POSIX threads, since Numba %s's threading layer cannot load: %s", version("numba"), error)
        return
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(mapped))  # never free it: helpers may be running it at exit
    _use_loop(mapped.address + integers_of(offset)[0])


def _private_copy(layer: bytes) -> ModuleType:
    loader = importlib.machinery.ExtensionFileLoader("omppool", file_in_memory("numba threading layer", layer))
    module = loader.create_module(importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path))
    loader.exec_module(module)
    return module
