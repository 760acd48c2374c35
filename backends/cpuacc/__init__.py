"""CpuAcc: vector kernels generated for each layer, run on a team of threads with no Python in between."""

from .backend import CpuAcc

__all__ = ["CpuAcc"]
