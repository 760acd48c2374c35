"""CpuAcc: vector kernels generated for each layer, run on a thread pool with no Python between them."""

from .backend import CpuAcc

__all__ = ["CpuAcc"]
