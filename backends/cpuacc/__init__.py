"""CpuAcc: vector kernels generated for each layer, run by Numba's threads with no Python in between."""

from .backend import CpuAcc

__all__ = ["CpuAcc"]
