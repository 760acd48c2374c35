"""An OpenCL device in use, and the translation of its errors into ours."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyopencl as cl

from delegate.backend import Blob
from delegate.errors import BackendUnavailableError

from ..target import Target
from . import process
from .programs import Compiler

_OUT_OF_MEMORY = ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY", "INVALID_BUFFER_SIZE")
MEMORY_CURE = "use a smaller batch or reduce-fp32-to-fp16, free the device's memory, or choose another gpu-device"


@dataclass(frozen=True)
class Device:
    """An open device. All workloads on it share the context and the compiler."""

    name: str
    handle: cl.Device
    context: cl.Context
    compiler: Compiler
    target: Target
    memory_bytes: int
    buffer_limit: int
    shares_host_memory: bool
    checks_bounds: bool
    """True for a simulator. It detects only accesses outside a buffer, so each tensor then gets its own buffer."""
    faults: tuple[str, ...] = ()
    """The self-test checks that the device failed, and that `target` works around."""
    constants: weakref.WeakKeyDictionary[Blob, cl.Buffer] = field(
        default_factory=weakref.WeakKeyDictionary, compare=False
    )
    """The device's copy of each blob in use. Equal contents are the same blob, so workloads share them."""

    def new_queue(self, profiling: bool) -> cl.CommandQueue:
        """A new in-order command queue."""
        if not profiling:
            return cl.CommandQueue(self.context)
        return cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)


@contextlib.contextmanager
def driver_calls(device_name: str) -> Iterator[None]:
    """Wraps every use of a device, and turns PyOpenCL's errors into ours."""
    try:
        with process.using_opencl():
            yield
    except cl.Error as error:
        raise driver_failure(device_name, str(error)) from error


def driver_failure(device_name: str, error: str) -> BackendUnavailableError:
    """The error to raise when the driver fails, with advice on what to try."""
    out_of_memory = any(status in error for status in _OUT_OF_MEMORY)
    cure = MEMORY_CURE if out_of_memory else "update its driver, or choose another gpu-device"
    return BackendUnavailableError(f"{device_name} failed ({error}); {cure}")
