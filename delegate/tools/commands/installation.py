"""`delegate backends`: lists the backends, the library and the cache of this machine."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from ...backend import DiskCache, Options, create_backend, registered_backends
from ...errors import BackendUnavailableError, DelegateError
from ...tflite import library_path


@dataclass(frozen=True)
class BackendStatus:
    """Whether one backend works on this machine."""

    name: str
    available: bool
    details: dict[str, str]
    problem: str | None = None
    """Why it is unavailable, and how to fix that."""


@dataclass(frozen=True)
class Installation:
    """The result of `backends`."""

    version: str
    backends: list[BackendStatus]
    library: str | None
    """The path for `load_delegate`."""
    library_problem: str | None
    cache_folder: str
    cache_bytes: int


def backends(backends: Sequence[str] | str = (), *, clear_cache: bool = False, **options: object) -> Installation:
    """Describe the named backends, or all that are installed."""
    parsed = Options.parse({"backends": backends, **options})
    statuses = [_status(name, parsed) for name in parsed.backends or registered_backends()]
    cache = DiskCache()
    if clear_cache:
        cache.clear()
    try:
        library, problem = library_path(), None
    except DelegateError as error:
        library, problem = None, str(error)
    return Installation(version("multidelegate"), statuses, library, problem, str(cache.folder), cache.size())


def _status(name: str, options: Options) -> BackendStatus:
    try:
        with contextlib.closing(create_backend(name, options)) as backend:
            return BackendStatus(backend.name, True, backend.describe())
    except BackendUnavailableError as error:
        spelt = next(known for known in registered_backends() if known.lower() == name.lower())
        return BackendStatus(spelt, False, {}, str(error))
