"""Runs a command, and turns each failure into one line of text and an exit status."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence

import click

from ..errors import DelegateError
from ..text import printable
from .commands import BAD_INPUT, commands

INTERRUPTED = 130
_NOTICES = ("INFO: ", "ERROR: ", "WARNING: Read-only tensor")  # the last is a harmless notice about alignment


def main() -> int:
    """The entry point of the `delegate` command. Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    is_users_program = sys.argv[1:2] == ["exec"]  # leave that program's standard error alone
    with contextlib.nullcontext() if is_users_program else _native_notices_dropped():
        return execute(sys.argv[1:])


def execute(arguments: Sequence[str]) -> int:
    """Run a command line, printing each warning and error as one line. Returns the exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            return commands.main(arguments or ["--help"], "delegate", standalone_mode=False) or 0
    except click.ClickException as error:
        _say(f"error: {error.format_message()}")
    except (DelegateError, MemoryError) as error:
        _say(f"error: {error}")
    except click.Abort:
        return INTERRUPTED
    return BAD_INPUT


def _say(message: str) -> None:
    print(printable(message.strip()), file=sys.stderr)


@contextlib.contextmanager
def _native_notices_dropped() -> Iterator[None]:
    """Capture descriptor 2, to drop TFLite's notices and the errors that it also raises. The rest prints last."""
    original = sys.stderr
    with (
        open(os.dup(2), "w", buffering=1, encoding=original.encoding, errors="backslashreplace") as ours,
        tempfile.TemporaryFile("w+", errors="replace") as native,
    ):
        os.dup2(native.fileno(), 2)
        try:
            with contextlib.redirect_stderr(ours):
                yield
        finally:
            os.dup2(ours.fileno(), 2)
            native.seek(0)
            original.writelines(line for line in native if line.strip() and not line.startswith(_NOTICES))
