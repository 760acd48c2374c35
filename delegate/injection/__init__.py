"""Puts the delegate into programs that make their own interpreters.

Every child process imports this package as it starts, so only `hosts` may import NumPy: a program must still be able to
set `OMP_NUM_THREADS` first.
"""

from .hook import install

__all__ = ["install"]
