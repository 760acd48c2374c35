"""The delegate's options as environment variables, which is how they reach child processes."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from . import hook, ledger

DEFAULT_BACKENDS = ("CpuAcc",)  # repeated here, because the module of `Delegate` imports NumPy
_STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")


def install(backends: Sequence[str] | str = DEFAULT_BACKENDS, **options: object) -> None:
    """Give the delegate to every `Interpreter` and `CompiledModel` made from now on, here and in child processes.

    The arguments are those of `Delegate`, and a later call replaces them. The program's own delegates are applied
    first. At exit, one line on standard error says which models used the delegate.
    """
    os.environ.update(as_environment({"backends": backends, **options}))
    hook.start()


def as_environment(options: Mapping[str, object]) -> dict[str, str]:
    """The environment variables that install the delegate with these options.

    The options are checked now, so that an OptionError comes before any model is opened. No backend is created, since
    OpenCL does not survive a fork.
    """
    from ..backend import Options, registry

    parsed = Options.parse({"backends": DEFAULT_BACKENDS, **options})
    for name in parsed.backends:
        registry.find(name)
    folders = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    return {
        hook.OPTIONS_VARIABLE: json.dumps(dataclasses.asdict(parsed), default=str),
        ledger.PROGRAM_VARIABLE: str(os.getpid()),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys([_STARTUP_FOLDER, *folders])),
    }


def current() -> dict[str, Any]:
    """The installed options, as keywords for `Delegate`."""
    options: dict[str, Any] = json.loads(os.environ[hook.OPTIONS_VARIABLE])
    return options
