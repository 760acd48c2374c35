"""Adds the delegate to programs that create their own interpreters, without changing their code.

Every Python process that the program starts loads `hook`, `ledger` and `namesakes` first. These import only modules
that Python has already loaded, so that they shadow none of the program's modules, and the program can still set
`OMP_NUM_THREADS` before NumPy starts. The rest is imported when the first model is opened.
"""

from .settings import install

__all__ = ["install"]
