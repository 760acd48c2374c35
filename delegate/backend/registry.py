"""Finds backends by name, and imports one only when it is asked for. A faulty one takes no other down with it."""

from __future__ import annotations

import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ..errors import BackendUnavailableError, BackendWarning, DelegateError, OptionError
from .contract import CONTRACT_VERSION, Backend
from .options import Options

ENTRY_POINT_GROUP = "delegate.backends"
_BUILT_IN = "delegate_backends."
_OURS = ("CpuAcc", "CpuRef", "GpuAcc")


class _FaultyBackendError(BackendUnavailableError):
    """The backend's code is to blame, and not this machine."""


@dataclass
class _Entry:
    name: str
    origin: str
    """As an entry point spells it: module:class."""
    load: Callable[[], object]
    shadowed: list[str] = field(default_factory=list)
    """The origins of the other backends that have this name."""


def _our_entries() -> dict[str, _Entry]:
    def entry(name: str) -> _Entry:
        module = _BUILT_IN + name.lower()
        return _Entry(name, f"{module}:{name}", lambda: getattr(importlib.import_module(module), name))

    return {name.lower(): entry(name) for name in _OURS}


@functools.cache
def _entries() -> dict[str, _Entry]:
    """By name in lower case. Ours come first, and then the order is one that does not depend on the installation."""
    from importlib.metadata import entry_points

    entries = _our_entries()
    for point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.value):
        first = entries.setdefault(point.name.lower(), _Entry(point.name, point.value, point.load))
        if first.origin != point.value:
            first.shadowed.append(point.value)
    return entries


def register_backend(backend: type[Backend]) -> None:
    """Make a backend known to this process, as its entry point would. A class may replace its earlier definition."""
    if not (isinstance(backend, type) and issubclass(backend, Backend) and hasattr(backend, "name")):
        raise OptionError(f"register_backend takes a subclass of Backend that has a name, not {backend!r}")
    origin = f"{backend.__module__}:{backend.__qualname__}"
    known = _entries().get(backend.name.lower())
    if known is not None and known.origin != origin and _loaded(known) is not backend:
        raise OptionError(f"{origin} cannot be named {backend.name!r}, which is the name of {known.origin}")
    _entries()[backend.name.lower()] = _Entry(backend.name, origin, lambda: backend)


def registered_backends() -> list[str]:
    """The names of all backends, whether or not they work on this machine."""
    return sorted(entry.name for entry in _entries().values())


def is_built_in(name: str) -> bool:
    return _entry(name).origin.startswith(_BUILT_IN)


def create_backend(name: str, options: Options) -> Backend:
    """`name` may be in any letter case."""
    entry = _entry(name)
    for origin in entry.shadowed:
        message = f"the backend {origin} is ignored, because {entry.origin} is named {entry.name!r} too"
        warnings.warn(message, BackendWarning, stacklevel=2)
    backend = _backend_class(entry)
    try:
        return backend(options)
    except DelegateError:
        raise
    except Exception as error:
        raise _FaultyBackendError(f"{entry.origin} failed to start: {error!r}") from error


def available_backends() -> list[str]:
    """The names of the backends that work on this machine. Each one whose code is at fault is a warning."""
    names = []
    for name in registered_backends():
        try:
            create_backend(name, Options())
            names.append(name)
        except _FaultyBackendError as error:
            warnings.warn(f"{name} is unavailable: {error}", BackendWarning, stacklevel=2)
        except BackendUnavailableError:
            pass
    return names


def options_types(first: Sequence[str]) -> Iterator[type[Options]]:
    """Those of the named backends and then of all the others, each imported only when its turn comes."""
    for name in (*first, *registered_backends()):
        if (backend := _loaded(_entry(name))) is not None:
            yield backend.options_type


def _entry(name: str) -> _Entry:
    # To import what searches the installed packages would take longer than all the rest of a warm start.
    if "importlib.metadata" not in sys.modules and name.lower() in _our_entries():
        return _our_entries()[name.lower()]
    if name.lower() not in _entries():
        raise OptionError(f"unknown backend {name!r}; the installed ones are {', '.join(registered_backends())}")
    return _entries()[name.lower()]


def _loaded(entry: _Entry) -> type[Backend] | None:
    try:
        return _backend_class(entry)
    except _FaultyBackendError:
        return None


def _backend_class(entry: _Entry) -> type[Backend]:
    try:
        backend = entry.load()
    except (Exception, SystemExit) as error:
        raise _FaultyBackendError(f"{entry.origin} failed to import: {error!r}") from error
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise _FaultyBackendError(f"{entry.origin} is not a subclass of delegate.backend.Backend")
    if backend.contract_version != CONTRACT_VERSION:
        raise _FaultyBackendError(
            f"{entry.origin} was written for version {backend.contract_version} of the backend contract, "
            f"and this multidelegate has version {CONTRACT_VERSION}; upgrade the older of the two"
        )
    if getattr(backend, "name", None) != entry.name:
        raise _FaultyBackendError(f"{entry.origin} must have `name = {entry.name!r}`, like its entry point")
    return backend
