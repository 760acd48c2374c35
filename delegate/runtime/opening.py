"""Opens the backends that the options name."""

from __future__ import annotations

import functools
import warnings

from ..backend import Backend, Options, create_backend
from ..errors import BackendUnavailableError, BackendWarning, OptionError
from .diagnostics import start_logging

REFERENCE_BACKEND = "CpuRef"


@functools.cache
def reference_backend() -> Backend:
    return create_backend(REFERENCE_BACKEND, Options())


def open_backends(options: Options) -> list[Backend]:
    """The chosen backends that work here. Each one that does not is a warning, and none at all is an error."""
    if not options.backends:
        raise OptionError("the list of backends is empty")
    start_logging(options)
    if options.cached_network_filepath and not options.save_cached_network:
        from ..backend.cached_network import load_cached_network

        load_cached_network(options.cached_network_filepath)
    backends, problems = {}, []
    for name in options.backends:
        try:
            backend = create_backend(name, options)
            backends[backend.name] = backend
        except BackendUnavailableError as error:
            problems.append(f"{name} is unavailable: {error}")
    if not backends:
        raise BackendUnavailableError("; ".join(problems))
    for problem in problems:
        warnings.warn(problem, BackendWarning, stacklevel=3)
    return list(backends.values())
