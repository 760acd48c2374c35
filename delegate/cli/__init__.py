"""The `delegate` command. The work is done in `delegate.tools`, which is imported only once a command runs."""

from .main import main

__all__ = ["main"]
