"""Finds backend classes by name, and imports each only when it is needed."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ..errors import OptionError

ENTRY_POINT_GROUP = "delegate.backends"
_BUILT_IN = "delegate_backends."
_OURS = ("CpuAcc", "CpuRef", "GpuAcc")


@dataclass
class Entry:
    """A registered backend, which may not have been imported yet."""

    name: str
    origin: str
    """The class, in the notation of entry points: `module:class`."""
    load: Callable[[], object]
    shadowed: list[str] = field(default_factory=list)
    """The origins of other backends with the same name, which are ignored."""


def _our_entries() -> dict[str, Entry]:
    def entry(name: str) -> Entry:
        module = _BUILT_IN + name.lower()
        return Entry(name, f"{module}:{name}", lambda: getattr(importlib.import_module(module), name))

    return {name.lower(): entry(name) for name in _OURS}


@functools.cache
def _entries() -> dict[str, Entry]:
    """All backends by lower-case name. Of two with the same name, ours wins, and then the first by `origin`."""
    from importlib.metadata import entry_points

    entries = _our_entries()
    for point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.value):
        first = entries.setdefault(point.name.lower(), Entry(point.name, point.value, point.load))
        if first.origin != point.value:
            first.shadowed.append(point.value)
    return entries


def add(name: str, backend: type) -> None:
    """Register a backend class. Raises OptionError if a different class already has the name."""
    origin = f"{backend.__module__}:{backend.__qualname__}"
    known = _entries().get(name.lower())
    if known is not None and known.origin != origin and _loaded(known) is not backend:
        raise OptionError(f"{origin} cannot be named {name!r}, which is the name of {known.origin}")
    _entries()[name.lower()] = Entry(name, origin, lambda: backend)


def registered_backends() -> list[str]:
    """The names of all backends, whether or not they work on this machine."""
    return sorted(entry.name for entry in _entries().values())


def is_built_in(name: str) -> bool:
    """Whether the named backend ships with this package."""
    return find(name).origin.startswith(_BUILT_IN)


def classes(first: Sequence[str]) -> Iterator[object]:
    """Yield the classes named in `first` and then all classes, importing lazily. A failed import yields None."""
    for name in (*first, *registered_backends()):
        yield _loaded(find(name))


def find(name: str) -> Entry:
    """Look a backend up by name, in any letter case. Raises OptionError if there is none."""
    # Importing importlib.metadata would take longer than all the rest of a warm start, so avoid it for our backends.
    if "importlib.metadata" not in sys.modules and name.lower() in _our_entries():
        return _our_entries()[name.lower()]
    if name.lower() not in _entries():
        raise OptionError(f"unknown backend {name!r}; the installed ones are {', '.join(registered_backends())}")
    return _entries()[name.lower()]


def _loaded(entry: Entry) -> object:
    try:
        return entry.load()
    except (Exception, SystemExit):  # `create_backend` reports this error
        return None
