"""Tells the user which release of a dependency lacks a private interface that we rely on."""

from __future__ import annotations

import sys

from .errors import BackendUnavailableError


def missing_interface(package: str, interface: str) -> BackendUnavailableError:
    """The error to raise when the imported module `package` lacks `interface`."""
    version = getattr(sys.modules.get(package), "__version__", "of an unknown version")
    return BackendUnavailableError(
        f"{package} {version} lacks the private interface {interface}, which multidelegate needs; "
        "upgrade multidelegate, or install an earlier release of that package"
    )
