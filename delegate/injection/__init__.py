"""Puts the delegate into programs that make their own interpreters.

Each Python that the program starts loads `hook`, `ledger` and `namesakes` first. They import only what Python has
already loaded, so that they hide none of the program's modules, and it can still set `OMP_NUM_THREADS` before NumPy
starts. The rest is imported when the first model is opened.
"""

from .settings import install

__all__ = ["install"]
