"""Finds backends by name, and imports one only when it is asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib.metadata import entry_points

from ..errors import BackendUnavailableError, OptionError
from .contract import Backend
from .options import Options

ENTRY_POINT_GROUP = "delegate.backends"


@functools.cache
def _loaders() -> dict[str, Callable[[], type[Backend]]]:
    return {entry.name: entry.load for entry in entry_points(group=ENTRY_POINT_GROUP)}


def register_backend(backend: type[Backend]) -> None:
    """Make a backend known to this process, as its entry point would."""
    _loaders()[backend.name] = lambda: backend


def registered_backends() -> list[str]:
    """The names of all backends, whether or not they work on this machine."""
    return sorted(_loaders())


def create_backend(name: str, options: Options) -> Backend:
    """`name` may be in any letter case."""
    matches = [known for known in _loaders() if known.lower() == name.lower()]
    if not matches:
        raise OptionError(f"unknown backend {name!r}; the installed ones are {', '.join(registered_backends())}")
    try:
        backend = _loaders()[matches[0]]()
    except Exception as error:
        raise BackendUnavailableError(f"it failed to import: {error!r}") from error
    return backend(options)


def available_backends() -> list[str]:
    """The names of the backends that work on this machine."""
    names = []
    for name in registered_backends():
        try:
            create_backend(name, Options())
        except BackendUnavailableError:
            continue
        names.append(name)
    return names
