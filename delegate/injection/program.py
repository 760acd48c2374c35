"""`delegate exec`: runs a program in a process of its own, which has the delegate installed."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from ..errors import InputError
from . import ledger, settings

_FORWARDED = (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def command_line(program: str, is_module: bool) -> list[str]:
    """`program` is a module, a Python script, or a command, by its path or on `PATH`."""
    if is_module:
        return [sys.executable, "-m", program]
    is_file = os.path.isfile(program)  # a folder here may have the name of its package's command
    command = shutil.which(os.path.abspath(program) if is_file else program)
    if command and not (is_file and program.endswith(".py")):
        return [command]
    if os.path.exists(program):
        return [sys.executable, program]
    raise InputError(f"{program}: there is no such script or command; for a module, put -m before it")


def run(command: Sequence[str], options: Mapping[str, object]) -> int:
    """The program's exit status, or as in a shell, 128 and the number of the signal that ended it."""
    environment = {**os.environ, **settings.as_environment(options), ledger.VARIABLE: ledger.create()}
    try:
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        ledger.close(environment[ledger.VARIABLE])
        cure = "for a script, put its interpreter before it, as in python or sh"
        raise InputError(f"{command[0]}: it cannot be started ({error.strerror}); {cure}") from None
    try:
        status = _wait(process)
    finally:
        print(ledger.close(environment[ledger.VARIABLE]), file=sys.stderr)
    return status if status >= 0 else 128 - status


def _wait(process: subprocess.Popen[bytes]) -> int:
    has_terminal = any(map(os.isatty, range(3)))

    def forward(number: int, _frame: object) -> None:
        if number in _FORWARDED or not has_terminal:  # a terminal signals the program by itself
            process.send_signal(number)

    earlier = {number: signal.signal(number, forward) for number in (*_FORWARDED, *_FROM_THE_KEYBOARD)}
    try:
        return process.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
