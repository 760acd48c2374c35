"""Resumes `delegate.install` in a child process. Any Python may run this, also one that lacks our package."""

import contextlib
import os
import sys

with contextlib.suppress(ImportError):
    from delegate.injection.hook import watch_hosts

    watch_hosts()

# Step aside for the module of this name that we hide, if there is one.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this_module = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ModuleNotFoundError as error:
    if error.name != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _this_module)
