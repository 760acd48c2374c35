"""Finds the C library, which is built from `native/` if there is a compiler at install time."""

from __future__ import annotations

import ctypes
import functools
import importlib.util

from ..errors import DelegateError


def library_path() -> str:
    """The library to pass to `load_delegate`. With a cached network, it needs neither this package nor Python."""
    path = _path()
    if path is None:
        raise DelegateError(
            "the delegate library was not built, because no C compiler was found when multidelegate was installed, "
            "or this is not 64-bit Linux; install a compiler and reinstall it, or use delegate.Delegate(), "
            "which needs none"
        )
    return path


@functools.cache
def built_library() -> ctypes.CDLL | None:
    path = _path()
    return None if path is None else ctypes.CDLL(path)


def _path() -> str | None:
    spec = importlib.util.find_spec(f"{__package__}._plugin")
    return spec.origin if spec else None
