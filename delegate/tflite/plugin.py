"""The Python side of the shared library that `load_delegate` opens."""

from __future__ import annotations

import importlib.util

from ..errors import DelegateError
from .delegate import DEFAULT_BACKENDS, Delegate

_loaded: dict[int, Delegate] = {}


def library_path() -> str:
    """The library to pass to `load_delegate`. It works only in a host that is a Python process."""
    spec = importlib.util.find_spec(f"{__package__}._plugin")
    if spec is None or spec.origin is None:
        raise DelegateError(
            "the delegate library was not built, because no C compiler or no Python headers were found when "
            "multidelegate was installed; install them and reinstall it, "
            "or use delegate.Delegate(), which needs neither"
        )
    return spec.origin


def create(options: dict[str, str]) -> int:
    delegate = Delegate(options.pop("backends", DEFAULT_BACKENDS), **options)
    address = delegate._get_native_delegate_pointer()
    _loaded[address] = delegate
    return address


def destroy(address: int) -> None:
    _loaded.pop(address, None)
