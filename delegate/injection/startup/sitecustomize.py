"""Resumes `delegate.install` as a process starts. Any Python may run this, also one that lacks our package."""

import os
import sys

_folder = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != _folder]

# The name `delegate` may be the program's, so the hook's modules are loaded under another.
if sys.version_info >= (3, 10):  # noqa: UP036  (the program may start an older Python)
    sys.modules["_multidelegate"] = _package = type(sys)("_multidelegate")
    _package.__path__ = [os.path.dirname(_folder)]
    __import__("_multidelegate.hook").hook.start()

# Step aside for the module of this name that we hide. If there is none, Python ignores the ImportError.
_this_module = sys.modules.pop(__name__)
__import__(__name__)
