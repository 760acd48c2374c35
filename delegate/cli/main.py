"""The process around a command: each failure is one line and an exit status."""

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
_NOTICES = ("INFO: ", "ERROR: ", "WARNING: Read-only tensor")  # the last is about alignment, once per interpreter


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    is_users_program = sys.argv[1:2] == ["exec"]  # its standard error is its own
    with contextlib.nullcontext() if is_users_program else _native_notices_dropped():
        return execute(sys.argv[1:])


def execute(arguments: Sequence[str]) -> int:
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
    """TFLite writes notices, and errors that it also raises, straight to descriptor 2. Other lines come at the end."""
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
