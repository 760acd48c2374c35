"""The delegate's options as environment variables, which is how they reach child processes."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

DEFAULT_BACKENDS = ("CpuAcc",)  # as for `Delegate`, whose module imports NumPy
_VARIABLE = "DELEGATE_INSTALL"
_STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")


def as_environment(options: Mapping[str, object]) -> dict[str, str]:
    """Raises OptionError now, and not once a model is opened. No backend starts, since OpenCL cannot survive a fork."""
    from ..backend import Options, registry

    parsed = Options.parse({"backends": DEFAULT_BACKENDS, **options})
    for name in parsed.backends:
        registry.find(name)
    folders = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    return {
        _VARIABLE: json.dumps(dataclasses.asdict(parsed), default=str),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys([_STARTUP_FOLDER, *folders])),
    }


def current() -> dict[str, Any] | None:
    """The keywords for `Delegate`. None if the variable was removed, which turns the installation off."""
    options: dict[str, Any] | None = json.loads(os.environ.get(_VARIABLE, "null"))
    return options
