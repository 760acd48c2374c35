"""Applies `delegate.install` as a child process starts. It must run in any Python, even one without our package."""

import os
import sys

_folder = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != _folder]

# The program may have its own module `delegate`, so load the hook's modules under another name.
if sys.version_info >= (3, 10):  # noqa: UP036  (the program may start an older Python)
    sys.modules["_multidelegate"] = _package = type(sys)("_multidelegate")
    _package.__path__ = [os.path.dirname(_folder)]
    __import__("_multidelegate.hook").hook.start()

# Import the `sitecustomize` that this file shadows. If there is none, Python ignores the ImportError.
_this_module = sys.modules.pop(__name__)
__import__(__name__)
