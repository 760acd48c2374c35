"""GpuAcc: lowered primitives as OpenCL C 1.2 kernels, with weights and intermediates resident on the device."""

from .backend import GpuAcc

__all__ = ["GpuAcc"]
