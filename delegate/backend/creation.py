"""Creates backends from the classes that the registry finds. A faulty backend does not affect the others."""

from __future__ import annotations

import contextlib
import warnings

from ..errors import BackendUnavailableError, BackendWarning, DelegateError, OptionError
from . import registry
from .contract import CONTRACT_VERSION, Backend, CustomOp
from .options import Options


class _FaultyBackendError(BackendUnavailableError):
    """The backend is unavailable because of a bug in its code, not because of this machine."""


def register_backend(backend: type[Backend]) -> None:
    """Register a backend in this process, without an entry point. A redefined class replaces its earlier version."""
    if not (isinstance(backend, type) and issubclass(backend, Backend) and hasattr(backend, "name")):
        raise OptionError(f"register_backend takes a subclass of Backend that has a name, not {backend!r}")
    registry.add(backend.name, backend)


def create_backend(name: str, options: Options) -> Backend:
    """Create the backend called `name`, in any letter case. The caller must `close` it."""
    entry = registry.find(name)
    for origin in entry.shadowed:
        message = f"the backend {origin} is ignored, because {entry.origin} is named {entry.name!r} too"
        warnings.warn(message, BackendWarning, stacklevel=2)
    backend = backend_class(name)
    try:
        return backend(options)
    except DelegateError:
        raise
    except Exception as error:
        raise _FaultyBackendError(f"{entry.origin} failed to start: {error!r}") from error


def available_backends() -> list[str]:
    """The names of the backends that work on this machine. Warns about each backend whose code is faulty."""
    names = []
    for name in registry.registered_backends():
        try:
            with contextlib.closing(create_backend(name, Options())):
                names.append(name)
        except _FaultyBackendError as error:
            warnings.warn(f"{name} is unavailable: {error}", BackendWarning, stacklevel=2)
        except BackendUnavailableError:
            pass
    return names


def backend_class(name: str) -> type[Backend]:
    """Import and check a backend's class. Raises BackendUnavailableError if it is unusable."""
    entry = registry.find(name)
    try:
        backend = entry.load()
    except BackendUnavailableError:  # a dependency is missing, and the error already names it
        raise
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
    for op, custom in backend.custom_ops.items():
        if not isinstance(custom, CustomOp):
            raise _FaultyBackendError(
                f"{entry.origin} must give its custom op {op!r} as CustomOp(read, newest_version), "
                "where `read` takes the option bytes and the version"
            )
    return backend
