"""GpuAcc: lowered primitives as OpenCL C 1.2 kernels, with weights and intermediates resident on the device."""

import importlib.util

from delegate.errors import BackendUnavailableError

if not importlib.util.find_spec("pyopencl"):
    raise BackendUnavailableError("it needs PyOpenCL, from the extra [gpu]: `pip install pyopencl`")

from .backend import GpuAcc

__all__ = ["GpuAcc"]
