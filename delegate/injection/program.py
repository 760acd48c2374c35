"""`delegate exec`: replaces this process with a program that has the delegate installed."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from ..errors import InputError
from . import ledger, settings

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def command_line(program: str, is_module: bool) -> list[str]:
    """The command that starts `program`: a module, a Python script, or an executable by its path or on `PATH`."""
    if is_module:
        return [sys.executable, "-m", program]
    is_file = os.path.isfile(program)  # a package's folder here may have the same name as its command
    command = os.path.join(os.curdir, program) if is_file and os.sep not in program else program
    if shutil.which(command) and not (is_file and program.endswith(".py")):
        return [command]
    if os.path.exists(program):
        return [sys.executable, program]
    raise InputError(f"{program}: there is no such script or command; for a module, put -m before it")


def run(command: Sequence[str], options: Mapping[str, object]) -> NoReturn:
    """Exec the command. It keeps our process id, so signals and its exit status need no forwarding."""
    if ledger.has_tflite(shutil.which(command[0]) or command[0]):  # a native program prints no summary, so warn now
        print(f"multidelegate: {command[0]} reaches TFLite through C or C++; {ledger.OUT_OF_REACH}", file=sys.stderr)
    environment = _given_environment() | settings.as_environment(options)
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in _IGNORED_BY_PYTHON}
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        cure = "for a script, put its interpreter before it, as in python or sh"
        raise InputError(f"{command[0]}: it cannot be started ({error.strerror}); {cure}") from None


def _given_environment() -> dict[str, str]:
    """The environment from before Python started, because Python sets LC_CTYPE if it finds the C locale."""
    with contextlib.suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}
    return dict(os.environ)
