"""CpuRef: every op in plain NumPy, written to be read as its specification."""

from .backend import CpuRef

__all__ = ["CpuRef"]
