"""Builds OpenCL programs, and caches them in memory and on disk."""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings

import pyopencl as cl

from delegate.backend import DiskCache

from ..target import NEEDS_OPENCL_C_3
from . import process

_PROBE = "kernel void probe(global long *x) { x[0] *= x[1]; }"
_KEPT_PROGRAMS = 32


class Compiler:
    """Builds and caches the programs of one device."""

    def __init__(self, context: cl.Context, device: cl.Device, exact_division: bool) -> None:
        """Raises cl.Error if the device cannot build even a trivial program."""
        self._context, self._device = context, device
        self._options = "-w" + " -cl-fp32-correctly-rounded-divide-sqrt" * exact_division
        self._lock = threading.Lock()
        self._recent = functools.lru_cache(_KEPT_PROGRAMS)(self._load)
        self.identity = " / ".join((device.name, device.platform.version, device.driver_version))
        # PoCL has its own disk cache, and asking it for a binary compiles each kernel a second time.
        self.stores_binaries = device.platform.name != "Portable Computing Language"
        process.never_release_in_child(self)
        self.build(_PROBE)

    def build(self, source: str) -> cl.Program:
        """Build a program, or take it from the cache."""
        with self._lock:
            return self._recent(source)

    def _load(self, source: str) -> cl.Program:
        options = f"-cl-std=CL{'3.0' if NEEDS_OPENCL_C_3 in source else '1.2'} {self._options}"
        if not self.stores_binaries:
            return _built(cl.Program(self._context, source), options)
        cache, key = DiskCache(), "\n".join(("OpenCL binary", self.identity, options, source))
        if binary := cache.get(key):
            with contextlib.suppress(cl.Error):  # a driver may refuse a binary that it made
                return _built(cl.Program(self._context, [self._device], [binary]), options)
        program = _built(cl.Program(self._context, source), options)
        cache.put(key, bytes(program.binaries[0]))
        return program


def _built(program: cl.Program, options: str) -> cl.Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers log every build
        program.build(options, cache_dir=False)  # type: ignore[arg-type]  # False turns PyOpenCL's own cache off
    return program
