"""Opens the backends that the options name."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Sequence

from ..backend import Backend, Options, create_backend
from ..backend.contract import cpu_target_of
from ..backend.creation import backend_class
from ..errors import BackendUnavailableError, BackendWarning, OptionError
from .closing import OpenBackends
from .diagnostics import start_logging

REFERENCE_BACKEND = "CpuRef"


@functools.cache
def reference_backend() -> Backend:
    return create_backend(REFERENCE_BACKEND, Options())


def open_backends(options: Options) -> OpenBackends:
    """Create the chosen backends. Warns about each unavailable one, and raises if none is available."""
    if not options.backends:
        raise OptionError("the list of backends is empty")
    start_logging(options)
    cached_network = None if options.save_cached_network else options.cached_network_filepath
    if cached_network:
        from ..backend.cached_network import load_cached_network, warn_if_for_another_cpu

        load_cached_network(cached_network)  # first, since creating a backend may read the cache
    backends, problems = {}, []
    for name in {name.lower(): name for name in options.backends}.values():
        try:
            backend = create_backend(name, options)
            backends[backend.name] = backend
        except BackendUnavailableError as error:
            problems.append(f"{name} is unavailable: {error}")
    opened = OpenBackends(backends.values())
    if not opened:
        raise BackendUnavailableError("; ".join(problems))
    for problem in problems:
        warnings.warn(problem, BackendWarning, stacklevel=3)
    if cached_network:
        warn_if_for_another_cpu(cached_network, cpu_target_of(opened))
    return opened


def absent_with_custom_ops(backends: Sequence[Backend]) -> list[type[Backend]]:
    """The chosen backends that are unavailable but define custom ops. Those ops can still run on other backends."""
    absent = []
    for name in backends[0].options.backends:
        if all(name.lower() != backend.name.lower() for backend in backends):
            with contextlib.suppress(BackendUnavailableError):
                absent.append(backend_class(name))
    return [backend for backend in absent if backend.custom_ops]
